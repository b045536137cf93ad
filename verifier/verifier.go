// Package verifier recomputes a secret sample of tasks, and returns only their
// hashes. It is never shown what a worker claimed, so it cannot agree without doing
// the work, and its word alone convicts nobody.
package verifier

import (
	"context"
	"log/slog"

	"github.com/assay/assay/internal/peer"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// Config describes a verifier. Its fields mean what those of worker.Config do.
type Config struct {
	Coordinators []string
	DataDir      string
	Threads      int
	Logger       *slog.Logger
}

// Run verifies until ctx ends, and then returns nil. It returns an error if it is
// banned.
func Run(ctx context.Context, c Config) error {
	return peer.Run(ctx, peer.Config(c), assayv1.Role_ROLE_VERIFIER, peer.Honest)
}
