package setupcmd

import (
	"context"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/assay/assay/deploy/clusterfiles"
	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/wire/identity/pki"
)

// initCommand returns the command assay init.
func (a *commands) initCommand() *cobra.Command {
	var c clusterfiles.InitConfig
	run := func(context.Context, []string) error {
		b, err := clusterfiles.Init(c)
		if err != nil {
			return err
		}
		return a.reportBlueprint(b, func(t *app.Table) {
			t.Row("1. Copy each folder to its host, and start it there:")
			for _, s := range b.Coordinators {
				t.Row("     %s\tassay coordinator --config %s", s.Addr, s.SettingsFile)
			}
			t.Row("\n2. Log in as the admin:\n     assay login --join %s < %s", b.Join, b.AdminTokenFile)
			if c.InviteOnly {
				t.Row("\n3. Invite workers and verifiers:\n     assay invite worker")
			} else {
				t.Row("\n3. Anyone can then lend a machine:\n     assay worker --join %s --payout ADDRESS", b.Join)
				t.Row("   A job on its owner's data goes only to workers that you invite:\n     assay invite worker")
			}
			t.Row("\nKeep %s and %s off the servers.", filepath.Join(c.Dir, pki.CAKeyFile), b.AdminTokenFile)
			t.Row("The certificates last until %s; assay cert renew extends them.", b.Expires.Format(time.DateOnly))
		})
	}
	cmd := a.Command("init", "Write the certificates, settings and admin token of a cluster for the internet", run)
	cmd.Flags().StringSliceVar(&c.Hosts, "hosts", nil, "where the coordinators are reached, as `HOST[:PORT]`,...")
	cmd.Flags().BoolVar(&c.InviteOnly, "invite-only", false, "admit workers only by invitation")
	blueprintFlags(cmd, &c.Dir, &c.CertificateLife)
	return app.Required(cmd, "hosts")
}

// blueprintFlags gives a command that writes certificates the flags --dir and --expires.
func blueprintFlags(cmd *cobra.Command, dir *string, life *time.Duration) {
	cmd.Flags().StringVar(dir, "dir", "cluster", "the `directory` of the cluster's files")
	*life = 365 * app.Day
	cmd.Flags().Var((*app.Span)(life), "expires", "how long the certificates last")
}

// reportBlueprint prints the result of a command that has written a cluster's files. With --json that is the join
// string and the paths of the files, and otherwise it is what text writes.
func (a *commands) reportBlueprint(b *clusterfiles.Blueprint, text func(*app.Table)) error {
	var sites []map[string]string
	for _, s := range b.Coordinators {
		sites = append(sites, map[string]string{"id": s.ID, "addr": s.Addr, "dir": s.Dir, "config": s.SettingsFile})
	}
	return a.Report(map[string]any{
		"join": b.Join, "admin_token_file": b.AdminTokenFile, "replaced_token_file": b.ReplacedTokenFile,
		"expire_time": b.Expires.UTC().Format(time.RFC3339), "coordinators": sites,
	}, text)
}
