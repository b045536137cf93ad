package moneycmd

import (
	"context"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/money/xmr"
	"github.com/assay/assay/internal/sys/charset"
	"github.com/assay/assay/internal/sys/usererr"
	"github.com/assay/assay/internal/wire/client"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// repairs holds the flags of the commands under assay payouts by which an admin makes the ledger agree with the wallet
// again, as after a restore or a reorganisation of the chain.
type repairs struct {
	*commands
	request app.MoneyRequest
	// charges is the value of --charges of assay payouts book.
	charges []string
	// journal is the value of --journal of assay payouts book.
	journal string
}

// repairCommands returns the commands assay payouts book, assign, refuse, replace, reverse and cover.
func (a *commands) repairCommands() []*cobra.Command {
	r := &repairs{commands: a}
	book := a.ClientCommand("book TXID", "Enter a transaction that the wallet has sent and the books lack", r.book)
	book.Flags().StringVar(&r.journal, "journal", "",
		"another data directory's payouts.journal, for a `file` that says whom it paid (default the leader's journal)")
	book.Flags().StringSliceVar(&r.charges, "charges", nil,
		"whom it paid, as `ACCOUNT=XMR`,..., if no journal has it; the account operator is for a spend by hand")
	all := []*cobra.Command{
		book,
		a.ClientCommand("assign ADDRESS ACCOUNT", "Say whose an address is that was given out after the backup",
			r.assign),
		a.ClientCommand("refuse ACCOUNT", "Return a waiting withdrawal to its balance", r.refuse),
		a.ClientCommand("replace TXID", "Make anew a payout that no block takes", r.replace),
		a.ClientCommand("reverse TXID", "Take out of the books what a reorg has taken out of the chain", r.reverse),
		a.ClientCommand("cover", "Take from the operator's money what the wallet lacks", r.cover),
	}
	for _, cmd := range all {
		a.WithRequestID(cmd, &r.request)
	}
	return all
}

// book runs assay payouts book, which enters into the ledger a transaction that the wallet has sent.
func (r *repairs) book(ctx context.Context, cluster *client.Cluster, args []string) (err error) {
	request := &assayv1.BookPayoutRequest{Txid: args[0], RequestId: r.request.ID}
	for _, charge := range r.charges {
		account, text, _ := strings.Cut(charge, "=")
		amount, err := xmr.Parse(text)
		if err != nil {
			return usererr.Errorf("--charges: %q must be ACCOUNT=XMR: %w", charge, err)
		}
		request.Charges = append(request.Charges, &assayv1.Balance{Account: account, Amount: amount})
	}
	if r.journal != "" {
		request.JournalLine, err = journalLine(r.journal, args[0])
		if err != nil {
			return err
		}
	}
	reply, err := app.CallOnce(ctx, cluster, &r.request, assayv1.NewLedgerServiceClient,
		assayv1.LedgerServiceClient.BookPayout, request)
	return r.reportLoss(err, args[0], reply.GetLoss(), "It is in the books")
}

// journalLine returns the line for a transaction in a coordinator's payouts.journal. If several lines name the
// transaction it returns the last, since the earlier ones were only partly written.
func journalLine(path, txid string) (found string, _ error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return "", usererr.Errorf("--journal: %w", err)
	}
	for line := range strings.Lines(charset.Text(text)) {
		if strings.Contains(line, `"`+txid+`"`) {
			found = strings.ToValidUTF8(line, "")
		}
	}
	if found == "" {
		return "", usererr.Errorf("%s has no payout %s; try another coordinator's journal", path, txid)
	}
	return found, nil
}

// reportLoss returns err if that is not nil. Otherwise it prints the outcome for a transaction, and the loss that the
// operator has borne.
func (r *repairs) reportLoss(err error, txid string, loss uint64, outcome string) error {
	if err != nil {
		return err
	}
	return r.Report(map[string]any{"txid": txid, "loss": app.Piconero(loss)}, func(t *app.Table) {
		t.Row("%s, and the operator has borne %s XMR of it.", outcome, app.Piconero(loss))
	})
}

// assign runs assay payouts assign, which credits the deposits at an address to an account.
func (r *repairs) assign(ctx context.Context, cluster *client.Cluster, args []string) error {
	request := &assayv1.AssignDepositsRequest{Address: args[0], Account: args[1], RequestId: r.request.ID}
	reply, err := app.CallOnce(ctx, cluster, &r.request, assayv1.NewLedgerServiceClient,
		assayv1.LedgerServiceClient.AssignDeposits, request)
	return r.reportAmount(err, reply.GetAmount(), "%s XMR is credited, and so will be all that comes to that address.")
}

// refuse runs assay payouts refuse, which returns a waiting withdrawal to the account's balance.
func (r *repairs) refuse(ctx context.Context, cluster *client.Cluster, args []string) error {
	request := &assayv1.RefuseWithdrawalRequest{Account: args[0], RequestId: r.request.ID}
	reply, err := app.CallOnce(ctx, cluster, &r.request, assayv1.NewLedgerServiceClient,
		assayv1.LedgerServiceClient.RefuseWithdrawal, request)
	return r.reportAmount(err, reply.GetAmount(), "%s XMR is back in the account's balance.")
}

// replace runs assay payouts replace, which pays anew the payees of a transaction that no block includes.
func (r *repairs) replace(ctx context.Context, cluster *client.Cluster, args []string) error {
	request := &assayv1.ReplacePayoutRequest{Txid: args[0], RequestId: r.request.ID}
	reply, err := app.CallOnce(ctx, cluster, &r.request, assayv1.NewLedgerServiceClient,
		assayv1.LedgerServiceClient.ReplacePayout, request)
	return r.reportAmount(err, reply.GetFee(),
		"Its payees are paid anew once no block can take it any more. Making sure of that costs %s XMR.")
}

// reverse runs assay payouts reverse, which takes out of the ledger a transaction that has left the chain.
func (r *repairs) reverse(ctx context.Context, cluster *client.Cluster, args []string) error {
	request := &assayv1.ReverseTransactionRequest{Txid: args[0], RequestId: r.request.ID}
	reply, err := app.CallOnce(ctx, cluster, &r.request, assayv1.NewLedgerServiceClient,
		assayv1.LedgerServiceClient.ReverseTransaction, request)
	return r.reportLoss(err, args[0], reply.GetLoss(), "The books no longer count it as settled")
}

// cover runs assay payouts cover, which makes up the wallet's shortfall from the operator's balance.
func (r *repairs) cover(ctx context.Context, cluster *client.Cluster, _ []string) error {
	reply, err := app.CallOnce(ctx, cluster, &r.request, assayv1.NewLedgerServiceClient,
		assayv1.LedgerServiceClient.CoverShortfall, &assayv1.CoverShortfallRequest{RequestId: r.request.ID})
	return r.reportAmount(err, reply.GetAmount(), "The operator has borne %s XMR, so the wallet holds what is owed.")
}
