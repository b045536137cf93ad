// Package setupcmd has the commands that set up a cluster on other machines: assay init, cert and deploy.
package setupcmd

import (
	"github.com/spf13/cobra"

	"github.com/assay/assay/internal/cli/app"
)

// commands builds and runs the commands of this package.
type commands struct{ *app.App }

// Commands returns the commands of this package that stand directly under assay.
func Commands(shared *app.App) []*cobra.Command {
	a := &commands{App: shared}
	return []*cobra.Command{a.initCommand(), a.certCommand(), a.deployCommand()}
}
