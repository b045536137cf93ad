package coordinator

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/assay/assay/coordinator/internal/replica"
	"github.com/assay/assay/coordinator/internal/terms"
	"github.com/assay/assay/internal/node/gpu"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/internal/wire/identity/pki"
)

// DefaultMemoryMiB is the default of Config.MemoryMiB.
const DefaultMemoryMiB = 8 << 10

const (
	defaultBaseCacheMiB   = 64 << 10
	defaultSpillMiB       = 64 << 10
	defaultCallsPerSecond = 100
	defaultRefereeTime    = 10 * time.Minute

	leastElectionTimeout, mostElectionTimeout = 500 * time.Millisecond, time.Minute
)

// Config describes a coordinator. The prices and limits in it are the coordinator's proposal for the cluster's terms,
// of which a cluster has only one set. docs/security.md says when the cluster takes them.
type Config struct {
	// ID names the coordinator within its Raft group. It must stay the same for the life of DataDir.
	ID string
	// DataDir holds the coordinator's Raft log, state and blobs. It is locked against a second process.
	DataDir string
	// Credentials is the directory that assay init wrote for this coordinator. If it is empty, traffic is not
	// encrypted, every caller is an admin, and all addresses must be on loopback.
	Credentials string
	// Listen is the address on which the coordinator serves gRPC and Raft.
	Listen string
	// Peers has the coordinators' addresses by their IDs, including this coordinator's. The coordinators that found a
	// group must have the same Peers, and must all be running. Without Peers, the coordinator is a group of one. Once
	// the group exists, the Raft log says who is in it, and Peers only overrides the addresses in the log.
	Peers map[string]string
	// Joining keeps the coordinator from founding a group. It waits until a running group adds it.
	Joining bool
	// ElectionTimeout is how long a leader may be silent before it is replaced. A leader whose process has ended is
	// replaced sooner. The default is 2 seconds.
	ElectionTimeout time.Duration
	// S3 names an S3 bucket that keeps the blobs in place of each coordinator's disk.
	S3 S3
	// Retention is how long a job's results are kept after the job has ended. The default is for ever.
	Retention time.Duration
	// MetricsListen, unless empty, is the address that serves /metrics, /healthz and /readyz, which need no token.
	MetricsListen string
	// Dashboard describes the coordinator's web page.
	Dashboard Dashboard
	// Price is what jobs pay for 10^12 operations, in piconero.
	Price uint64
	// FeeBasisPoints is the operator's fee on top of the price, in hundredths of a percent.
	FeeBasisPoints uint32
	// PauseLimit is how long a job that has run out of money waits for more. The default is a day.
	PauseLimit time.Duration
	// Monero names the wallet that holds the cluster's money. Without a wallet, the cluster uses play money.
	Monero Monero
	// MemoryMiB bounds the memory of all jobs that run at once, together with the calls that read models and datasets.
	// Further jobs and calls wait, and one that could never fit is refused.
	MemoryMiB int
	// SpillMiB bounds the disk for the weights, updates and checkpoints that the leader does not keep in memory.
	// Further jobs wait, and a job that needs more than this by itself is refused. The default is 64 GiB.
	SpillMiB int
	// RefereeTime is the longest that the leader's CPU may take to check one task. A job with longer tasks is refused
	// unless the cluster has a referee. The default is 10 minutes.
	RefereeTime time.Duration
	// BaseCacheMiB bounds the disk that the referee's copies of the bases of pretrained models take, apart from the
	// blobs. A model with a larger base is refused. The default is 64 GiB.
	BaseCacheMiB int
	// Threads is the most threads that aggregation and refereeing use. The default leaves one core free.
	Threads int
	// CUDA has the coordinator referee on the first GPU that this setting names. Its other options do not apply.
	CUDA CUDA
	// Limits bound what callers other than admins may do.
	Limits Limits
	// Logger receives the coordinator's log. The default is slog.Default.
	Logger *slog.Logger

	// Tests shorten these durations. Zero stands for the default.
	challengeLife, stallTime time.Duration
	replicaTimes             replica.Times
}

// CUDA says which GPUs a process uses.
type CUDA = gpu.Config

// Limits bound what callers other than admins may do on a cluster with TLS. A field that is zero takes its default.
type Limits struct {
	// InviteOnly makes every worker need an invitation, so that a proof of work admits nobody.
	InviteOnly bool
	// Difficulty is how many hashes a proof of work takes on average, while few keys register. The default is 2^27.
	Difficulty uint64
	// SubnetWorkers is how many uninvited workers one /24 or /48 subnet may have connected. The default is 16.
	SubnetWorkers int
	// CallsPerSecond is the rate of calls that is allowed to each account, each key, and each subnet's strangers. The
	// default is 100.
	CallsPerSecond int
	// AccountJobs is how many unfinished jobs an account may have. The default is 16.
	AccountJobs int
	// AccountMiB is how much an account may store. The default is 32 GiB.
	AccountMiB int
	// MaxHealWindow bounds the heal_window of an account's paid jobs, and with it the pay that one rewind can take from
	// workers. The default is 1,000 rounds.
	MaxHealWindow int
}

