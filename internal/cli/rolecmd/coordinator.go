package rolecmd

import (
	"cmp"
	"context"
	"os"
	"runtime/debug"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/assay/assay/coordinator"
	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/cli/machinecmd"
	"github.com/assay/assay/internal/money/xmr"
	"github.com/assay/assay/internal/node/web"
	"github.com/assay/assay/internal/sys/usererr"
	"github.com/assay/assay/internal/wire/client"
)

// withMetrics gives a command the flag --metrics-listen, whose value goes into addr.
func withMetrics(cmd *cobra.Command, addr *string) *cobra.Command {
	cmd.Flags().StringVar(addr, "metrics-listen", "",
		"an `address` for Prometheus metrics, /healthz and /readyz, which ask for no token")
	return cmd
}

// dashboardFlags defines a coordinator's flags for its dashboard.
func dashboardFlags(f *pflag.FlagSet, d *coordinator.Dashboard) {
	f.StringVar(&d.Listen, "dashboard-listen", web.Auto,
		"the `address` of the web page, or off; auto is the first free port from 127.0.0.1:3000")
	f.StringVar(&d.CertFile, "dashboard-cert", "", "a PEM `file` with a certificate for the page that browsers trust")
	f.StringVar(&d.KeyFile, "dashboard-key", "", "a PEM `file` with that certificate's key")
	f.StringSliceVar(&d.Hosts, "dashboard-hosts", nil, "further `names` that the page goes by, as behind a proxy")
	f.StringSliceVar(&d.Origins, "dashboard-origins", nil,
		"`sites` whose pages may call the JSON API, such as https://app.example.org")
}

// coordinatorCommand returns the command assay coordinator.
func (a *commands) coordinatorCommand() *cobra.Command {
	var (
		c     coordinator.Config
		peers []string
	)
	cmd := a.Command("coordinator", "Run one coordinator", func(ctx context.Context, _ []string) (err error) {
		c.Logger, err = a.Logger()
		if err != nil {
			return err
		}
		if err := checkLimits(c); err != nil {
			return err
		}
		c.Peers, err = parsePeers(peers)
		if err != nil {
			return err
		}
		c.Listen = cmp.Or(c.Listen, c.Peers[c.ID], client.DefaultAddr)
		limitHeap(c.MemoryMiB)
		return coordinator.Run(ctx, c)
	})
	f := cmd.Flags()
	f.StringVar(&c.ID, "id", "", "its name within the group")
	f.StringVar(&c.DataDir, "data-dir", "", "the `directory` for its log, state and blobs")
	f.StringVar(&c.Credentials, "credentials", "",
		"the `directory` that assay init wrote for it; without one, all must be on loopback")
	f.StringVar(&c.Listen, "listen", "",
		"the `address` to bind (default its entry in --peers, or "+client.DefaultAddr+")")
	f.StringSliceVar(&peers, "peers", nil,
		"every coordinator as `ID=HOST:PORT`,..., the same on each (default a group of one)")
	f.BoolVar(&c.Joining, "joining", false, "form no group, and wait for assay cluster add")
	f.Var((*app.Span)(&c.ElectionTimeout), "election-timeout",
		"how long a leader may be silent before it is replaced, the same on each (default 2s)")
	f.StringVar(&c.S3.URL, "s3", "", "keep blobs in the bucket at this `URL`, such as https://HOST/BUCKET")
	f.StringVar(&c.S3.LoginFile, "s3-login", "",
		"a `file` with the bucket's ACCESS_KEY:SECRET_KEY (default AWS's usual chain)")
	f.IntVar(&c.S3.CacheMiB, "s3-cache", 0, "`MiB` of copies of what the bucket has (default 10240)")
	f.Var((*app.Span)(&c.Retention), "retention", "how long a job's results are kept after its end (default for ever)")
	dashboardFlags(withMetrics(cmd, &c.MetricsListen).Flags(), &c.Dashboard)
	moneyFlags(f, &c)
	f.IntVar(&c.MemoryMiB, "memory", 0, "`MiB` for running jobs and for calls; more of them wait (default 8192)")
	f.IntVar(&c.SpillMiB, "spill-disk", 0,
		"`MiB` of disk for the tensors that the leader does not keep in memory; more jobs wait (default 65536)")
	f.DurationVar(&c.RefereeTime, "referee-time", 0,
		"the longest that the leader may take to check a task; larger jobs need a referee (default 10m)")
	f.IntVar(&c.BaseCacheMiB, "base-cache", 0,
		"`MiB` of disk for the referee's copies of pretrained models (default 65536)")
	f.IntVar(&c.Threads, "threads", 0, "threads for aggregating and refereeing (default all cores but one)")
	f.BoolVar(&c.Limits.InviteOnly, "invite-only", false, "admit workers only by invitation")
	f.Uint64Var(&c.Limits.Difficulty, "difficulty", 1<<27,
		"the `hashes` that a worker's proof of work takes on average, while few register")
	f.IntVar(&c.Limits.SubnetWorkers, "subnet-workers", 16, "how many uninvited workers one subnet may have connected")
	f.IntVar(&c.Limits.CallsPerSecond, "rate", 100,
		"the `calls` a second of each account, each key, and each subnet's strangers")
	f.IntVar(&c.Limits.AccountJobs, "account-jobs", 16, "how many unfinished jobs an account may have")
	f.IntVar(&c.Limits.AccountMiB, "account-storage", 32<<10,
		"`MiB` of datasets, models and results that an account may keep")
	machinecmd.WithCUDA(a.App, cmd, &c.CUDA, "referee on a GPU", false)
	return app.Required(a.WithLogLevel(cmd), "id", "data-dir")
}

