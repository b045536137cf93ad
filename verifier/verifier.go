// Package verifier runs a verifier, which recomputes a secret sample of the workers' tasks and returns only the hashes
// of the updates. A verifier is never shown a worker's result, so it cannot agree without doing the work. A verifier's
// word alone convicts nobody.
package verifier

import (
	"context"

	"github.com/assay/assay/internal/node/peer"
	assayv1 "github.com/assay/assay/proto/assay/v1"
	"github.com/assay/assay/worker"
)

// Run runs a verifier until ctx ends, and then returns nil. It returns an error if the verifier is banned, or has not
// been invited.
func Run(ctx context.Context, c worker.Config) error {
	return peer.Run(ctx, c, assayv1.Role_ROLE_VERIFIER, peer.Honest)
}
