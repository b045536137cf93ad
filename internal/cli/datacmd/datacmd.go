// Package datacmd has assay dataset and assay model, which inspect and upload the inputs of jobs.
package datacmd

import (
	"github.com/spf13/cobra"

	"github.com/assay/assay/internal/cli/app"
)

// commands builds and runs the commands of this package.
type commands struct{ *app.App }

// Commands returns the commands of this package that stand directly under assay.
func Commands(shared *app.App) []*cobra.Command {
	a := &commands{App: shared}
	return []*cobra.Command{a.datasetCommand(), a.modelCommand()}
}
