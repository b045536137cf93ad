// Package verifier recomputes a secret sample of tasks, and returns only their
// hashes. It is never shown what a worker claimed, so it cannot agree without doing
// the work, and its word alone convicts nobody.
package verifier

import (
	"context"
	"log/slog"
	"time"

	"github.com/assay/assay/internal/node/peer"
	assayv1 "github.com/assay/assay/proto/assay/v1"
	"github.com/assay/assay/worker"
)

// Config describes a verifier. Its fields mean what those of worker.Config do.
type Config struct {
	Join            string
	Coordinators    []string
	Relay           string
	DataDir         string
	Payout          string
	Threads         int
	MemoryMiB       int
	CacheMiB        int
	MinPrice        uint64
	Grace           time.Duration
	UpdateInterval  uint64
	CUDA            worker.CUDA
	Name            string
	DashboardListen string
	MetricsListen   string
	Logger          *slog.Logger
}

// Run verifies until ctx ends, and then returns nil. It returns an error if it is
// banned, or has not been invited.
func Run(ctx context.Context, c Config) error {
	return peer.Run(ctx, peer.Config(c), assayv1.Role_ROLE_VERIFIER, peer.Honest)
}
