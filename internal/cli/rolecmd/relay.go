package rolecmd

import (
	"context"

	"github.com/spf13/cobra"

	internalrelay "github.com/assay/assay/internal/node/relay"
	"github.com/assay/assay/worker"
	"github.com/assay/assay/worker/relay"
)

func (a *commands) relayCommand() *cobra.Command {
	var (
		c      worker.Config
		listen string
	)
	cmd := a.keyCommand("relay", "Sum the updates of nearby workers, and fetch each model once for them", func() string { return "relay" }, &c, func(ctx context.Context) error {
		return relay.Run(ctx, relay.Config{
			Listen: listen, Join: c.Join, Coordinators: c.Coordinators, DataDir: c.DataDir, Threads: c.Threads, UpdateInterval: c.UpdateInterval,
			Name: c.Name, MetricsListen: c.MetricsListen, Logger: c.Logger,
		})
	})
	cmd.Flags().StringVar(&listen, "listen", internalrelay.DefaultAddr, "the `address` that its workers give to --relay")
	return withPresence(cmd, &c)
}
