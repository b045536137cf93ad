// Package accountcmd has the commands for accounts and their credentials: assay account, login, logout, token and
// invite.
package accountcmd

import (
	"github.com/spf13/cobra"

	"github.com/assay/assay/internal/cli/app"
)

// commands builds and runs the commands of this package.
type commands struct{ *app.App }

// Commands returns the commands of this package that stand directly under assay.
func Commands(shared *app.App) []*cobra.Command {
	a := &commands{App: shared}
	return []*cobra.Command{
		a.accountCommand(), a.loginCommand(), a.logoutCommand(), a.tokenCommand(), a.inviteCommand(),
	}
}
