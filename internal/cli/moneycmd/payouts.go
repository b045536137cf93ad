package moneycmd

import (
	"context"
	"crypto/rand"
	"strings"

	"github.com/spf13/cobra"

	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/wire/client"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// payoutJSON is one payee's part of a payout, with the proof of payment, as --json prints it.
type payoutJSON struct {
	Batch         uint64       `json:"batch"`
	Time          string       `json:"time"`
	State         string       `json:"state"`
	Account       string       `json:"account"`
	Address       string       `json:"address"`
	Amount        app.Piconero `json:"amount"`
	Fee           app.Piconero `json:"fee"`
	TxID          string       `json:"txid"`
	TxKey         string       `json:"tx_key"`
	AddressAmount app.Piconero `json:"address_amount"`
}

// newPayoutJSON converts a payout from the API for printing.
func newPayoutJSON(p *assayv1.Payout) payoutJSON {
	return payoutJSON{
		Batch:         p.GetBatch(),
		Time:          app.TimeText(p.GetTime()),
		State:         strings.ToLower(strings.TrimPrefix(p.GetState().String(), "PAYOUT_STATE_")),
		Account:       p.GetAccount(),
		Address:       p.GetAddress(),
		Amount:        app.Piconero(p.GetAmount()),
		Fee:           app.Piconero(p.GetFee()),
		TxID:          p.GetTxid(),
		TxKey:         p.GetTxKey(),
		AddressAmount: app.Piconero(p.GetAddressAmount()),
	}
}

// A payoutPage is the reply of any RPC that returns one page of payouts.
type payoutPage interface {
	GetPayouts() []*assayv1.Payout
	GetNextPageToken() string
}

// reportPayouts calls get for every page of payouts, and prints each payout with its proof of payment.
func (a *commands) reportPayouts(get func(token string) (payoutPage, error)) error {
	list, err := app.AllPages(func(token string) ([]*assayv1.Payout, string, error) {
		page, err := get(token)
		return page.GetPayouts(), page.GetNextPageToken(), err
	})
	if err != nil {
		return err
	}
	payouts := app.Mapped(list, newPayoutJSON)
	s := sheet{columns: "batch,time,state,account,address,amount,fee,txid,tx_key,address_amount"}
	for _, p := range payouts {
		s.add(p.Batch, p.Time, p.State, p.Account, p.Address, p.Amount, p.Fee, p.TxID, p.TxKey, p.AddressAmount)
	}
	return a.reportSheet(map[string]any{"payouts": payouts}, s, func(t *app.Table) {
		for _, p := range payouts {
			t.Row("%s  %s XMR, after a fee of %s, from %s: %s", p.Time, p.Amount, p.Fee, p.Account, p.State)
			if p.TxKey == "" {
				t.Row("  It was booked without a journal, so %s has no proof.", p.TxID)
				continue
			}
			t.Row("  check_tx_key %s %s %s", p.TxID, p.TxKey, p.Address)
			if p.AddressAmount != p.Amount {
				t.Row("  With what others had sent to that address, it shows %s XMR.", p.AddressAmount)
			}
		}
		if len(payouts) == 0 {
			t.Row("There has been no payout.")
		} else {
			t.Row("\nAny Monero wallet checks such a proof: type it into monero-wallet-cli, " +
				"or use the GUI's Prove/check page.")
		}
	})
}

// payoutsCommand returns the command assay payouts, with its subcommands.
func (a *commands) payoutsCommand() *cobra.Command {
	pause := func(use, short string, undo bool) *cobra.Command {
		return a.ClientCommand(use, short, func(ctx context.Context, cluster *client.Cluster, _ []string) error {
			request := &assayv1.PausePayoutsRequest{Undo: undo, RequestId: rand.Text()}
			_, err := client.Call(ctx, cluster, assayv1.NewLedgerServiceClient,
				assayv1.LedgerServiceClient.PausePayouts, request)
			if err != nil {
				return err
			}
			return a.payoutStatus(ctx, cluster, nil)
		})
	}
	cmd := app.Group("payouts", "Watch and govern a cluster's payouts",
		a.ClientCommand("status", "Show the terms, and why payments wait", a.payoutStatus),
		a.withCSV(a.ClientCommand("list", "List everyone's, with their proofs", a.listPayouts)),
		pause("pause", "Make and send no transaction, until resume", false),
		pause("resume", "Undo pause, or let payouts go on after a restore", true))
	cmd.AddCommand(a.repairCommands()...)
	return a.WithAccount(cmd)
}

// payoutStatus runs assay payouts status.
func (a *commands) payoutStatus(ctx context.Context, cluster *client.Cluster, _ []string) error {
	s, err := cluster.Status(ctx)
	if err != nil {
		return err
	}
	m := NewTreasuryJSON(s.GetTreasury())
	return a.Report(m, func(t *app.Table) {
		t.Row("money\t%s", m)
		if m.PlayMoney {
			return
		}
		if m.Reconciling {
			t.Row("paused\tuntil the books have all that the wallet has sent")
		} else if m.PayoutsPaused {
			t.Row("paused\tuntil assay payouts resume")
		}
		for _, w := range m.HeldWithdrawals {
			t.Row("held\t%s XMR in %s, for %s; assay payouts refuse ACCOUNT takes it back",
				w.Amount, w.Account, w.Address)
		}
		for _, d := range m.UnassignedDeposits {
			t.Row("unassigned\t%s XMR; say whose it is with assay payouts assign %s ACCOUNT", d.Amount, d.Address)
		}
		t.Row("smallest payout\t%s XMR", m.MinPayout)
		t.Row("daily cap\t%s XMR", m.DailyCap)
		if m.PaidInDay > 0 {
			t.Row("paid in 24 hours\t%s XMR", m.PaidInDay)
		}
		t.Row("stake\t%s XMR at least; unbonding takes %v", m.MinStake, s.GetTreasury().GetUnbondingTime().AsDuration())
	})
}

// listPayouts runs assay payouts list.
func (a *commands) listPayouts(ctx context.Context, cluster *client.Cluster, _ []string) error {
	return a.reportPayouts(func(token string) (payoutPage, error) {
		return client.Call(ctx, cluster, assayv1.NewLedgerServiceClient, assayv1.LedgerServiceClient.ListPayouts,
			&assayv1.ListPayoutsRequest{PageToken: token})
	})
}
