package cli

import (
	"context"
	"maps"
	"slices"

	"google.golang.org/grpc"

	"github.com/spf13/cobra"

	"github.com/assay/assay/internal/money/xmr"
	"github.com/assay/assay/internal/sys/usererr"
	"github.com/assay/assay/internal/wire/client"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// fetchQuote uploads only what the price depends on: the model, and the dataset's manifest.
func fetchQuote(ctx context.Context, conn grpc.ClientConnInterface, spec *assayv1.JobSpec, files *jobFiles) (*assayv1.QuoteJobResponse, error) {
	needed := slices.Collect(maps.Keys(files.model))
	if files.data != nil {
		needed = append(needed, files.data.Hash())
	}
	if err := client.PutBlobs(ctx, conn, needed, files.fetch); err != nil {
		return nil, err
	}
	return assayv1.NewJobServiceClient(conn).QuoteJob(ctx, &assayv1.QuoteJobRequest{Spec: spec})
}

func (a *app) quote(ctx context.Context, cluster *client.Cluster, args []string) error {
	var q *assayv1.QuoteJobResponse
	err := a.withJob(ctx, cluster, args[0], func(conn grpc.ClientConnInterface, spec *assayv1.JobSpec, files *jobFiles) (err error) {
		q, err = fetchQuote(ctx, conn, spec, files)
		return err
	})
	if err != nil {
		return err
	}
	work, audits, fee, total, least := piconero(q.GetWork()), piconero(q.GetAudits()), piconero(q.GetFee()), piconero(q.GetTotal()), piconero(q.GetLeast())
	price, balance, unit := piconero(q.GetPrice()), piconero(q.GetBalance()), currency(q.GetPlayMoney())
	return a.report(map[string]any{
		"work": work, "audits": audits, "fee": fee, "total": total, "least": least,
		"price": price, "fee_basis_points": q.GetFeeBasisPoints(), "balance": balance, "play_money": q.GetPlayMoney(),
	}, func(t *table) {
		t.row("work\t%s %s, at %s for 10^12 operations", work, unit, price)
		t.row("audits\tup to %s", audits)
		t.row("operator's fee\tup to %s, at %s%%", fee, new(percent(q.GetFeeBasisPoints())))
		t.row("total\tfrom %s to %s %s", least, total, unit)
		t.row("\nUnless the job sets a budget, the higher sum goes into escrow, and what is left comes back.")
		if !q.GetPlayMoney() && balance < total {
			t.row("Your balance is %s XMR, which is %s short of that; assay wallet shows where to deposit.", balance, total-balance)
		}
	})
}

func (a *app) topUpCommand() *cobra.Command {
	once := new(moneyRequest)
	topUp := func(ctx context.Context, cluster *client.Cluster, args []string) error {
		amount, err := xmr.Parse(args[1])
		if err != nil {
			return usererr.Wrap(err)
		}
		reply, err := callOnce(ctx, cluster, once, assayv1.NewJobServiceClient, assayv1.JobServiceClient.TopUpJob,
			&assayv1.TopUpJobRequest{Id: args[0], Amount: amount, RequestId: once.ID})
		if err != nil {
			return err
		}
		return a.reportJob(reply.GetJob())
	}
	return a.withRequestID(a.clientCommand("top-up ID AMOUNT", "Add XMR to a job's budget, so that it goes on", topUp), once)
}
