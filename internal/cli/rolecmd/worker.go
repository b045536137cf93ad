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

// keyCommand returns a command that acts with a peer's key, and may have to register that key. It fills c from the
// flags that all such commands share, and then calls run. role gives the folder under ~/.assay that is the default data
// directory.
func (a *commands) keyCommand(
	use, short string, role func() string, c *worker.Config, run func(context.Context) error,
) *cobra.Command {
	cmd := a.Command(use, short, func(ctx context.Context, _ []string) (err error) {
		c.Logger, err = a.Logger()
		if err != nil {
			return err
		} else if c.UpdateInterval == 0 {
			return usererr.Errorf("--update-interval must be 1 or more")
		}
		c.Coordinators, c.Join = a.Target.Coordinators, a.Target.Join
		if c.DataDir == "" {
			c.DataDir, err = app.InHome(role())
			if err != nil {
				return usererr.Errorf("give a --data-dir: %w", err)
			}
		}
		return run(ctx)
	})
	f := cmd.Flags()
	f.StringVar(&c.DataDir, "data-dir", "", "the `directory` for its key and cache (default ~/.assay/"+role()+")")
	f.IntVar(&c.Threads, "threads", 0, "threads to compute on (default all cores)")
	f.Uint64Var(&c.UpdateInterval, "update-interval", pow.DefaultUpdateInterval,
		"`nonces` of a proof of work to try before it gets a fresh challenge")
	return a.WithCoordinators(a.WithLogLevel(cmd))
}

// withEarningFlags adds to a keyCommand the flags that only workers and verifiers need: the payout address, and the
// choice of GPUs.
func (a *commands) withEarningFlags(cmd *cobra.Command, c *worker.Config) *cobra.Command {
	f := cmd.Flags()
	f.StringVar(&c.Payout, "payout", "", "the Monero `address` for its earnings (default the one that it gave last)")
	f.IntVar(&c.CUDA.ThreadsPerBlock, "cuda.tpb", gpu.DefaultThreadsPerBlock,
		"`threads` in a block of the proof of work on a GPU: a power of two")
	f.Uint64Var(&c.CUDA.UpdateInterval, "cuda.update-interval", gpu.DefaultUpdateInterval,
		"--update-interval on GPUs, in `nonces`")
	return machinecmd.WithCUDA(a.App, cmd, &c.CUDA, "compute on GPUs", true)
}

// withServiceFlags adds to a keyCommand the flags of a peer that stays connected: --name and --metrics-listen.
func withServiceFlags(cmd *cobra.Command, c *worker.Config) *cobra.Command {
	cmd.Flags().StringVar(&c.Name, "name", "",
		"a label that the cluster's users see beside its id (default the one that it gave last)")
	return withMetrics(cmd, &c.MetricsListen)
}

// peerCommand returns the command that runs a worker or a verifier. It calls run, unless --attack asks the peer to
// cheat.
func (a *commands) peerCommand(role, short string, run func(context.Context, worker.Config) error) *cobra.Command {
	var (
		c     worker.Config
		drill string
	)
	cmd := a.keyCommand(role, short, func() string { return role }, &c, func(ctx context.Context) error {
		switch {
		case c.CacheMiB < 1:
			return usererr.Errorf("--cache must be 1 MiB or more")
		case c.BaseCacheMiB < 1:
			return usererr.Errorf("--base-cache must be 1 MiB or more")
		case c.MemoryMiB > 0:
			const codeBytes = 40 << 20 // the program's own pages, which the garbage collector does not count
			c.LimitHeap = func(bytes int64) { debug.SetMemoryLimit(bytes - codeBytes) }
			c.LimitHeap(int64(c.MemoryMiB) << 20)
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
	f.BoolVar(&c.RelayUDP, "relay-udp", false, "send gradients to a relay with --xdp as UDP, without encryption")
	f.IntVar(&c.MemoryMiB, "memory", 0, "decline jobs that would take it past this many `MiB` (default no limit)")
	f.IntVar(&c.CacheMiB, "cache", 8<<10, "`MiB` of disk for shards")
	f.IntVar(&c.BaseCacheMiB, "base-cache", 32<<10, "`MiB` of disk for the bases of pretrained models")
	f.Var((*app.Amount)(&c.MinPrice), "min-price", "decline jobs that pay less for 10^12 operations")
	f.DurationVar(&c.Grace, "grace", 20*time.Second, "on SIGTERM, how long to go on with a task before handing it back")
	f.IntVar(&c.CUDA.MaxCelsius, "cuda.max-temp", 0,
		"pause while a GPU is over so many `degrees` Celsius (default just under where it slows itself down)")
	f.IntVar(&c.CUDA.MaxWatts, "cuda.max-power", 0, "pause when a GPU draws over so many `watts` (default no limit)")
	f.IntVar(&c.CUDA.MaxMemoryMiB, "cuda.max-memory", 0,
		"pause while all programs use over so many `MiB` of a GPU (default no limit)")
	f.StringVar(&drill, "attack", "",
		"cheat as a fire drill, which gets the key banned: `KIND[@ROUND]`[,strength=X][,probability=P][,ring=DIR]")
	f.StringVar(&c.DashboardListen, "dashboard-listen", web.Auto,
		"the `address` of its page, on loopback, or off; auto is the first free port from 3100")
	return withServiceFlags(a.withEarningFlags(cmd, &c), &c)
}

// workerCommand returns the command assay worker, which runs a worker. Its subcommands inspect and govern peers, and
// manage a peer's stake.
func (a *commands) workerCommand() *cobra.Command {
	cmd := a.peerCommand("worker", "Compute updates for a cluster, or look at those who do", worker.Run)
	cmd.AddCommand(append(peercmd.WorkerCommands(a.App), moneycmd.StakeCommands(a.App)...)...)
	return cmd
}

// verifierCommand returns the command assay verifier.
func (a *commands) verifierCommand() *cobra.Command {
	return a.peerCommand("verifier", "Recompute a sample of the workers' tasks", verifier.Run)
}
