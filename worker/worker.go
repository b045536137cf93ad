// Package worker lends a machine to a cluster. A worker computes the updates of tasks, and signs a receipt for each. It
// never runs a job's code, since a job is only data.
package worker

import (
	"context"

	"github.com/assay/assay/internal/node/peer"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// Config holds the settings of a worker. A verifier and a relay take the same settings.
type Config = peer.Config

// Run runs a worker until ctx ends, and then returns nil. The worker waits for a cluster that is not up, registers its
// key if it must, and follows the cluster through failovers. Run returns an error if the cluster turns the worker away
// for good, as a ban does.
func Run(ctx context.Context, c Config) error {
	return peer.Run(ctx, c, assayv1.Role_ROLE_WORKER, peer.Honest)
}
