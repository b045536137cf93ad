package cli

import (
	"context"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/assay/assay/deploy"
	"github.com/assay/assay/internal/wire/identity/pki"
)

func (a *app) initCommand() *cobra.Command {
	var c deploy.InitConfig
	cmd := a.command("init", "Write the certificates, settings and admin token of a cluster for the internet", func(context.Context, []string) error {
		b, err := deploy.Init(c)
		if err != nil {
			return err
		}
		return a.reportBlueprint(b, func(t *table) {
			t.row("1. Copy each folder to its host, and start it there:")
			for _, s := range b.Coordinators {
				t.row("     %s\tassay coordinator --config %s", s.Addr, s.SettingsFile)
			}
			t.row("\n2. Log in as the admin:\n     assay login --join %s < %s", b.Join, b.AdminTokenFile)
			if c.InviteOnly {
				t.row("\n3. Invite workers and verifiers:\n     assay invite worker")
			} else {
				t.row("\n3. Anyone can then lend a machine:\n     assay worker --join %s --payout ADDRESS", b.Join)
				t.row("   A job on its owner's data goes only to workers that you invite:\n     assay invite worker")
			}
			t.row("\nKeep %s and %s off the servers.", filepath.Join(c.Dir, pki.CAKeyFile), b.AdminTokenFile)
			t.row("The certificates last until %s; assay cert renew extends them.", b.Expires.Format(time.DateOnly))
		})
	})
	cmd.Flags().StringSliceVar(&c.Hosts, "hosts", nil, "where the coordinators are reached, as `HOST[:PORT]`,...")
	cmd.Flags().BoolVar(&c.InviteOnly, "invite-only", false, "admit workers only by invitation")
	blueprintFlags(cmd, &c.Dir, &c.CertificateLife)
	return required(cmd, "hosts")
}

func blueprintFlags(cmd *cobra.Command, dir *string, life *time.Duration) {
	cmd.Flags().StringVar(dir, "dir", "cluster", "the `directory` of the cluster's files")
	*life = 365 * day
	cmd.Flags().Var((*span)(life), "expires", "how long the certificates last")
}

func (a *app) certCommand() *cobra.Command {
	var c deploy.RenewConfig
	renew := a.command("renew", "Write new certificates under the same authority", func(context.Context, []string) error {
		b, err := deploy.Renew(c)
		if err != nil {
			return err
		}
		return a.reportBlueprint(b, func(t *table) {
			t.row("The new certificates last until %s. Copy the files in each folder to its host:", b.Expires.Format(time.DateOnly))
			for _, s := range b.Coordinators {
				t.row("  %s\t%s", s.Addr, s.Dir)
			}
			if c.AdminToken || len(c.Hosts) > 0 {
				t.row("Then restart the coordinators, one at a time.")
			} else {
				t.row("A running coordinator takes its certificate up within seconds.")
			}
			if len(c.Hosts) > 0 {
				t.row("The join string is now %s", b.Join)
			}
			if c.AdminToken {
				t.row("The new token is in %s. It is good, and the one that it replaces is revoked, "+
					"once a restarted coordinator leads.", b.AdminTokenFile)
			}
			if b.ReplacedTokenFile != "" {
				t.row("Until then, use the token in %s.", b.ReplacedTokenFile)
			}
		})
	})
	renew.Flags().StringSliceVar(&c.Hosts, "hosts", nil, "move the coordinators to these, in order: `HOST[:PORT]`,...")
	renew.Flags().BoolVar(&c.AdminToken, "admin-token", false, "replace the admin token too, as when it is lost")
	blueprintFlags(renew, &c.Dir, &c.CertificateLife)
	return group("cert", "Keep a cluster's certificates", renew, a.certAddCommand(), a.certRemoveCommand())
}

func (a *app) certAddCommand() *cobra.Command {
	var (
		dir  string
		life time.Duration
	)
	cmd := a.command("add HOST[:PORT]", "Write the folder of one more coordinator", func(_ context.Context, args []string) error {
		b, err := deploy.AddSite(dir, args[0], life)
		if err != nil {
			return err
		}
		return a.reportBlueprint(b, func(t *table) {
			s := b.Coordinators[len(b.Coordinators)-1]
			t.row("1. Copy %s to its host, and start it there:\n     assay coordinator --config %s", s.Dir, s.SettingsFile)
			t.row("\n2. Add it to the group:\n     assay cluster add %s %s", s.ID, s.Addr)
			t.row("\nThe join string is now %s", b.Join)
		})
	})
	blueprintFlags(cmd, &dir, &life)
	return cmd
}

func (a *app) certRemoveCommand() *cobra.Command {
	var dir string
	cmd := a.command("remove ID", "Leave a coordinator that has been removed out of renewals, and of the join string", func(_ context.Context, args []string) error {
		b, err := deploy.RemoveSite(dir, args[0])
		if err != nil {
			return err
		}
		return a.report(map[string]string{"id": args[0], "join": b.Join}, func(t *table) { t.row("The join string is now %s", b.Join) })
	})
	cmd.Flags().StringVar(&dir, "dir", "cluster", "the `directory` of the cluster's files")
	return cmd
}

func (a *app) reportBlueprint(b *deploy.Blueprint, text func(*table)) error {
	var sites []map[string]string
	for _, s := range b.Coordinators {
		sites = append(sites, map[string]string{"id": s.ID, "addr": s.Addr, "dir": s.Dir, "config": s.SettingsFile})
	}
	return a.report(map[string]any{
		"join": b.Join, "admin_token_file": b.AdminTokenFile, "replaced_token_file": b.ReplacedTokenFile,
		"expire_time": b.Expires.UTC().Format(time.RFC3339), "coordinators": sites,
	}, text)
}
