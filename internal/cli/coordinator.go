package cli

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/assay/assay/coordinator"
	"github.com/assay/assay/internal/client"
	"github.com/assay/assay/internal/usage"
)

func (a *app) withLogLevel(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().StringVar(&a.logLevel, "log-level", "info", "debug, info, warn or error")
	return cmd
}

func (a *app) coordinatorCommand() *cobra.Command {
	var (
		c     coordinator.Config
		peers []string
	)
	cmd := a.command("coordinator", "Run one coordinator", func(ctx context.Context, _ []string) (err error) {
		if c.Logger, err = a.logger(); err != nil {
			return err
		}
		if l := c.Limits; l.Difficulty == 0 || min(l.SubnetWorkers, l.CallsPerSecond, l.AccountJobs, l.AccountMiB) < 1 {
			return usage.Errorf("--difficulty, --subnet-workers, --rate, --account-jobs and --account-storage must be 1 or more")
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
	f.StringVar(&c.Credentials, "credentials", "", "the `directory` that assay init wrote for it; without one, all must be on loopback")
	f.StringVar(&c.Listen, "listen", "", "the `address` to bind (default its entry in --peers, or "+client.DefaultAddr+")")
	f.StringSliceVar(&peers, "peers", nil, "every coordinator as `ID=HOST:PORT`,..., the same on each (default a group of one)")
	f.StringVar(&c.MetricsListen, "metrics-listen", "", "an `address` at which to serve Prometheus metrics")
	f.Var((*amount)(&c.Price), "price", "what jobs pay for 10^12 operations")
	f.IntVar(&c.MemoryMiB, "memory", 0, "`MiB` for the tensors of running jobs; more jobs wait (default 8192)")
	f.IntVar(&c.Threads, "threads", 0, "threads for aggregating and refereeing (default all cores but one)")
	f.BoolVar(&c.Limits.InviteOnly, "invite-only", false, "admit workers only by invitation")
	f.Uint64Var(&c.Limits.Difficulty, "difficulty", 1<<27, "the `hashes` that a worker's proof of work takes on average, while few register")
	f.IntVar(&c.Limits.SubnetWorkers, "subnet-workers", 16, "how many uninvited workers one subnet may have connected")
	f.IntVar(&c.Limits.CallsPerSecond, "rate", 100, "the `calls` a second of each account, each key, and each subnet's strangers")
	f.IntVar(&c.Limits.AccountJobs, "account-jobs", 16, "how many unfinished jobs an account may have")
	f.IntVar(&c.Limits.AccountMiB, "account-storage", 10<<10, "`MiB` of datasets, models and results that an account may keep")
	return required(a.withLogLevel(cmd), "id", "data-dir")
}
