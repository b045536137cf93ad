package moneycmd

import (
	"fmt"

	"github.com/assay/assay/internal/cli/app"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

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

// heldJSON is money that waits for an admin.
type heldJSON struct {
	Account string       `json:"account"`
	Address string       `json:"address"`
	Amount  app.Piconero `json:"amount"`
}

func newHeldJSON(h *assayv1.HeldMoney) heldJSON {
	return heldJSON{h.GetAccount(), h.GetAddress(), app.Piconero(h.GetAmount())}
}

func NewTreasuryJSON(t *assayv1.Treasury) TreasuryJSON {
	return TreasuryJSON{
		t.GetPlayMoney(), t.GetNetwork(), t.GetHoldUp(), t.GetPayoutsPaused(), app.TimeText(t.GetNextPayoutTime()), t.GetConfirmations(),
		app.Piconero(t.GetMinPayout()), app.Piconero(t.GetDailyCap()), app.Piconero(t.GetPaidInDay()), app.Piconero(t.GetMinStake()), t.GetUnbondingTime().GetSeconds(),
		t.GetReconciling(), t.GetAwaitsAdmin(), app.Piconero(t.GetShortfall()), t.GetPayoutStuck(),
		app.OrEmpty(t.GetReversedTxids()),
		app.Mapped(t.GetUnassignedDeposits(), newHeldJSON), app.Mapped(t.GetHeldWithdrawals(), newHeldJSON),
	}
}

func (m TreasuryJSON) String() string {
	switch {
	case m.PlayMoney:
		return "play money, which is never paid out"
	case m.HoldUp != "":
		return fmt.Sprintf("Monero on %s; payments wait: %s", m.Network, m.HoldUp)
	}
	return fmt.Sprintf("Monero on %s; the next payout is at %s", m.Network, m.NextPayoutTime)
}

type incomingJSON struct {
	TxID          string       `json:"txid"`
	Amount        app.Piconero `json:"amount"`
	Confirmations uint32       `json:"confirmations"`
	Refusal       string       `json:"refusal"`
}

func newIncomingJSON(d *assayv1.IncomingDeposit) incomingJSON {
	return incomingJSON{d.GetTxid(), app.Piconero(d.GetAmount()), d.GetConfirmations(), d.GetRefusal()}
}

func describeIncoming(t *app.Table, deposits []incomingJSON, m TreasuryJSON) {
	for _, d := range deposits {
		if d.Refusal != "" {
			t.Row("not yet credited\t%s XMR in %s: %s", d.Amount, d.TxID, d.Refusal)
		} else {
			t.Row("on its way\t%s XMR, with %d of %d confirmations", d.Amount, d.Confirmations, m.Confirmations)
		}
	}
}
