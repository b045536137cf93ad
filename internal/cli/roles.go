package cli

import (
	"context"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/assay/assay/coordinator"
	"github.com/assay/assay/internal/client"
	"github.com/assay/assay/internal/usage"
	"github.com/assay/assay/internal/xmr"
	"github.com/assay/assay/verifier"
	"github.com/assay/assay/worker"
	"github.com/assay/assay/worker/attack"
)

func (a *app) withLogLevel(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().StringVar(&a.logLevel, "log-level", "info", "debug, info, warn or error")
	return cmd
}

func (a *app) coordinatorCommand() *cobra.Command {
	var (
		c     coordinator.Config
		peers []string
		price string
	)
	cmd := a.command("coordinator", "Run one coordinator", func(ctx context.Context, _ []string) (err error) {
		if c.Logger, err = a.logger(); err != nil {
			return err
		}
		if c.Price, err = xmr.Parse(price); err != nil {
			return usage.Errorf("--price: %w", err)
		}
		c.Peers = map[string]string{}
		for _, peer := range peers {
			id, addr, ok := strings.Cut(strings.TrimSpace(peer), "=")
			if !ok || id == "" || c.Peers[id] != "" {
				return usage.Errorf("--peers: %q must be ID=HOST:PORT, with an id of its own", peer)
			}
			c.Peers[id] = addr
		}
		if c.Listen == "" {
			if c.Listen = c.Peers[c.ID]; c.Listen == "" {
				c.Listen = client.DefaultAddr
			}
		}
		return coordinator.Run(ctx, c)
	})
	f := cmd.Flags()
	f.StringVar(&c.ID, "id", "", "its name within the group")
	f.StringVar(&c.DataDir, "data-dir", "", "the `directory` for its log, state and blobs")
	f.StringVar(&c.Listen, "listen", "", "its `address`, on loopback (default its entry in --peers, or "+client.DefaultAddr+")")
	f.StringSliceVar(&peers, "peers", nil, "every coordinator as `ID=HOST:PORT`,..., the same on each (default a group of one)")
	f.StringVar(&c.MetricsListen, "metrics-listen", "", "an `address` at which to serve Prometheus metrics")
	f.StringVar(&price, "price", "0", "what jobs pay for 10^12 operations, in play `XMR`")
	f.IntVar(&c.MemoryMiB, "memory", 0, "`MiB` for the tensors of running jobs; more jobs wait (default 8192)")
	f.IntVar(&c.Threads, "threads", 0, "threads for aggregating and refereeing (default all cores but one)")
	return required(a.withLogLevel(cmd), "id", "data-dir")
}

// peerCommand returns the command of a role that dials a cluster.
func (a *app) peerCommand(role, short string, run func(context.Context, worker.Config) error) *cobra.Command {
	var (
		c     worker.Config
		drill string
	)
	cmd := a.command(role, short, func(ctx context.Context, _ []string) (err error) {
		if c.Logger, err = a.logger(); err != nil {
			return err
		}
		if c.Coordinators = a.coordinators; c.DataDir == "" {
			home, err := os.UserHomeDir()
			if err != nil {
				return usage.Errorf("give a --data-dir: %w", err)
			}
			c.DataDir = filepath.Join(home, ".assay", role)
		}
		if drill == "" {
			return run(ctx, c)
		}
		cheat, err := attack.Parse(drill)
		if err != nil {
			return usage.Errorf("--attack: %w", err)
		} else if cheat.ByVerifier() != (role == "verifier") {
			return usage.Errorf("--attack: %s is not an attack of a %s", cheat.Kind, role)
		}
		return attack.Run(ctx, c, cheat)
	})
	cmd.Flags().StringVar(&c.DataDir, "data-dir", "", "the `directory` for its key and cache (default ~/.assay/"+role+")")
	cmd.Flags().IntVar(&c.Threads, "threads", 0, "threads to compute on (default all cores)")
	cmd.Flags().StringVar(&drill, "attack", "", "cheat as a fire drill, which gets the key banned: `KIND[@ROUND]`[,strength=X][,probability=P][,ring=DIR]")
	return a.withCoordinators(a.withLogLevel(cmd))
}

func (a *app) workerCommand() *cobra.Command {
	cmd := a.peerCommand("worker", "Compute updates for a cluster, or look at those who do", worker.Run)
	cmd.AddCommand(a.peerCommands()...)
	return cmd
}

func (a *app) verifierCommand() *cobra.Command {
	return a.peerCommand("verifier", "Recompute a sample of the workers' tasks", func(ctx context.Context, c worker.Config) error {
		return verifier.Run(ctx, verifier.Config(c))
	})
}
