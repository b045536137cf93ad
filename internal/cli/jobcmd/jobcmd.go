// Package jobcmd has the commands that run jobs and use their results: assay train, job, eval, predict, replay and
// probe.
package jobcmd

import (
	"github.com/spf13/cobra"

	"github.com/assay/assay/internal/cli/app"
)

// commands builds and runs the commands of this package.
type commands struct {
	*app.App
	// overrides holds the values of --set, and addedTags those of the --tag of assay job submit.
	overrides, addedTags []string
}

// Commands returns the commands of this package that stand directly under assay.
func Commands(shared *app.App) []*cobra.Command {
	a := &commands{App: shared}
	return []*cobra.Command{
		a.trainCommand(), a.jobCommand(), a.evalCommand(), a.predictCommand(), a.replayCommand(), a.probeCommand(),
	}
}
