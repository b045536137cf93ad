// Package machinecmd has assay gpu, assay bench and assay market, and the flags that choose the CPU or GPU on which any
// command computes.
package machinecmd

import (
	"github.com/spf13/cobra"

	"github.com/assay/assay/internal/cli/app"
)

// commands builds and runs the commands of this package.
type commands struct{ *app.App }

// Commands returns the commands of this package that stand directly under assay.
func Commands(shared *app.App) []*cobra.Command {
	a := &commands{App: shared}
	return []*cobra.Command{a.gpuCommand(), a.benchCommand(), a.marketCommand()}
}
