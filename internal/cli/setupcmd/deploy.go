package setupcmd

import (
	"cmp"
	"context"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/cli/rolecmd"
	"github.com/assay/assay/internal/ops/sshdeploy"
	"github.com/assay/assay/internal/sys/loopback"
)

func (a *commands) deployCommand() *cobra.Command {
	cmd := a.rolloutCommand("deploy", "Copy Assay to the hosts of an inventory over SSH, and start their roles", sshdeploy.Deploy, true)
	cmd.AddCommand(
		a.rolloutCommand("status", "Show what runs on each host", sshdeploy.Status, false),
		a.rolloutCommand("upgrade", "Restart, one host at a time, whatever has a new program or new settings", sshdeploy.Upgrade, true),
		a.rolloutCommand("stop", "Stop what runs on each host, and keep its data", sshdeploy.Stop, false))
	// A roll-out runs these two on the hosts, which may have no curl and allow no forwarding.
	probe := a.Command("probe ADDRESS", "Exit 0 if the process with this --metrics-listen is ready", func(ctx context.Context, args []string) error {
		return a.Confirm(sshdeploy.Probe(ctx, args[0]), args[0], "is ready.")
	})
	port := a.Command("free-port", "Print a free address on loopback", func(context.Context, []string) error {
		ports, err := loopback.Reserve(1, 0)
		if err != nil {
			return err
		}
		defer ports.Release()
		return a.Report(map[string]string{"addr": ports.Addrs()[0]}, func(t *app.Table) { t.Row("%s", ports.Addrs()[0]) })
	})
	probe.Hidden, port.Hidden = true, true
	cmd.AddCommand(probe, port)
	return cmd
}

func (a *commands) rolloutCommand(use, short string, act func(context.Context, sshdeploy.Config) ([]sshdeploy.Report, error), installs bool) *cobra.Command {
	var noting sync.Mutex
	c := sshdeploy.Config{Flags: rolecmd.Flags, Note: func(line string) {
		noting.Lock()
		defer noting.Unlock()
		a.Progress.Note("%s", line)
	}}
	cmd := a.Command(use, short, func(ctx context.Context, _ []string) error {
		hosts, err := act(ctx, c)
		if hosts == nil {
			return err
		}
		return cmp.Or(a.Report(map[string]any{"ok": err == nil, "hosts": hosts}, func(t *app.Table) { hostRows(t, hosts) }), err)
	})
	f := cmd.Flags()
	f.StringVar(&c.Inventory, "inventory", "", "the `file` that lists the hosts: YAML, or a workers.json")
	f.StringSliceVar(&c.Only, "only", nil, "act on the hosts with these `names`, and no others")
	f.StringVar(&c.KnownHosts, "known-hosts", "", "the `file` of hosts' keys (default the inventory's, or ~/.ssh/known_hosts)")
	f.DurationVar(&c.Timeout, "timeout", 2*time.Minute, "how long a process may take to come up, or to stop")
	if installs {
		f.StringVar(&c.Cluster, "cluster", "", "the `directory` that assay init wrote (default the inventory's, or cluster beside it)")
		f.StringVar(&c.Join, "join", "", "the join `string` for workers, verifiers and relays (default the inventory's, or an invitation for each)")
		f.StringVar(&c.Payout, "payout", "", "the Monero `address` of the workers and verifiers that have none in the inventory")
		f.StringVar(&c.Dist, "dist", "", "a `directory` that make dist wrote, with the programs to copy (default this program)")
	}
	return app.Required(cmd, "inventory")
}

func hostRows(t *app.Table, hosts []sshdeploy.Report) {
	t.Row("HOST\tROLE\tSTATE\tPID\tVERSION\tNOTE")
	for _, h := range hosts {
		if len(h.Processes) == 0 {
			t.Row("%s\t\tfailed\t\t\t", h.Name)
		}
		for _, p := range h.Processes {
			t.Row("%s\t%s\t%s\t%s\t%s\t%s", h.Name, p.Role, p.State, strings.TrimPrefix(strconv.Itoa(p.PID), "0"), p.Version, p.Note)
		}
	}
}
