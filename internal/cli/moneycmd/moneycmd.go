// Package moneycmd has the commands about money: assay wallet, earnings, payouts and ledger, and the commands under
// assay worker for stakes.
package moneycmd

import (
	"github.com/spf13/cobra"

	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/money/xmr"
	"github.com/assay/assay/internal/sys/usererr"
)

// commands builds and runs the commands of this package.
type commands struct {
	*app.App
	csv bool // the value of --csv
}

// Commands returns the commands of this package that stand directly under assay.
func Commands(shared *app.App) []*cobra.Command {
	a := &commands{App: shared}
	return []*cobra.Command{a.walletCommand(), a.earningsCommand(), a.payoutsCommand(), a.ledgerCommand()}
}

// someOrAll parses an argument that is either an amount of XMR or the word "all". The amount is in piconero.
func someOrAll(text string) (amount uint64, all bool, err error) {
	if text == "all" {
		return 0, true, nil
	}
	amount, err = xmr.Parse(text)
	return amount, false, usererr.Wrap(err)
}

// reportAmount returns err if that is not nil. Otherwise it prints the amount that an RPC has moved, in place of the %s
// in format.
func (a *commands) reportAmount(err error, amount uint64, format string) error {
	if err != nil {
		return err
	}
	sum := app.Piconero(amount)
	return a.Report(map[string]any{"amount": sum}, func(t *app.Table) { t.Row(format, sum) })
}
