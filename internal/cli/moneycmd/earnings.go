package moneycmd

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/internal/wire/protocol"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// earningJSON is what a peer earned on one job in one day, or a sum of several such rows, as --json prints it.
type earningJSON struct {
	Day     string `json:"day"`
	JobID   string `json:"job_id"`
	JobName string `json:"job_name"`
	Tasks   uint64 `json:"tasks"`
	// Pay is first Pending, then Vested, and then Paid. Paid includes the network's fee for the payout.
	Pending app.Piconero `json:"pending"`
	Vested  app.Piconero `json:"vested"`
	Paid    app.Piconero `json:"paid"`
	// Compensation for rewinds, and money that an unstaking or a pardon has Returned, are included in Vested and Paid.
	Compensation app.Piconero `json:"compensation"`
	Returned     app.Piconero `json:"returned"`
	// Rewound is the pay that rewinds have taken, and Forfeited is the pay that the peer's own convictions have taken.
	Rewound   app.Piconero `json:"rewound"`
	Forfeited app.Piconero `json:"forfeited"`
	// Late, Unusable, Abandoned and Convicted count the tasks that were not paid, by the reason.
	Late      uint64 `json:"late_tasks"`
	Unusable  uint64 `json:"unusable_tasks"`
	Abandoned uint64 `json:"abandoned_tasks"`
	Convicted uint64 `json:"convicted_tasks"`
}

// add adds the amounts and the counts of another row to e.
func (e *earningJSON) add(o earningJSON) {
	e.Tasks += o.Tasks
	e.Pending += o.Pending
	e.Vested += o.Vested
	e.Paid += o.Paid
	e.Compensation += o.Compensation
	e.Returned += o.Returned
	e.Rewound += o.Rewound
	e.Forfeited += o.Forfeited
	e.Late += o.Late
	e.Unusable += o.Unusable
	e.Abandoned += o.Abandoned
	e.Convicted += o.Convicted
}

// newEarningsJSON converts a peer's earnings, which are listed newest first, for printing. The balances say how much of
// each job's money has not been paid out, and that is the money of the job's newest days.
func newEarningsJSON(list []*assayv1.Earning, balances *assayv1.GetEarningsResponse) []earningJSON {
	rows, used := make([]earningJSON, len(list)), map[string]uint64{}
	for i, e := range list {
		own, unpaid, job := e.GetVested()+e.GetCompensation()+e.GetReturned(), e.GetUnpaid(), e.GetJobId()
		vested := own
		if balances.GetPaid()+balances.GetFees() > 0 {
			vested = min(own, balances.GetVestedByJob()[job]-used[job])
		}
		used[job] += vested
		rows[i] = earningJSON{
			Day:          e.GetDay(),
			JobID:        e.GetJobId(),
			JobName:      e.GetJobName(),
			Tasks:        e.GetTasks(),
			Pending:      app.Piconero(e.GetPending()),
			Vested:       app.Piconero(vested),
			Paid:         app.Piconero(own - vested),
			Compensation: app.Piconero(e.GetCompensation()),
			Returned:     app.Piconero(e.GetReturned()),
			Rewound:      app.Piconero(e.GetRewound()),
			Forfeited:    app.Piconero(e.GetForfeited()),
			Late:         unpaid.GetLate(),
			Unusable:     unpaid.GetUnusable(),
			Abandoned:    unpaid.GetAbandoned(),
			Convicted:    unpaid.GetConvicted(),
		}
	}
	return rows
}

// sumBy groups rows and returns the sum of each group, in the order of first appearance. label returns the key of a
// row's group, as a row in which only the day or the job is set.
func sumBy(rows []earningJSON, label func(earningJSON) earningJSON) []earningJSON {
	sums, places := []earningJSON{}, map[earningJSON]int{}
	for _, row := range rows {
		key := label(row)
		if _, known := places[key]; !known {
			places[key], sums = len(sums), append(sums, key)
		}
		sums[places[key]].add(row)
	}
	return sums
}

// earningsCommand returns the command assay earnings, with its subcommand payouts.
func (a *commands) earningsCommand() *cobra.Command {
	cmd := a.payeeCommand("earnings", "Show what a worker or verifier has earned, by its key", a.showEarnings)
	payouts := func(ctx context.Context, cluster *client.Cluster, _ []string) error {
		return a.reportPayouts(func(token string) (payoutPage, error) { return getEarnings(ctx, cluster, token) })
	}
	cmd.AddCommand(a.withCSV(a.payeeCommand("payouts", "List what has been sent to it, with the proofs", payouts)))
	return a.WithCoordinators(a.withCSV(cmd))
}

// getEarnings asks the cluster for the calling peer's balances, and for one page of its payouts.
func getEarnings(ctx context.Context, cluster *client.Cluster, page string) (*assayv1.GetEarningsResponse, error) {
	return client.Call(ctx, cluster, assayv1.NewEarningsServiceClient, assayv1.EarningsServiceClient.GetEarnings,
		&assayv1.GetEarningsRequest{PageToken: page})
}

