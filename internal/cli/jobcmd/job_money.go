package jobcmd

import (
	"context"
	"fmt"
	"maps"
	"math"
	"math/bits"
	"slices"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/job/jobinput"
	"github.com/assay/assay/internal/money/xmr"
	"github.com/assay/assay/internal/sys/usererr"
	"github.com/assay/assay/internal/wire/client"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// fetchQuote asks the cluster what a job would cost. It uploads only the files that the price depends on: the model
// without the chunks of a base, and the dataset's manifest.
func fetchQuote(
	ctx context.Context, conn grpc.ClientConnInterface, spec *assayv1.JobSpec, files *jobinput.Files,
) (*assayv1.QuoteJobResponse, error) {
	needed := slices.Collect(maps.Keys(files.Model))
	if files.Data != nil {
		needed = append(needed, files.Data.Hash())
	}
	if err := client.PutBlobs(ctx, conn, needed, files.Fetch); err != nil {
		return nil, err
	}
	return assayv1.NewJobServiceClient(conn).QuoteJob(ctx, &assayv1.QuoteJobRequest{Spec: spec})
}

// quote runs assay job quote.
func (a *commands) quote(ctx context.Context, cluster *client.Cluster, args []string) error {
	var q *assayv1.QuoteJobResponse
	send := func(conn grpc.ClientConnInterface, spec *assayv1.JobSpec, files *jobinput.Files) (err error) {
		q, err = fetchQuote(ctx, conn, spec, files)
		return err
	}
	if err := a.withJob(ctx, cluster, args[0], true, send); err != nil {
		return err
	}
	work, audits, fee := app.Piconero(q.GetWork()), app.Piconero(q.GetAudits()), app.Piconero(q.GetFee())
	total, least := app.Piconero(q.GetTotal()), app.Piconero(q.GetLeast())
	price, balance, unit := app.Piconero(q.GetPrice()), app.Piconero(q.GetBalance()), app.Currency(q.GetPlayMoney())
	result := map[string]any{
		"work": work, "audits": audits, "fee": fee, "total": total, "least": least,
		"price": price, "fee_basis_points": q.GetFeeBasisPoints(), "balance": balance, "play_money": q.GetPlayMoney(),
		"seconds": q.GetSeconds(), "seconds_measured": q.GetSecondsMeasured(), "workers": q.GetWorkers(),
		"same_job_id": q.GetSameJobId(),
	}
	if q.GetTokens() > 0 {
		result["tokens"] = q.GetTokens()
	}
	if q.GetRefusal() != "" {
		result["refusal"] = q.GetRefusal()
		a.Warn([]string{"the cluster would refuse this job: " + q.GetRefusal()})
	}
	return a.Report(result, func(t *app.Table) {
		t.Row("work\t%s %s, at %s for 10^12 operations", work, unit, price)
		t.Row("audits\tup to %s", audits)
		t.Row("operator's fee\tup to %s, at %s%%", fee, new(app.Percent(q.GetFeeBasisPoints())))
		t.Row("total\tfrom %s to %s %s", least, total, unit)
		if q.GetTokens() > 0 {
			perMillion := func(sum app.Piconero) app.Piconero {
				high, low := bits.Mul64(uint64(sum), 1e6)
				if high >= q.GetTokens() { // The quotient would not fit.
					return math.MaxUint64
				}
				price, _ := bits.Div64(high, low, q.GetTokens())
				return app.Piconero(price)
			}
			t.Row("tokens\t%d, at %s to %s for a million", q.GetTokens(), perMillion(least), perMillion(total))
		}
		t.Row("time\t%s", estimateText(q))
		t.Row("\nUnless the job sets a budget, the higher sum goes into escrow, and what is left comes back.")
		if !q.GetPlayMoney() && balance < total {
			t.Row("Your balance is %s XMR, which is %s short of that; assay wallet shows where to deposit.",
				balance, total-balance)
		}
		if id := q.GetSameJobId(); id != "" {
			t.Row("%s", sameJobText(id))
		}
	})
}

// estimateText says how long a quoted job would take, and what that estimate rests on.
func estimateText(q *assayv1.QuoteJobResponse) string {
	workers, basis := fmt.Sprintf("on %d workers", q.GetWorkers()), "by the speed of a recent job"
	switch q.GetWorkers() {
	case 0:
		workers = "once every slot has a worker, of which none is connected"
	case 1:
		workers = "on 1 worker"
	}
	if !q.GetSecondsMeasured() {
		basis = "a guess, since the cluster has timed no job yet"
	}
	return fmt.Sprintf("about %s %s (%s)", app.RoughTime(q.GetSeconds()), workers, basis)
}

// sameJobText tells the user that an earlier job has the model that a new job would give.
func sameJobText(id string) string {
	return fmt.Sprintf("This account has already finished the very same job, as %s, and the model will be the same; "+
		"assay job download %[1]s saves it.", id)
}

// topUpCommand returns the command assay job top-up.
func (a *commands) topUpCommand() *cobra.Command {
	once := new(app.MoneyRequest)
	topUp := func(ctx context.Context, cluster *client.Cluster, args []string) error {
		amount, err := xmr.Parse(args[1])
		if err != nil {
			return usererr.Wrap(err)
		}
		reply, err := app.CallOnce(ctx, cluster, once, assayv1.NewJobServiceClient, assayv1.JobServiceClient.TopUpJob,
			&assayv1.TopUpJobRequest{Id: args[0], Amount: amount, RequestId: once.ID})
		if err != nil {
			return err
		}
		return a.reportJob(reply.GetJob())
	}
	cmd := a.commandOnJob("top-up ID AMOUNT", "Add XMR to a job's budget, so that it goes on", topUp)
	return a.WithRequestID(cmd, once)
}

// quoteCommand returns the command assay job quote.
func (a *commands) quoteCommand() *cobra.Command {
	return a.withOverrides(a.ClientCommand("quote JOB.yaml", "Say what a job would cost, and its time", a.quote))
}
