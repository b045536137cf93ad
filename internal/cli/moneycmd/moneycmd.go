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

// someOrAll reads an amount of XMR, or the word all.
func someOrAll(text string) (amount uint64, all bool, err error) {
	if text == "all" {
		return 0, true, nil
	}
	amount, err = xmr.Parse(text)
	return amount, false, usererr.Wrap(err)
}

// reportAmount says what a call has moved, unless it has failed.
func (a *commands) reportAmount(err error, amount uint64, format string) error {
	if err != nil {
		return err
	}
	return a.Report(map[string]any{"amount": app.Piconero(amount)}, func(t *app.Table) { t.Row(format, app.Piconero(amount)) })
}
