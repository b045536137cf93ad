package setupcmd

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/assay/assay/deploy/clusterfiles"
	"github.com/assay/assay/internal/cli/app"
)

// certCommand returns the command assay cert, with its subcommands renew, add and remove.
func (a *commands) certCommand() *cobra.Command {
	var c clusterfiles.RenewConfig
	run := func(context.Context, []string) error {
		b, err := clusterfiles.Renew(c)
		if err != nil {
			return err
		}
		return a.reportBlueprint(b, func(t *app.Table) {
			t.Row("The new certificates last until %s. Copy the files in each folder to its host:",
				b.Expires.Format(time.DateOnly))
			for _, s := range b.Coordinators {
				t.Row("  %s\t%s", s.Addr, s.Dir)
			}
			if c.AdminToken || len(c.Hosts) > 0 {
				t.Row("Then restart the coordinators, one at a time.")
			} else {
				t.Row("A running coordinator takes its certificate up within seconds.")
			}
			if len(c.Hosts) > 0 {
				t.Row("The join string is now %s", b.Join)
			}
			if c.AdminToken {
				t.Row("The new token is in %s. It is good, and the one that it replaces is revoked, "+
					"once a restarted coordinator leads.", b.AdminTokenFile)
			}
			if b.ReplacedTokenFile != "" {
				t.Row("Until then, use the token in %s.", b.ReplacedTokenFile)
			}
		})
	}
	renew := a.Command("renew", "Write new certificates under the same authority", run)
	renew.Flags().StringSliceVar(&c.Hosts, "hosts", nil, "move the coordinators to these, in order: `HOST[:PORT]`,...")
	renew.Flags().BoolVar(&c.AdminToken, "admin-token", false, "replace the admin token too, as when it is lost")
	blueprintFlags(renew, &c.Dir, &c.CertificateLife)
	return app.Group("cert", "Keep a cluster's certificates", renew, a.certAddCommand(), a.certRemoveCommand())
}

// certAddCommand returns the command assay cert add.
func (a *commands) certAddCommand() *cobra.Command {
	var (
		dir  string
		life time.Duration
	)
	run := func(_ context.Context, args []string) error {
		b, err := clusterfiles.AddSite(dir, args[0], life)
		if err != nil {
			return err
		}
		return a.reportBlueprint(b, func(t *app.Table) {
			s := b.Coordinators[len(b.Coordinators)-1]
			t.Row("1. Copy %s to its host, and start it there:\n     assay coordinator --config %s",
				s.Dir, s.SettingsFile)
			t.Row("\n2. Add it to the group:\n     assay cluster add %s %s", s.ID, s.Addr)
			t.Row("\nThe join string is now %s", b.Join)
		})
	}
	cmd := a.Command("add HOST[:PORT]", "Write the folder of one more coordinator", run)
	blueprintFlags(cmd, &dir, &life)
	return cmd
}

// certRemoveCommand returns the command assay cert remove.
func (a *commands) certRemoveCommand() *cobra.Command {
	var dir string
	const short = "Leave a coordinator that has been removed out of renewals, and of the join string"
	cmd := a.Command("remove ID", short, func(_ context.Context, args []string) error {
		b, err := clusterfiles.RemoveSite(dir, args[0])
		if err != nil {
			return err
		}
		result := map[string]string{"id": args[0], "join": b.Join}
		return a.Report(result, func(t *app.Table) { t.Row("The join string is now %s", b.Join) })
	})
	cmd.Flags().StringVar(&dir, "dir", "cluster", "the `directory` of the cluster's files")
	return cmd
}
