// Package relay runs a relay, which spares the leader's link and the links of the workers near it. A relay fetches each
// model once for all of its workers, and sends the leader one sum for each slot bucket. A relay is neither trusted nor
// paid, and nothing that it does can change a model.
package relay

import (
	"context"

	"github.com/assay/assay/internal/node/relay"
	"github.com/assay/assay/worker"
)

// Run runs a relay until ctx ends, and then returns nil. The relay's workers reach it at the address listen, which
// defaults to 127.0.0.1:7500. The relay registers its key as a worker does. Run returns an error if the cluster turns
// the relay away for good.
func Run(ctx context.Context, c worker.Config, listen string) error { return relay.Run(ctx, c, listen) }
