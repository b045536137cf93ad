package setupcmd

import (
	"cmp"
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/assay/assay/deploy/clusterfiles"
	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/cli/rolecmd"
	"github.com/assay/assay/internal/ops/sshdeploy"
	"github.com/assay/assay/internal/sys/loopback"
)

// deployCommand returns the command assay deploy, with its subcommands.
func (a *commands) deployCommand() *cobra.Command {
	cmd := a.rolloutCommand("deploy", "Copy Assay to the hosts of an inventory over SSH, and start their roles",
		sshdeploy.Deploy, true)
	cmd.AddCommand(
		a.rolloutCommand("status", "Show what runs on each host", sshdeploy.Status, false),
		a.rolloutCommand("upgrade", "Restart, one host at a time, whatever has a new program or new settings",
			sshdeploy.Upgrade, true),
		a.rolloutCommand("stop", "Stop what runs on each host, and keep its data", sshdeploy.Stop, false))
	// A roll-out runs these two commands on the hosts, which may have no curl and allow no port forwarding.
	probe := a.Command("probe ADDRESS", "Exit 0 if the process with this --metrics-listen is ready", a.probe)
	port := a.Command("free-port", "Print a free address on loopback", a.freePort)
	probe.Hidden, port.Hidden = true, true
	cmd.AddCommand(probe, port)
	return cmd
}

// probe runs the hidden command assay deploy probe, which succeeds if a process on this host is ready.
func (a *commands) probe(ctx context.Context, args []string) error {
	return a.Confirm(sshdeploy.Probe(ctx, args[0]), args[0], "is ready.")
}

// freePort runs the hidden command assay deploy free-port, which prints an unused address on loopback.
func (a *commands) freePort(context.Context, []string) error {
	ports, err := loopback.Reserve(1, 0)
	if err != nil {
		return err
	}
	defer ports.Release()
	addr := ports.Addrs()[0]
	return a.Report(map[string]string{"addr": addr}, func(t *app.Table) { t.Row("%s", addr) })
}

// A rolloutFunc acts on the hosts of an inventory over SSH, and returns a report for each host.
type rolloutFunc func(context.Context, sshdeploy.Config) ([]sshdeploy.Report, error)

// rolloutCommand returns a command that calls act on the hosts of an inventory, and prints their state. If installs is
// set, the command also has the flags that say what to install.
func (a *commands) rolloutCommand(use, short string, act rolloutFunc, installs bool) *cobra.Command {
	c := sshdeploy.Config{Flags: rolecmd.Flags, Init: initOn, Note: func(line string) { a.Progress.Note("%s", line) }}
	cmd := a.Command(use, short, func(ctx context.Context, _ []string) error {
		hosts, err := act(ctx, c)
		if hosts == nil {
			return err
		}
		result := map[string]any{"ok": err == nil, "hosts": hosts}
		return cmp.Or(a.Report(result, func(t *app.Table) { hostRows(t, hosts) }), err)
	})
	f := cmd.Flags()
	f.StringVar(&c.Inventory, "inventory", "", "the `file` that lists the hosts: YAML, or a workers.json")
	f.StringSliceVar(&c.Only, "only", nil, "act on the hosts with these `names`, and no others")
	f.StringVar(&c.KnownHosts, "known-hosts", "",
		"the `file` of hosts' keys (default the inventory's, or ~/.ssh/known_hosts)")
	f.StringVar(&c.SSHConfig, "ssh-config", "", "OpenSSH's configuration `file`, or none (default ~/.ssh/config)")
	f.DurationVar(&c.Timeout, "timeout", 2*time.Minute, "how long a process may take to come up, or to stop")
	if installs {
		f.StringVar(&c.Cluster, "cluster", "",
			"the `directory` that assay init wrote (default the inventory's, or cluster beside it)")
		f.StringVar(&c.Join, "join", "",
			"the join `string` for workers, verifiers and relays (default the inventory's, or an invitation for each)")
		f.StringVar(&c.Payout, "payout", "",
			"the Monero `address` of the workers and verifiers that have none in the inventory")
		f.StringVar(&c.Dist, "dist", "",
			"a `directory` that make dist wrote, with the programs to copy (default this program)")
	}
	if use == "upgrade" {
		f.BoolVar(&c.NoBackup, "no-backup", false, "restart coordinators without first backing up the cluster")
	}
	return app.Required(cmd, "inventory")
}

// initOn writes the files of a cluster that has one coordinator, and admits only the peers that it has invited.
func initOn(dir, host string) error {
	_, err := clusterfiles.Init(clusterfiles.InitConfig{Dir: dir, Hosts: []string{host}, InviteOnly: true})
	return err
}

// hostRows writes a table with one row for each process on each host.
func hostRows(t *app.Table, hosts []sshdeploy.Report) {
	t.Row("HOST\tROLE\tSTATE\tPID\tVERSION\tNOTE")
	for _, h := range hosts {
		if len(h.Processes) == 0 {
			t.Row("%s\t\tfailed\t\t\t", h.Name)
		}
		for _, p := range h.Processes {
			pid := strings.TrimPrefix(strconv.Itoa(p.PID), "0") // a process that is not running has no pid
			t.Row("%s\t%s\t%s\t%s\t%s\t%s", h.Name, p.Role, p.State, pid, p.Version, p.Note)
		}
	}
}