// limitHeap has the garbage collector work harder as the process nears a coordinator's --memory, so that garbage does
// not come on top of what the budget counts. GOMEMLIMIT, if it is set, takes precedence.
func limitHeap(memoryMiB int) {
	const leastMiB = 256 // under a lower limit, the collector would never rest
	// The collector does not count the program's code or its mapped files, so the limit leaves room for them. That room
	// is within the share of --memory that is kept for small calls, so large work still fits under the limit.
	memoryMiB = cmp.Or(memoryMiB, coordinator.DefaultMemoryMiB)
	uncountedMiB := min(memoryMiB/8, 64)
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(int64(max(memoryMiB-uncountedMiB, leastMiB)) << 20)
	}
}

// checkLimits returns an error if a flag sets one of a coordinator's limits to zero or less.
func checkLimits(c coordinator.Config) error {
	l := c.Limits
	if l.Difficulty == 0 || min(l.SubnetWorkers, l.CallsPerSecond, l.AccountJobs, l.AccountMiB, l.MaxHealWindow) < 1 {
		return usererr.Errorf("--difficulty, --subnet-workers, --rate, --account-jobs, --account-storage and " +
			"--max-heal-window must be 1 or more")
	}
	if c.Monero.MinPayout == 0 || c.Monero.DailyCap == 0 {
		return usererr.Errorf("--min-payout and --daily-cap must be above 0; assay payouts pause stops payouts")
	}
	return nil
}

// parsePeers converts the ID=HOST:PORT entries of --peers to a map from each coordinator's id to its address.
func parsePeers(entries []string) (map[string]string, error) {
	peers := map[string]string{}
	for _, entry := range entries {
		id, addr, ok := strings.Cut(strings.TrimSpace(entry), "=")
		if !ok || id == "" || peers[id] != "" {
			return nil, usererr.Errorf("--peers: %q must be ID=HOST:PORT, with an id of its own", entry)
		}
		peers[id] = addr
	}
	return peers, nil
}

// moneyFlags defines a coordinator's flags for prices, payouts, stakes and its Monero wallet, and sets their defaults
// in c.
func moneyFlags(f *pflag.FlagSet, c *coordinator.Config) {
	m := &c.Monero
	c.PauseLimit, m.PayoutInterval, m.UnbondingTime = app.Day, time.Hour, app.Day
	m.MinPayout, m.DailyCap = xmr.One/100, 10*xmr.One
	f.Var((*app.Amount)(&c.Price), "price", "what jobs pay for 10^12 operations")
	f.Var((*app.Percent)(&c.FeeBasisPoints), "fee", "the operator's, on top of that")
	f.IntVar(&c.Limits.MaxHealWindow, "max-heal-window", 1000,
		"the longest heal_window of an account's paid job, in `rounds`")
	f.Var((*app.Span)(&c.PauseLimit), "pause-limit", "how long a job that has run out of money waits for a top-up")
	f.StringVar(&m.Wallet, "monero-wallet", "",
		"the `URL` of its own monero-wallet-rpc; without one, money is play money")
	f.StringVar(&m.WalletLoginFile, "monero-wallet-login", "", "a `file` with the wallet's USER:PASSWORD")
	f.StringVar(&m.Daemon, "monero-daemon", "", "the `URL` of a monerod of your own")
	f.BoolVar(&m.DaemonTrusted, "monero-daemon-trusted", false,
		"on mainnet, accept a daemon on another host, since that host and the way to it are yours")
	f.StringVar(&m.DaemonLoginFile, "monero-daemon-login", "", "a `file` with the daemon's USER:PASSWORD")
	f.StringVar(&m.Network, "monero-network", "mainnet", "mainnet, stagenet, testnet or regtest")
	f.IntVar(&m.Confirmations, "confirmations", 0,
		"the `blocks` that make a deposit or a payout final (default 30 on mainnet, and 10 elsewhere)")
	f.Var((*app.Span)(&m.PayoutInterval), "payout-interval", "the time between two rounds of payouts")
	f.Var((*app.Amount)(&m.MinPayout), "min-payout", "the least that is paid out")
	f.Var((*app.Amount)(&m.DailyCap), "daily-cap", "the most that is paid out in 24 hours")
	f.Var((*app.Amount)(&m.MinStake), "min-stake", "what a worker must have staked to get tasks")
	f.Var((*app.Span)(&m.UnbondingTime), "unbonding-time", "how long an unstaking takes at least")
}
