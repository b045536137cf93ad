package peer

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"runtime"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/assay/assay/internal/money/xmr"
	"github.com/assay/assay/internal/node/gpu"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/internal/wire/identity/pow"
	"github.com/assay/assay/internal/wire/protocol"
)

const (
	defaultCacheMiB     = 8 << 10
	defaultBaseCacheMiB = 32 << 10
)

// Config holds the settings of a worker, a verifier or a relay. A relay computes no task and has no page, so it ignores
// Relay, RelayUDP, MemoryMiB, CacheMiB, BaseCacheMiB, MinPrice, Grace and DashboardListen.
type Config struct {
	// Join is the join string of a cluster with TLS, and may hold an invitation. If Join and Coordinators are both
	// empty, the peer goes to the cluster that it joined last, or else to 127.0.0.1:7400.
	Join string
	// Coordinators has the addresses of one or more coordinators, from which the peer learns of the rest. Without Join,
	// the addresses must be on loopback.
	Coordinators []string
	// Relay is the address of a nearby relay, or empty for none. The peer talks to the leader directly whenever the
	// relay fails.
	Relay string
	// RelayUDP makes a worker send its gradients to a relay with XDP as UDP packets, which are not encrypted.
	RelayUDP bool
	// XDP, unless empty, is the network interface on which a relay sums such packets in the kernel.
	XDP string
	// DataDir is the directory for the peer's key and its caches. The peer locks it against a second process.
	DataDir string
	// Payout is the Monero address for the peer's earnings. An empty Payout keeps the address that the cluster has, and
	// so does the address that the peer gave last. A cluster with real money refuses a worker that has no address.
	Payout string
	// Threads is the number of threads for tasks and for the proof of work. The default is one for each core.
	Threads int
	// MemoryMiB makes the peer decline the jobs that would take it past this much memory. 0 means no limit.
	MemoryMiB int
	// CacheMiB bounds the shards that the peer keeps on disk. The default is 8 GiB.
	CacheMiB int
	// BaseCacheMiB bounds the bases of pretrained models that the peer keeps on disk. The default is 32 GiB.
	BaseCacheMiB int
	// LimitHeap, unless nil, is called with the part of MemoryMiB that the mapped bases leave, whenever that changes.
	LimitHeap func(bytes int64)
	// MinPrice makes the peer decline the jobs that pay fewer piconero than this for 10^12 operations.
	MinPrice uint64
	// Grace is how long the peer goes on with a task after it is told to stop, before it hands the task back.
	Grace time.Duration
	// UpdateInterval is how many nonces of a proof of work the peer tries for each challenge. The default is 2^26.
	UpdateInterval uint64
	// CUDA makes the peer compute on GPUs, one task on each at a time. It can be enabled only in a program that imports
	// package cuda, and is built with the tag of that name.
	CUDA gpu.Config
	// Name is a label that people see beside the peer's id. An empty Name keeps the label that the peer gave last.
	Name string
	// DashboardListen is the loopback address of the page for the peer's owner, or "auto" for the first free port from
	// 127.0.0.1:3100. If it is empty, the peer serves no page.
	DashboardListen string
	// MetricsListen is the address for /metrics, /healthz and /readyz, or empty to serve none of them.
	MetricsListen string
	// Logger receives the peer's log. The default is slog.Default.
	Logger *slog.Logger
}

// resolve fills in the defaults, and returns an error for the first setting that is out of range.
func (c *Config) resolve() error {
	c.Threads = cmp.Or(c.Threads, runtime.GOMAXPROCS(0))
	c.CacheMiB = cmp.Or(c.CacheMiB, defaultCacheMiB)
	c.BaseCacheMiB = cmp.Or(c.BaseCacheMiB, defaultBaseCacheMiB)
	c.UpdateInterval = cmp.Or(c.UpdateInterval, pow.DefaultUpdateInterval)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	c.Payout = strings.TrimSpace(c.Payout) // An address that was pasted, or read from a file, often has a line end.
	switch {
	case c.Threads < 1:
		return fmt.Errorf("%d is no number of threads", c.Threads)
	case c.MemoryMiB != 0 && (c.MemoryMiB <= protocol.ProcessMiB || c.MemoryMiB > math.MaxInt32):
		return fmt.Errorf("a memory of %d MiB is out of range; the process itself takes %d",
			c.MemoryMiB, protocol.ProcessMiB)
	case c.CacheMiB < 0 || c.CacheMiB > math.MaxInt32:
		return fmt.Errorf("a cache of %d MiB is out of range", c.CacheMiB)
	case c.BaseCacheMiB < 0 || c.BaseCacheMiB > math.MaxInt32:
		return fmt.Errorf("a cache of %d MiB for bases is out of range", c.BaseCacheMiB)
	case len(c.Name) > 64 || !utf8.ValidString(c.Name):
		return errors.New("a name must be text of at most 64 bytes")
	case c.Grace < 0:
		return fmt.Errorf("a grace of %v is out of range", c.Grace)
	case c.Relay != "" && client.CheckAddr(c.Relay) != nil:
		return fmt.Errorf("the relay: %q is not an address of the form HOST:PORT", c.Relay)
	case c.RelayUDP && c.Relay == "":
		return errors.New("--relay-udp needs the address of a relay in --relay")
	case c.Payout != "":
		if _, err := xmr.CheckAddress(c.Payout); err != nil {
			return fmt.Errorf("the payout address: %w", err)
		}
	}
	return gpu.Check(c.CUDA)
}
