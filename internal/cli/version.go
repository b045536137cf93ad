package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/assay/assay/internal/cli/app"
)

// versionCommand returns the command assay version.
func versionCommand(a *app.App) *cobra.Command {
	const short = "Show the version of this program, of its arithmetic and of its protocol"
	return a.Command("version", short, func(context.Context, []string) error {
		v := app.ThisVersion()
		return a.Report(v, func(t *app.Table) {
			t.Row("assay\t%s", v.Version) // assay deploy reads this line
			if v.Modified {
				t.Row("commit\t%s, with changes", v.Commit)
			} else if v.Commit != "" {
				t.Row("commit\t%s", v.Commit)
			}
			t.Row("built with\t%s for %s\narithmetic\t%d\nprotocol\t%d", v.Go, v.Platform, v.Arithmetic, v.Protocol)
		})
	})
}
