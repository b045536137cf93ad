// Package rolecmd has the commands that run one role of a cluster (assay coordinator, worker, verifier and relay), and
// those that prepare a data directory for a role (assay restore, recover and register).
package rolecmd

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/cli/settings"
)

// commands builds and runs the commands of this package.
type commands struct{ *app.App }

// Commands returns the commands of this package that stand directly under assay.
func Commands(shared *app.App) []*cobra.Command {
	a := &commands{App: shared}
	return []*cobra.Command{
		a.coordinatorCommand(), a.restoreCommand(), a.recoverCommand(),
		a.workerCommand(), a.verifierCommand(), a.relayCommand(), a.registerCommand(),
	}
}

// Flags returns the names of the flags of a role's command, each with a function that checks a YAML value for that
// flag. assay deploy checks the settings in an inventory with them.
func Flags(role string) map[string]func(*yaml.Node) error {
	a := &commands{App: new(app.App)} // so that a checked value sets nothing of the running command
	roles := []*cobra.Command{a.coordinatorCommand(), a.workerCommand(), a.verifierCommand(), a.relayCommand()}
	cmd := roles[slices.IndexFunc(roles, func(cmd *cobra.Command) bool { return cmd.Name() == role })]
	checks := map[string]func(*yaml.Node) error{}
	cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
		checks[f.Name] = func(value *yaml.Node) error {
			if err := f.Value.Set(settings.FlagText(value)); err != nil {
				return fmt.Errorf("%q is no value for --%s: %w", settings.FlagText(value), f.Name, err)
			}
			return nil
		}
	})
	return checks
}