// check returns an error for the first setting that is missing, out of range, or at odds with another setting.
func (c Config) check(ctx context.Context) error {
	if c.ID == "" || c.DataDir == "" {
		return errors.New("a coordinator needs an id and a data directory")
	}
	if c.MemoryMiB < 0 || c.MemoryMiB > math.MaxInt32 {
		return fmt.Errorf("%d MiB is no amount of memory", c.MemoryMiB)
	}
	if t := c.ElectionTimeout; t != 0 && (t < leastElectionTimeout || t > mostElectionTimeout) {
		return fmt.Errorf("--election-timeout is %v, and must be from %v to %v",
			t, leastElectionTimeout, mostElectionTimeout)
	}
	if c.RefereeTime < 0 {
		return fmt.Errorf("--referee-time is %v, and must not be negative", c.RefereeTime)
	}
	limits := []int{
		c.Limits.SubnetWorkers, c.Limits.CallsPerSecond, c.Limits.AccountJobs, c.Limits.AccountMiB,
		c.Limits.MaxHealWindow, c.Monero.Confirmations, c.BaseCacheMiB, c.SpillMiB,
	}
	for _, n := range limits {
		if n < 0 || n > math.MaxInt32 {
			return fmt.Errorf("a limit of %d is out of range", n)
		}
	}
	inForce := terms.Overlay(terms.Defaults(c.Monero.network()), c.givenTerms())
	if err := terms.Check(inForce, c.Monero.Wallet != "", c.Credentials != ""); err != nil {
		return err
	}
	return c.checkPeers(ctx)
}

// checkPeers returns an error unless every coordinator in Peers has an address of its own that the others can reach.
func (c Config) checkPeers(ctx context.Context) error {
	if _, listed := c.Peers[c.ID]; len(c.Peers) > 0 && !listed {
		return fmt.Errorf("the peers must include this coordinator; add %s=%s", c.ID, c.Listen)
	}
	if c.Credentials != "" && len(c.Peers) == 0 && isWildcard(c.Listen) {
		return fmt.Errorf("%s is no address at which others can reach this coordinator, and Raft tells coordinators "+
			"apart by their addresses; add --peers %s=HOST:PORT", c.Listen, c.ID)
	}
	for id, addr := range c.Peers {
		if err := client.CheckAddr(addr); err != nil {
			return fmt.Errorf("peer %s: %w", id, err)
		} else if c.Credentials == "" && !client.OnLoopback(addr) {
			return fmt.Errorf("peer %s: %s is not on loopback, and %s", id, addr, plaintextRule)
		} else if isWildcard(addr) {
			return fmt.Errorf("peer %s: %s is no address at which others can reach it; give its host", id, addr)
		}
	}
	return checkApart(ctx, c.Peers)
}

// checkApart returns an error if two peers have one address, however they spell it.
func checkApart(ctx context.Context, peers map[string]string) error {
	owners := map[string]string{}
	for _, id := range slices.Sorted(maps.Keys(peers)) {
		for _, addr := range spellingsOf(ctx, peers[id]) {
			if other, taken := owners[addr]; taken && other != id {
				return fmt.Errorf("the peers %s and %s have one address, given as %s and %s; "+
					"each coordinator needs a host or a port of its own", other, id, peers[other], peers[id])
			}
			owners[addr] = id
		}
	}
	return nil
}

// spellingsOf returns the standard spelling of an address, and of each IP address for which it stands. A name that has
// no IP address yet is no error, since its machine may start later.
func spellingsOf(ctx context.Context, addr string) []string {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	host, portText, _ := net.SplitHostPort(addr) // the address has been checked
	port, _ := strconv.ParseUint(portText, 10, 16)
	spellings := []string{fmt.Sprint(strings.ToLower(strings.TrimSuffix(host, ".")), ":", port)}
	ips, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	for _, ip := range ips {
		spellings = append(spellings, netip.AddrPortFrom(ip.Unmap(), uint16(port)).String())
	}
	return spellings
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

// loopbackRule returns the reason why the coordinator may listen only on loopback, or "" if it has credentials and may
// listen anywhere.
func loopbackRule(credentials *pki.Credentials) string {
	if credentials == nil {
		return plaintextRule
	}
	return ""
}
