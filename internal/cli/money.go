package cli

import (
	"encoding/csv"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/assay/assay/internal/money/xmr"
	"github.com/assay/assay/internal/sys/usererr"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// piconero is an amount. Its JSON is a string of piconero, and its text is XMR.
type piconero uint64

func (p piconero) MarshalJSON() ([]byte, error) {
	return strconv.AppendQuote(nil, strconv.FormatUint(uint64(p), 10)), nil
}

func (p piconero) String() string { return xmr.Format(uint64(p)) }

// currency is the unit that every amount is shown with.
func currency(play bool) string {
	if play {
		return "play XMR"
	}
	return "XMR"
}

// someOrAll reads an amount of XMR, or the word all.
func someOrAll(text string) (amount uint64, all bool, err error) {
	if text == "all" {
		return 0, true, nil
	}
	amount, err = xmr.Parse(text)
	return amount, false, usererr.Wrap(err)
}

// allPages calls page with each token in turn, and joins what it returns.
func allPages[T any](page func(token string) (items []T, next string, err error)) (all []T, err error) {
	for token := ""; ; {
		var items []T
		if items, token, err = page(token); err != nil || token == "" {
			return append(all, items...), err
		}
		all = append(all, items...)
	}
}

// A sheet is a list that can be shown as a table, or exported.
type sheet struct {
	columns string // separated by commas
	rows    [][]any
}

func (s *sheet) add(cells ...any) { s.rows = append(s.rows, cells) }

func cellTexts(row []any) []string {
	return mapped(row, func(cell any) string { return fmt.Sprint(cell) })
}

func (s sheet) write(t *table) {
	t.row("%s", strings.ToUpper(strings.NewReplacer(",", "\t", "_", " ").Replace(s.columns)))
	for _, row := range s.rows {
		t.row("%s", strings.Join(cellTexts(row), "\t"))
	}
}

// formula finds what a spreadsheet would compute, wherever it may take a cell to start. In many
// countries that is after a semicolon too.
var formula = regexp.MustCompile(`(^|[;\t\r\n])([\s\p{Z}"]*[-=+@＝＋－＠])`)

func (a *app) withCSV(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolVar(&a.csv, "csv", false, "print a table for a spreadsheet")
	return cmd
}

// reportSheet is report for a command with --csv.
func (a *app) reportSheet(value any, s sheet, text func(t *table)) error {
	if !a.csv {
		return a.report(value, text)
	} else if a.json {
		return usererr.Errorf("give --csv or --json, and not both")
	}
	records := [][]string{strings.Split(s.columns, ",")}
	for _, row := range s.rows {
		records = append(records, mapped(cellTexts(row), func(cell string) string { return formula.ReplaceAllString(cell, "$1'$2") }))
	}
	a.reported = true
	return csv.NewWriter(a.stdout).WriteAll(records)
}

type treasuryJSON struct {
	PlayMoney        bool     `json:"play_money"`
	Network          string   `json:"network"`
	HoldUp           string   `json:"hold_up"`
	PayoutsPaused    bool     `json:"payouts_paused"`
	NextPayoutTime   string   `json:"next_payout_time"`
	Confirmations    uint32   `json:"confirmations"`
	MinPayout        piconero `json:"min_payout"`
	DailyCap         piconero `json:"daily_cap"`
	PaidInDay        piconero `json:"paid_in_day"`
	MinStake         piconero `json:"min_stake"`
	UnbondingSeconds int64    `json:"unbonding_seconds"`
	Reconciling      bool     `json:"reconciling"`
	AwaitsAdmin      bool     `json:"awaits_admin"`

	Shortfall          piconero   `json:"shortfall"`
	PayoutStuck        bool       `json:"payout_stuck"`
	ReversedTxIDs      []string   `json:"reversed_txids"`
	UnassignedDeposits []heldJSON `json:"unassigned_deposits"`
	HeldWithdrawals    []heldJSON `json:"held_withdrawals"`
}

// heldJSON is money that waits for an admin.
type heldJSON struct {
	Account string   `json:"account"`
	Address string   `json:"address"`
	Amount  piconero `json:"amount"`
}

func newHeldJSON(h *assayv1.HeldMoney) heldJSON {
	return heldJSON{h.GetAccount(), h.GetAddress(), piconero(h.GetAmount())}
}

func newTreasuryJSON(t *assayv1.Treasury) treasuryJSON {
	return treasuryJSON{
		t.GetPlayMoney(), t.GetNetwork(), t.GetHoldUp(), t.GetPayoutsPaused(), timeText(t.GetNextPayoutTime()), t.GetConfirmations(),
		piconero(t.GetMinPayout()), piconero(t.GetDailyCap()), piconero(t.GetPaidInDay()), piconero(t.GetMinStake()), t.GetUnbondingTime().GetSeconds(),
		t.GetReconciling(), t.GetAwaitsAdmin(), piconero(t.GetShortfall()), t.GetPayoutStuck(),
		orEmpty(t.GetReversedTxids()),
		mapped(t.GetUnassignedDeposits(), newHeldJSON), mapped(t.GetHeldWithdrawals(), newHeldJSON),
	}
}

func (m treasuryJSON) String() string {
	switch {
	case m.PlayMoney:
		return "play money, which is never paid out"
	case m.HoldUp != "":
		return fmt.Sprintf("Monero on %s; payments wait: %s", m.Network, m.HoldUp)
	}
	return fmt.Sprintf("Monero on %s; the next payout is at %s", m.Network, m.NextPayoutTime)
}

type incomingJSON struct {
	TxID          string   `json:"txid"`
	Amount        piconero `json:"amount"`
	Confirmations uint32   `json:"confirmations"`
	Refusal       string   `json:"refusal"`
}

func newIncomingJSON(d *assayv1.IncomingDeposit) incomingJSON {
	return incomingJSON{d.GetTxid(), piconero(d.GetAmount()), d.GetConfirmations(), d.GetRefusal()}
}

func describeIncoming(t *table, deposits []incomingJSON, m treasuryJSON) {
	for _, d := range deposits {
		if d.Refusal != "" {
			t.row("not yet credited\t%s XMR in %s: %s", d.Amount, d.TxID, d.Refusal)
		} else {
			t.row("on its way\t%s XMR, with %d of %d confirmations", d.Amount, d.Confirmations, m.Confirmations)
		}
	}
}
