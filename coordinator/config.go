package coordinator

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"time"

	"github.com/assay/assay/coordinator/internal/replica"
	"github.com/assay/assay/coordinator/internal/terms"
	"github.com/assay/assay/internal/node/gpu"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/internal/wire/identity/pki"
)

const defaultMemoryMiB, defaultCallsPerSecond = 8 << 10, 100

// Config describes a coordinator. Its prices and limits are offered as the cluster's terms, of which a cluster has one
// set. docs/security.md says when the cluster takes them.
type Config struct {
	// ID names it within its group, for the life of DataDir.
	ID string
	// DataDir holds its log, state and blobs. It is locked against a second process.
	DataDir string
	// Credentials is the directory that assay init wrote for it. Without one, traffic is not
	// encrypted, every caller is an admin, and all addresses must be on loopback.
	Credentials string
	// Listen is the address that it binds.
	Listen string
	// Peers gives coordinators' addresses by their IDs, this one's included. Those that found a group must
	// have the same, and must all be running; without peers it is a group of one. From then on the log says who is in
	// the group, and these only override the addresses there.
	Peers map[string]string
	// Joining has it form no group, and wait until a running one adds it.
	Joining bool
	// S3 keeps the blobs in a bucket, and not on each coordinator's disk.
	S3 S3
	// Retention is how long a job's results are kept after its end. The default is for ever.
	Retention time.Duration
	// MetricsListen, unless empty, is the address for /metrics, /healthz and /readyz. They ask for no token.
	MetricsListen string
	// Dashboard is its web page.
	Dashboard Dashboard
	// Price is what jobs pay for 10^12 operations, in piconero.
	Price uint64
	// FeeBasisPoints is the operator's fee on top of that, in hundredths of a percent.
	FeeBasisPoints uint32
	// PauseLimit is how long a job that has run out of money waits for more. The default is a day.
	PauseLimit time.Duration
	// Monero makes the money real. Without a wallet it is play money.
	Monero Monero
	// MemoryMiB bounds the tensors of the jobs that it runs at once. More jobs wait, and
	// a larger one is refused. The default is 8 GiB.
	MemoryMiB int
	// Threads bounds aggregation and refereeing. The default leaves one core free.
	Threads int
	// CUDA has it referee on a GPU: the first that it names. Its other settings do not apply.
	CUDA CUDA
	// Limits are what strangers are held to.
	Limits Limits
	// Logger defaults to slog.Default.
	Logger *slog.Logger

	challengeLife, stallTime time.Duration // tests shorten these
	replicaTimes             replica.Times
}

// CUDA is worker.CUDA.
type CUDA = gpu.Config

// Limits are what strangers are held to, under TLS. Zero stands for a default.
type Limits struct {
	// InviteOnly admits no worker by a proof of work.
	InviteOnly bool
	// Difficulty is the number of hashes that a proof of work takes on average, while few
	// register. The default is 2^27.
	Difficulty uint64
	// SubnetWorkers is how many uninvited workers one /24, or /48, may have connected. The
	// default is 16.
	SubnetWorkers int
	// CallsPerSecond is the rate of each account, each key, and each subnet's strangers. The
	// default is 100.
	CallsPerSecond int
	// AccountJobs is how many unfinished jobs an account may have. The default is 16.
	AccountJobs int
	// AccountMiB is how much an account may store. The default is 10 GiB.
	AccountMiB int
	// MaxHealWindow bounds the heal_window of an account's paid jobs, and so the pay that one rewind
	// can take. The default is 1,000.
	MaxHealWindow int
}

func (c Config) check() error {
	if c.ID == "" || c.DataDir == "" {
		return errors.New("a coordinator needs an id and a data directory")
	}
	if c.MemoryMiB < 0 || c.MemoryMiB > math.MaxInt32 {
		return fmt.Errorf("%d MiB is no amount of memory", c.MemoryMiB)
	}
	for _, n := range []int{c.Limits.SubnetWorkers, c.Limits.CallsPerSecond, c.Limits.AccountJobs, c.Limits.AccountMiB, c.Limits.MaxHealWindow, c.Monero.Confirmations} {
		if n < 0 || n > math.MaxInt32 {
			return fmt.Errorf("a limit of %d is out of range", n)
		}
	}
	inForce := terms.Overlay(terms.Defaults(c.Monero.network()), c.givenTerms())
	if err := terms.Check(inForce, c.Monero.Wallet != "", c.Credentials != ""); err != nil {
		return err
	}
	if _, listed := c.Peers[c.ID]; len(c.Peers) > 0 && !listed {
		return fmt.Errorf("the peers must include this coordinator; add %s=%s", c.ID, c.Listen)
	}
	if c.Credentials != "" && len(c.Peers) == 0 && isWildcard(c.Listen) {
		return fmt.Errorf("%s is no address at which others can reach this coordinator, and Raft tells coordinators "+
			"apart by their addresses; add --peers %s=HOST:PORT", c.Listen, c.ID)
	}
	owners := map[string]string{}
	for id, addr := range c.Peers {
		if err := client.CheckAddr(addr); err != nil {
			return fmt.Errorf("peer %s: %w", id, err)
		} else if c.Credentials == "" && !client.OnLoopback(addr) {
			return fmt.Errorf("peer %s: %s is not on loopback, and %s", id, addr, plaintextRule)
		} else if isWildcard(addr) {
			return fmt.Errorf("peer %s: %s is no address at which others can reach it; give its host", id, addr)
		} else if other, taken := owners[addr]; taken {
			return fmt.Errorf("the peers %s and %s have one address, %s", other, id, addr)
		}
		owners[addr] = id
	}
	return nil
}

// isWildcard reports whether an address stands for all of a machine's interfaces.
func isWildcard(addr string) bool {
	host, _, err := net.SplitHostPort(addr)
	return err == nil && (host == "" || net.ParseIP(host).IsUnspecified())
}

const (
	initHint      = "assay init writes a cluster with TLS and tokens"
	plaintextRule = "without credentials there is no encryption or authentication; " + initHint
)

// loopbackRule says why nothing may listen beyond loopback, or is empty.
func loopbackRule(credentials *pki.Credentials) string {
	if credentials == nil {
		return plaintextRule
	}
	return ""
}
