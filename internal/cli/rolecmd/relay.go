package rolecmd

import (
	"context"

	"github.com/spf13/cobra"

	internalrelay "github.com/assay/assay/internal/node/relay"
	"github.com/assay/assay/worker"
	"github.com/assay/assay/worker/relay"
)

// relayCommand returns the command assay relay.
func (a *commands) relayCommand() *cobra.Command {
	var (
		c      worker.Config
		listen string
	)
	run := func(ctx context.Context) error { return relay.Run(ctx, c, listen) }
	const short = "Sum the updates of nearby workers, and fetch each model once for them"
	cmd := a.keyCommand("relay", short, func() string { return "relay" }, &c, run)
	cmd.Flags().StringVar(&listen, "listen", internalrelay.DefaultAddr,
		"the `address` that its workers give to --relay")
	cmd.Flags().StringVar(&c.XDP, "xdp", "",
		"the network `interface` on which the kernel sums the packets of workers with --relay-udp (Linux)")
	return withServiceFlags(cmd, &c)
}
