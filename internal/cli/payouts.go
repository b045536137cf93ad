package cli

import (
	"context"
	"crypto/rand"
	"strings"

	"github.com/spf13/cobra"

	"github.com/assay/assay/internal/wire/client"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

type payoutJSON struct {
	Batch         uint64   `json:"batch"`
	Time          string   `json:"time"`
	State         string   `json:"state"`
	Account       string   `json:"account"`
	Address       string   `json:"address"`
	Amount        piconero `json:"amount"`
	Fee           piconero `json:"fee"`
	TxID          string   `json:"txid"`
	TxKey         string   `json:"tx_key"`
	AddressAmount piconero `json:"address_amount"`
}

func newPayoutJSON(p *assayv1.Payout) payoutJSON {
	return payoutJSON{
		p.GetBatch(), timeText(p.GetTime()), strings.ToLower(strings.TrimPrefix(p.GetState().String(), "PAYOUT_STATE_")), p.GetAccount(), p.GetAddress(),
		piconero(p.GetAmount()), piconero(p.GetFee()), p.GetTxid(), p.GetTxKey(), piconero(p.GetAddressAmount()),
	}
}

// A payoutPage is a reply with some of them.
type payoutPage interface {
	GetPayouts() []*assayv1.Payout
	GetNextPageToken() string
}

// reportPayouts shows those of all pages, each with its proof.
func (a *app) reportPayouts(get func(token string) (payoutPage, error)) error {
	list, err := allPages(func(token string) ([]*assayv1.Payout, string, error) {
		page, err := get(token)
		return page.GetPayouts(), page.GetNextPageToken(), err
	})
	if err != nil {
		return err
	}
	payouts, s := mapped(list, newPayoutJSON), sheet{columns: "batch,time,state,account,address,amount,fee,txid,tx_key,address_amount"}
	for _, p := range payouts {
		s.add(p.Batch, p.Time, p.State, p.Account, p.Address, p.Amount, p.Fee, p.TxID, p.TxKey, p.AddressAmount)
	}
	return a.reportSheet(map[string]any{"payouts": payouts}, s, func(t *table) {
		for _, p := range payouts {
			t.row("%s  %s XMR, after a fee of %s, from %s: %s", p.Time, p.Amount, p.Fee, p.Account, p.State)
			if p.TxKey == "" {
				t.row("  It was booked without a journal, so %s has no proof.", p.TxID)
				continue
			}
			if t.row("  check_tx_key %s %s %s", p.TxID, p.TxKey, p.Address); p.AddressAmount != p.Amount {
				t.row("  With what others had sent to that address, it shows %s XMR.", p.AddressAmount)
			}
		}
		if len(payouts) == 0 {
			t.row("There has been no payout.")
		} else {
			t.row("\nAny Monero wallet checks such a proof: type it into monero-wallet-cli, or use the GUI's Prove/check page.")
		}
	})
}

func (a *app) payoutsCommand() *cobra.Command {
	pause := func(use, short string, undo bool) *cobra.Command {
		return a.clientCommand(use, short, func(ctx context.Context, cluster *client.Cluster, _ []string) error {
			request := &assayv1.PausePayoutsRequest{Undo: undo, RequestId: rand.Text()}
			if _, err := client.Call(ctx, cluster, assayv1.NewLedgerServiceClient, assayv1.LedgerServiceClient.PausePayouts, request); err != nil {
				return err
			}
			return a.payoutStatus(ctx, cluster, nil)
		})
	}
	cmd := group("payouts", "Watch and govern a cluster's payouts",
		a.clientCommand("status", "Show the terms, and why payments wait", a.payoutStatus),
		a.withCSV(a.clientCommand("list", "List everyone's, with their proofs", a.listPayouts)),
		pause("pause", "Make and send no transaction, until resume", false),
		pause("resume", "Undo pause, or let payouts go on after a restore", true))
	cmd.AddCommand(a.repairCommands()...)
	return a.withAccount(cmd)
}

func (a *app) payoutStatus(ctx context.Context, cluster *client.Cluster, _ []string) error {
	s, err := cluster.Status(ctx)
	if err != nil {
		return err
	}
	m := newTreasuryJSON(s.GetTreasury())
	return a.report(m, func(t *table) {
		if t.row("money\t%s", m); m.PlayMoney {
			return
		}
		if m.Reconciling {
			t.row("paused\tuntil the books have all that the wallet has sent")
		} else if m.PayoutsPaused {
			t.row("paused\tuntil assay payouts resume")
		}
		for _, w := range m.HeldWithdrawals {
			t.row("held\t%s XMR in %s, for %s; assay payouts refuse ACCOUNT takes it back", w.Amount, w.Account, w.Address)
		}
		for _, d := range m.UnassignedDeposits {
			t.row("unassigned\t%s XMR; say whose it is with assay payouts assign %s ACCOUNT", d.Amount, d.Address)
		}
		t.row("smallest payout\t%s XMR", m.MinPayout)
		if t.row("daily cap\t%s XMR", m.DailyCap); m.PaidInDay > 0 {
			t.row("paid in 24 hours\t%s XMR", m.PaidInDay)
		}
		t.row("stake\t%s XMR at least; unbonding takes %v", m.MinStake, s.GetTreasury().GetUnbondingTime().AsDuration())
	})
}

func (a *app) listPayouts(ctx context.Context, cluster *client.Cluster, _ []string) error {
	return a.reportPayouts(func(token string) (payoutPage, error) {
		return client.Call(ctx, cluster, assayv1.NewLedgerServiceClient, assayv1.LedgerServiceClient.ListPayouts, &assayv1.ListPayoutsRequest{PageToken: token})
	})
}
