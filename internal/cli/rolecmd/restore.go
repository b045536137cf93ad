package rolecmd

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/assay/assay/coordinator"
	"github.com/assay/assay/internal/cli/app"
)

// restoreCommand returns the command assay restore.
func (a *commands) restoreCommand() *cobra.Command {
	return a.restartingCommand("restore BACKUP", "Fill a coordinator's empty data directory from a backup",
		func(dataDir string, args []string) error { return coordinator.Restore(args[0], dataDir) })
}

// recoverCommand returns the command assay recover.
func (a *commands) recoverCommand() *cobra.Command {
	return a.restartingCommand("recover",
		"Go on from one stopped coordinator's data, giving up what only the others had",
		func(dataDir string, _ []string) error { return coordinator.Recover(dataDir) })
}

// restartingCommand returns a command that calls prepare on a coordinator's --data-dir, and then tells the user how to
// start the cluster again from that directory.
func (a *commands) restartingCommand(
	use, short string, prepare func(dataDir string, args []string) error,
) *cobra.Command {
	var dataDir string
	cmd := a.Command(use, short, func(_ context.Context, args []string) error {
		if err := prepare(dataDir, args); err != nil {
			return err
		}
		return a.Report(map[string]string{"data_dir": dataDir}, func(t *app.Table) {
			t.Row("%s has the cluster. Start this coordinator on that directory, and the others on empty ones.",
				dataDir)
			t.Row("With real money, assay payouts status then says what payouts wait for.")
		})
	})
	cmd.Flags().StringVar(&dataDir, "data-dir", "", "the `directory` of one coordinator")
	return app.Required(cmd, "data-dir")
}
