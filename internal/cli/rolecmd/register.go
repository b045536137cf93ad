package rolecmd

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/cli/peercmd"
	"github.com/assay/assay/internal/node/peer"
	"github.com/assay/assay/internal/sys/usererr"
	"github.com/assay/assay/internal/wire/identity/pow"
	assayv1 "github.com/assay/assay/proto/assay/v1"
	"github.com/assay/assay/worker"
)

// registerCommand returns the command assay register.
func (a *commands) registerCommand() *cobra.Command {
	var c worker.Config
	name := "worker"
	run := func(ctx context.Context) error {
		role := assayv1.Role(slices.Index(peercmd.RoleNames, name))
		if role <= assayv1.Role_ROLE_UNSPECIFIED {
			return usererr.Errorf("--role must be worker, verifier or relay")
		}
		link, err := peer.Open(c)
		if err != nil {
			return err
		}
		defer link.Close()
		done, err := link.Register(ctx, role, func(p pow.Progress) { a.Progress.Status(p.String()) })
		if err != nil {
			return err
		}
		return a.Report(map[string]any{
			"id": link.ID(), "role": name, "already_registered": done.Earlier, "invited": done.Invited,
			"difficulty": done.Work.Difficulty, "hashes": done.Work.Tried, "hashes_per_second": done.Work.Rate(),
		}, func(t *app.Table) { t.Row("%s %s %s.", name, link.ID(), done) })
	}
	const short = "Register a key ahead of time, as a worker would by itself"
	cmd := a.keyCommand("register", short, func() string { return name }, &c, run)
	cmd.Flags().StringVar(&name, "role", name, "worker, verifier or relay")
	return a.withEarningFlags(cmd, &c)
}