// showEarnings runs assay earnings.
func (a *commands) showEarnings(ctx context.Context, cluster *client.Cluster, _ []string) error {
	list, err := app.AllPages(func(token string) ([]*assayv1.Earning, string, error) {
		page, err := client.Call(ctx, cluster, assayv1.NewEarningsServiceClient,
			assayv1.EarningsServiceClient.ListEarnings, &assayv1.ListEarningsRequest{PageToken: token})
		return page.GetEarnings(), page.GetNextPageToken(), err
	})
	if err != nil {
		return err
	}
	// The balances are read last, so that money which vests in between is not taken for paid.
	e, err := client.Call(ctx, cluster, assayv1.NewEarningsServiceClient, assayv1.EarningsServiceClient.GetEarnings,
		&assayv1.GetEarningsRequest{ByJob: true})
	if err != nil {
		return err
	}
	money, rows := NewTreasuryJSON(e.GetTreasury()), newEarningsJSON(list, e)
	byJob := sumBy(rows, func(r earningJSON) earningJSON { return earningJSON{JobID: r.JobID, JobName: r.JobName} })
	byDay := sumBy(rows, func(r earningJSON) earningJSON { return earningJSON{Day: r.Day} })
	s := sheet{columns: "day,job_id,job_name,tasks,currency,pending,vested,paid,compensation,returned,rewound," +
		"forfeited,late_tasks,unusable_tasks,abandoned_tasks,convicted_tasks"}
	for _, r := range rows {
		s.add(r.Day, r.JobID, r.JobName, r.Tasks, app.Currency(money.PlayMoney), r.Pending, r.Vested, r.Paid,
			r.Compensation, r.Returned, r.Rewound, r.Forfeited, r.Late, r.Unusable, r.Abandoned, r.Convicted)
	}
	return a.reportSheet(map[string]any{
		"id": e.GetPeerId(), "play_money": money.PlayMoney, "treasury": money, "payout_address": e.GetPayoutAddress(),
		"why_unpaid": e.GetWhyUnpaid(), "referee": e.GetReferee(), "probation_tasks": e.GetProbationTasks(),
		"pending": app.Piconero(e.GetPending()), "vested": app.Piconero(e.GetVested()),
		"earned": app.Piconero(e.GetEarned()), "returned": app.Piconero(e.GetReturned()),
		"paid": app.Piconero(e.GetPaid()), "fees": app.Piconero(e.GetFees()),
		"forfeited": app.Piconero(e.GetForfeited()), "stake": app.Piconero(e.GetStake()),
		"unbonding": app.Piconero(e.GetUnbonding()), "unbond_time": app.TimeText(e.GetUnbondTime()),
		"by_job": byJob, "by_day": byDay, "latest_payouts": app.Mapped(e.GetPayouts(), newPayoutJSON),
	}, s, func(t *app.Table) {
		describeBalances(t, e)
		describeEarnings(t, "JOB", byJob, func(r earningJSON) string {
			return cmp.Or(strings.TrimSpace(r.JobID+" "+r.JobName), "given back")
		})
		describeEarnings(t, "DAY", byDay, func(r earningJSON) string { return r.Day })
		for _, total := range sumBy(rows, func(earningJSON) earningJSON { return earningJSON{} }) {
			describeUnpaid(t, total, app.Currency(money.PlayMoney))
		}
	})
}

// describeBalances writes a peer's total earnings, its payout address and its stake.
func describeBalances(t *app.Table, e *assayv1.GetEarningsResponse) {
	money := NewTreasuryJSON(e.GetTreasury())
	unit := app.Currency(money.PlayMoney)
	t.Row("key\t%s", e.GetPeerId())
	if e.GetProbationTasks() > 0 {
		t.Row("probation\t%s", protocol.ProbationText(e.GetProbationTasks()))
	}
	t.Row("pending\t%s %s, which vests behind its job's heal window", app.Piconero(e.GetPending()), unit)
	t.Row("earned\t%s %s in all, with any compensation", app.Piconero(e.GetEarned()), unit)
	if e.GetReturned() > 0 {
		t.Row("returned\t%s %s of your own stake or bond", app.Piconero(e.GetReturned()), unit)
	}
	vested := fmt.Sprintf("%s %s; %s", app.Piconero(e.GetVested()), unit, e.GetWhyUnpaid())
	t.Row("vested\t%s", strings.TrimSuffix(vested, "; "))
	if e.GetForfeited() > 0 {
		t.Row("forfeited\t%s %s", app.Piconero(e.GetForfeited()), unit)
	}
	if !money.PlayMoney {
		t.Row("paid\t%s XMR, after %s in fees; assay earnings payouts has the proofs",
			app.Piconero(e.GetPaid()), app.Piconero(e.GetFees()))
		t.Row("payout address\t%s", cmp.Or(e.GetPayoutAddress(), "none"))
		t.Row("stake\t%s", stakeText(e))
	}
	t.Row("money\t%s", money)
}

// describeEarnings writes a table of earnings. Its first column has the given heading, and the label of each row.
func describeEarnings(t *app.Table, heading string, rows []earningJSON, label func(earningJSON) string) {
	if len(rows) > 0 {
		t.Row("\n%s\tTASKS\tPENDING\tVESTED\tPAID, WITH FEES\tUNPAID TASKS", heading)
	}
	for _, r := range rows {
		t.Row("%s\t%d\t%s\t%s\t%s\t%d",
			label(r), r.Tasks, r.Pending, r.Vested, r.Paid, r.Late+r.Unusable+r.Abandoned+r.Convicted)
	}
}

// describeUnpaid writes how many of a peer's tasks were not paid, and why.
func describeUnpaid(t *app.Table, e earningJSON, unit string) {
	heading := "\nTasks that were not paid:\n"
	for _, cause := range []struct {
		tasks uint64
		why   string
	}{
		{e.Late, "came after another worker's result. A less busy machine, or a faster link, would help"},
		{e.Unusable, "did not arrive whole"},
		{e.Abandoned, fmt.Sprintf("were in rounds that a rewind or the job's end dropped. "+
			"Rewinds took %s %s, of which %s was made up", e.Rewound, unit, e.Compensation)},
		{e.Convicted, fmt.Sprintf("had not vested when an audit convicted this key, which forfeited %s %s for them",
			e.Forfeited, unit)},
	} {
		if cause.tasks > 0 {
			t.Row("%s  %d %s.", heading, cause.tasks, cause.why)
			heading = ""
		}
	}
}
