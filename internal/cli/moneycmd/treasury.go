package moneycmd

import (
	"fmt"

	"github.com/assay/assay/internal/cli/app"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// TreasuryJSON is the state of a cluster's money as --json prints it. The comments of assayv1.Treasury explain the
// fields.
type TreasuryJSON struct {
	PlayMoney        bool         `json:"play_money"`
	Network          string       `json:"network"`
	HoldUp           string       `json:"hold_up"`
	PayoutsPaused    bool         `json:"payouts_paused"`
	NextPayoutTime   string       `json:"next_payout_time"`
	Confirmations    uint32       `json:"confirmations"`
	MinPayout        app.Piconero `json:"min_payout"`
	DailyCap         app.Piconero `json:"daily_cap"`
	PaidInDay        app.Piconero `json:"paid_in_day"`
	MinStake         app.Piconero `json:"min_stake"`
	UnbondingSeconds int64        `json:"unbonding_seconds"`
	Reconciling      bool         `json:"reconciling"`
	AwaitsAdmin      bool         `json:"awaits_admin"`

	Shortfall          app.Piconero `json:"shortfall"`
	PayoutStuck        bool         `json:"payout_stuck"`
	ReversedTxIDs      []string     `json:"reversed_txids"`
	UnassignedDeposits []heldJSON   `json:"unassigned_deposits"`
	HeldWithdrawals    []heldJSON   `json:"held_withdrawals"`
}

// heldJSON is a deposit or a withdrawal that waits for an admin's decision, as --json prints it.
type heldJSON struct {
	Account string       `json:"account"`
	Address string       `json:"address"`
	Amount  app.Piconero `json:"amount"`
}

// newHeldJSON converts a held deposit or withdrawal from the API for printing.
func newHeldJSON(h *assayv1.HeldMoney) heldJSON {
	return heldJSON{Account: h.GetAccount(), Address: h.GetAddress(), Amount: app.Piconero(h.GetAmount())}
}

// NewTreasuryJSON converts the state of a cluster's money from the API for printing.
func NewTreasuryJSON(t *assayv1.Treasury) TreasuryJSON {
	return TreasuryJSON{
		PlayMoney:          t.GetPlayMoney(),
		Network:            t.GetNetwork(),
		HoldUp:             t.GetHoldUp(),
		PayoutsPaused:      t.GetPayoutsPaused(),
		NextPayoutTime:     app.TimeText(t.GetNextPayoutTime()),
		Confirmations:      t.GetConfirmations(),
		MinPayout:          app.Piconero(t.GetMinPayout()),
		DailyCap:           app.Piconero(t.GetDailyCap()),
		PaidInDay:          app.Piconero(t.GetPaidInDay()),
		MinStake:           app.Piconero(t.GetMinStake()),
		UnbondingSeconds:   t.GetUnbondingTime().GetSeconds(),
		Reconciling:        t.GetReconciling(),
		AwaitsAdmin:        t.GetAwaitsAdmin(),
		Shortfall:          app.Piconero(t.GetShortfall()),
		PayoutStuck:        t.GetPayoutStuck(),
		ReversedTxIDs:      app.OrEmpty(t.GetReversedTxids()),
		UnassignedDeposits: app.Mapped(t.GetUnassignedDeposits(), newHeldJSON),
		HeldWithdrawals:    app.Mapped(t.GetHeldWithdrawals(), newHeldJSON),
	}
}

// String says which kind of money the cluster uses, and when the next payout is or why payments wait.
func (m TreasuryJSON) String() string {
	switch {
	case m.PlayMoney:
		return "play money, which is never paid out"
	case m.HoldUp != "":
		return fmt.Sprintf("Monero on %s; payments wait: %s", m.Network, m.HoldUp)
	}
	return fmt.Sprintf("Monero on %s; the next payout is at %s", m.Network, m.NextPayoutTime)
}

// incomingJSON is a deposit that has been seen but is not credited yet, as --json prints it.
type incomingJSON struct {
	TxID          string       `json:"txid"`
	Amount        app.Piconero `json:"amount"`
	Confirmations uint32       `json:"confirmations"`
	Refusal       string       `json:"refusal"`
}

// newIncomingJSON converts an incoming deposit from the API for printing.
func newIncomingJSON(d *assayv1.IncomingDeposit) incomingJSON {
	return incomingJSON{
		TxID:          d.GetTxid(),
		Amount:        app.Piconero(d.GetAmount()),
		Confirmations: d.GetConfirmations(),
		Refusal:       d.GetRefusal(),
	}
}

// describeIncoming writes a line for each deposit that is not credited yet, with what it waits for.
func describeIncoming(t *app.Table, deposits []incomingJSON, m TreasuryJSON) {
	for _, d := range deposits {
		if d.Refusal != "" {
			t.Row("not yet credited\t%s XMR in %s: %s", d.Amount, d.TxID, d.Refusal)
		} else {
			t.Row("on its way\t%s XMR, with %d of %d confirmations", d.Amount, d.Confirmations, m.Confirmations)
		}
	}
}
