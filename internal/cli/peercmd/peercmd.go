// Package peercmd has the commands that inspect and govern peers, which are workers, verifiers and relays: assay
// evidence, and assay worker list, show, ban, unban, drain and pardon.
package peercmd

import (
	"github.com/spf13/cobra"

	"github.com/assay/assay/internal/cli/app"
)

// commands builds and runs the commands of this package.
type commands struct{ *app.App }

// Commands returns the commands of this package that stand directly under assay.
func Commands(shared *app.App) []*cobra.Command {
	a := &commands{App: shared}
	return []*cobra.Command{a.evidenceCommand()}
}
