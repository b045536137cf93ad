// Package worker lends a machine to a cluster: it computes updates, and signs a
// receipt for each. It never runs a job's code, since a job is only data.
package worker

import (
	"context"
	"log/slog"
	"time"

	"github.com/assay/assay/internal/node/gpu"
	"github.com/assay/assay/internal/node/peer"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// CUDA can be Enabled only in a program that imports package cuda, and is built with the tag of that name.
type CUDA = gpu.Config

// Config describes a worker.
type Config struct {
	// Join is the join string of a cluster with TLS, which may hold an invitation. With
	// neither it nor Coordinators, the worker goes where it went last, or to 127.0.0.1:7400.
	Join string
	// Coordinators is the address of one or more of them. It learns of the rest. Without Join
	// they must be on loopback.
	Coordinators []string
	// Relay, unless empty, is the address of one nearby. It does without whenever that fails it.
	Relay string
	// DataDir holds its key and its cache of shards. It is locked against a second
	// process.
	DataDir string
	// Payout is the Monero address for its earnings. Empty keeps the one that the cluster has, and so does the one
	// that it gave last. A cluster with real money refuses a worker that has none.
	Payout string
	// Threads defaults to one for each core.
	Threads int
	// MemoryMiB, unless 0, declines the jobs that would take it past so much.
	MemoryMiB int
	// CacheMiB bounds the shards on its disk. The default is 8 GiB.
	CacheMiB int
	// MinPrice declines the jobs that pay fewer piconero for 10^12 operations.
	MinPrice uint64
	// Grace is how long it goes on with a task after its context has ended, before it hands
	// that back.
	Grace time.Duration
	// UpdateInterval is how many nonces of a proof of work it tries for each challenge. The
	// default is 2^26.
	UpdateInterval uint64
	// CUDA has it compute on GPUs, a task on each at once.
	CUDA CUDA
	// Name labels it for people, wherever its id is shown. Empty keeps the one that it gave last.
	Name string
	// DashboardListen is the address of its owner's page, on loopback, or "auto" for the first free port from
	// 127.0.0.1:3100. Empty is none.
	DashboardListen string
	// MetricsListen, unless empty, is the address for /metrics, /healthz and /readyz.
	MetricsListen string
	// Logger defaults to slog.Default.
	Logger *slog.Logger
}

// Run works until ctx ends, and then returns nil. It waits for a cluster that is not
// up, registers if it must, and follows the cluster through failovers. It returns an error
// if it is turned away for good, as by a ban.
func Run(ctx context.Context, c Config) error {
	return peer.Run(ctx, peer.Config(c), assayv1.Role_ROLE_WORKER, peer.Honest)
}
