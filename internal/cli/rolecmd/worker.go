package rolecmd

import (
	"context"
	"runtime/debug"
	"time"

	"github.com/spf13/cobra"

	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/cli/machinecmd"
	"github.com/assay/assay/internal/cli/moneycmd"
	"github.com/assay/assay/internal/cli/peercmd"
	"github.com/assay/assay/internal/node/gpu"
	"github.com/assay/assay/internal/node/web"
	"github.com/assay/assay/internal/sys/usererr"
	"github.com/assay/assay/internal/wire/identity/pow"
	"github.com/assay/assay/verifier"
	"github.com/assay/assay/worker"
	"github.com/assay/assay/worker/attack"
)

// keyCommand returns a command that acts with a peer's key, and may have to register it.
func (a *commands) keyCommand(use, short string, role func() string, c *worker.Config, run func(context.Context) error) *cobra.Command {
	cmd := a.Command(use, short, func(ctx context.Context, _ []string) (err error) {
		if c.Logger, err = a.Logger(); err != nil {
			return err
		} else if c.UpdateInterval == 0 {
			return usererr.Errorf("--update-interval must be 1 or more")
		}
		if c.Coordinators, c.Join = a.Target.Coordinators, a.Target.Join; c.DataDir == "" {
			if c.DataDir, err = app.InHome(role()); err != nil {
				return usererr.Errorf("give a --data-dir: %w", err)
			}
		}
		return run(ctx)
	})
	f := cmd.Flags()
	f.StringVar(&c.DataDir, "data-dir", "", "the `directory` for its key and cache (default ~/.assay/"+role()+")")
	f.IntVar(&c.Threads, "threads", 0, "threads to compute on (default all cores)")
	f.Uint64Var(&c.UpdateInterval, "update-interval", pow.DefaultUpdateInterval, "`nonces` of a proof of work to try before it gets a fresh challenge")
	return a.WithCoordinators(a.WithLogLevel(cmd))
}

// withEarner adds to a keyCommand what only those who compute have a use for.
func (a *commands) withEarner(cmd *cobra.Command, c *worker.Config) *cobra.Command {
	f := cmd.Flags()
	f.StringVar(&c.Payout, "payout", "", "the Monero `address` for its earnings (default the one that it gave last)")
	f.IntVar(&c.CUDA.ThreadsPerBlock, "cuda.tpb", gpu.DefaultThreadsPerBlock, "`threads` in a block of the proof of work on a GPU: a power of two")
	f.Uint64Var(&c.CUDA.UpdateInterval, "cuda.update-interval", gpu.DefaultUpdateInterval, "--update-interval on GPUs, in `nonces`")
	return machinecmd.WithCUDA(a.App, cmd, &c.CUDA, "compute on GPUs", true)
}

// withPresence adds to a keyCommand what only those who stay connected have a use for.
func withPresence(cmd *cobra.Command, c *worker.Config) *cobra.Command {
	cmd.Flags().StringVar(&c.Name, "name", "", "a label that the cluster's users see beside its id (default the one that it gave last)")
	return withMetrics(cmd, &c.MetricsListen)
}

// peerCommand returns the command of a role that dials a cluster.
func (a *commands) peerCommand(role, short string, run func(context.Context, worker.Config) error) *cobra.Command {
	var (
		c     worker.Config
		drill string
	)
	cmd := a.keyCommand(role, short, func() string { return role }, &c, func(ctx context.Context) error {
		if c.CacheMiB < 1 {
			return usererr.Errorf("--cache must be 1 MiB or more")
		} else if c.MemoryMiB > 0 {
			debug.SetMemoryLimit(int64(c.MemoryMiB) << 20)
		}
		if drill == "" {
			return run(ctx, c)
		}
		cheat, err := attack.Parse(drill)
		if err != nil {
			return usererr.Errorf("--attack: %w", err)
		} else if cheat.ByVerifier() != (role == "verifier") {
			return usererr.Errorf("--attack: %s is not an attack of a %s", cheat.Kind, role)
		}
		return attack.Run(ctx, c, cheat)
	})
	f := cmd.Flags()
	f.StringVar(&c.Relay, "relay", "", "the `address` of a relay nearby, which it does without whenever that fails")
	f.IntVar(&c.MemoryMiB, "memory", 0, "decline jobs that would take it past this many `MiB` (default no limit)")
	f.IntVar(&c.CacheMiB, "cache", 8<<10, "`MiB` of disk for shards")
	f.Var((*app.Amount)(&c.MinPrice), "min-price", "decline jobs that pay less for 10^12 operations")
	f.DurationVar(&c.Grace, "grace", 20*time.Second, "on SIGTERM, how long to go on with a task before handing it back")
	f.IntVar(&c.CUDA.MaxCelsius, "cuda.max-temp", 0, "pause while a GPU is over so many `degrees` Celsius (default no limit)")
	f.IntVar(&c.CUDA.MaxWatts, "cuda.max-power", 0, "pause when a GPU draws over so many `watts` (default no limit)")
	f.IntVar(&c.CUDA.MaxMemoryMiB, "cuda.max-memory", 0, "pause while all programs use over so many `MiB` of a GPU (default no limit)")
	f.StringVar(&drill, "attack", "", "cheat as a fire drill, which gets the key banned: `KIND[@ROUND]`[,strength=X][,probability=P][,ring=DIR]")
	f.StringVar(&c.DashboardListen, "dashboard-listen", web.Auto, "the `address` of its page, on loopback, or off; auto is the first free port from 3100")
	return withPresence(a.withEarner(cmd, &c), &c)
}

func (a *commands) workerCommand() *cobra.Command {
	cmd := a.peerCommand("worker", "Compute updates for a cluster, or look at those who do", worker.Run)
	cmd.AddCommand(append(peercmd.WorkerCommands(a.App), moneycmd.StakeCommands(a.App)...)...)
	return cmd
}

func (a *commands) verifierCommand() *cobra.Command {
	return a.peerCommand("verifier", "Recompute a sample of the workers' tasks", func(ctx context.Context, c worker.Config) error {
		return verifier.Run(ctx, verifier.Config(c))
	})
}
