// Package relay runs beside some workers, and spares the leader's link and theirs: it fetches each model
// once for all of them, and sends up one sum for each bucket of slots. It is not trusted, and not paid.
// Nothing that it does can change a model.
package relay

import (
	"context"
	"log/slog"

	"github.com/assay/assay/internal/node/peer"
	"github.com/assay/assay/internal/node/relay"
)

// Config describes a relay. Its other fields mean what those of worker.Config do.
type Config struct {
	// Listen is the address for its workers. The default is 127.0.0.1:7500.
	Listen         string
	Join           string
	Coordinators   []string
	DataDir        string
	Threads        int
	UpdateInterval uint64
	Name           string
	MetricsListen  string
	Logger         *slog.Logger
}

// Run relays until ctx ends, and then returns nil. It registers as a worker would, and returns an error if it is
// turned away for good.
func Run(ctx context.Context, c Config) error {
	return relay.Run(ctx, peer.Config{
		Join: c.Join, Coordinators: c.Coordinators, DataDir: c.DataDir, Threads: c.Threads, UpdateInterval: c.UpdateInterval,
		Name: c.Name, MetricsListen: c.MetricsListen, Logger: c.Logger,
	}, c.Listen)
}
