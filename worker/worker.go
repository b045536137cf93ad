// Package worker lends a machine to a cluster: it computes updates, and signs a
// receipt for each. It never runs a job's code, since a job is only data.
package worker

import (
	"context"
	"log/slog"

	"github.com/assay/assay/internal/peer"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// Config describes a worker.
type Config struct {
	// Coordinators is the address of one or more of them. It learns of the rest.
	Coordinators []string
	// DataDir holds its key and its cache of shards. It is locked against a second
	// process.
	DataDir string
	// Threads defaults to one for each core.
	Threads int
	// Logger defaults to slog.Default.
	Logger *slog.Logger
}

// Run works until ctx ends, and then returns nil. It waits for a cluster that is not
// up, and follows it through failovers. It returns an error if it is banned.
func Run(ctx context.Context, c Config) error {
	return peer.Run(ctx, peer.Config(c), assayv1.Role_ROLE_WORKER, peer.Honest)
}
