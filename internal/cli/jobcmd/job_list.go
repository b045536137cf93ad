package jobcmd

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/job/quality"
	"github.com/assay/assay/internal/job/ranking"
	"github.com/assay/assay/internal/sys/usererr"
	"github.com/assay/assay/internal/wire/client"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A listing holds the flags of assay job list.
type listing struct {
	*commands
	tags, states, where []string
	name, sort, best    string
	limit               uint32
}

// listCommand returns the command assay job list.
func (a *commands) listCommand() *cobra.Command {
	l := &listing{commands: a}
	cmd := a.ClientCommand("list", "List jobs with their results and costs, the newest first", l.run)
	cmd.Long = cmd.Short + `.

A figure is validation_loss, validation_accuracy, test_loss, test_accuracy, train_loss, or spent, which is in XMR.
Jobs that have succeeded rank before all others, and jobs that lack the figure or have failed rank last.`
	addTagFlag(cmd, &l.tags)
	f := cmd.Flags()
	f.StringSliceVar(&l.states, "state", nil, "take the jobs in one of these `states`, such as running,succeeded")
	f.StringVar(&l.name, "name", "", "take the jobs that have this `name`")
	f.StringArrayVar(&l.where, "where", nil,
		"take the jobs that meet a `condition` on a figure, such as 'test_accuracy>0.9'; may be repeated")
	f.StringVar(&l.sort, "sort", "", "rank the jobs by this `figure`, the best first")
	f.StringVar(&l.best, "best", "", "print only the id of the job that has succeeded with the best such `figure`")
	f.Uint32Var(&l.limit, "limit", 0, "list at most this `number` of jobs")
	cmd.MarkFlagsMutuallyExclusive("best", "sort")
	cmd.MarkFlagsMutuallyExclusive("best", "limit")
	return cmd
}

// request returns the request that the flags ask for.
func (l *listing) request() (*assayv1.ListJobsRequest, error) {
	for flag, value := range map[string]string{"name": l.name, "sort": l.sort, "best": l.best} {
		if value == "" && slices.Contains(l.Typed, flag) {
			return nil, usererr.Errorf("--%s is empty", flag)
		}
	}
	r := &assayv1.ListJobsRequest{Tags: l.tags, Name: l.name, Where: l.where}
	for _, name := range l.states {
		state := assayv1.JobState_value["JOB_STATE_"+strings.ToUpper(strings.TrimSpace(name))]
		if state == 0 {
			return nil, usererr.Errorf(
				"--state is %q, and must be waiting, running, paused, succeeded, failed or cancelled", name)
		}
		r.States = append(r.States, assayv1.JobState(state))
	}
	if name := cmp.Or(l.best, l.sort); name != "" {
		figure, err := ranking.ParseFigure(name)
		if err != nil {
			return nil, usererr.Wrap(err)
		}
		r.Sort = string(figure)
	}
	return r, nil
}

// run runs assay job list.
func (l *listing) run(ctx context.Context, cluster *client.Cluster, _ []string) error {
	request, err := l.request()
	if err != nil {
		return err
	}
	if l.best != "" {
		l.limit = 1
	}
	jobs, err := listJobs(ctx, cluster, request, l.limit)
	if err != nil {
		return err
	}
	figure := ranking.Figure(request.GetSort())
	hasBest := len(jobs) > 0 && figure.RankOf(jobs[0]).CanBeBest()
	switch {
	case l.best != "" && !hasBest:
		return noBest(figure)
	case l.sort != "" && !hasBest:
		l.Progress.Note("%v", noBest(figure))
	}
	return l.Report(map[string]any{"jobs": app.Mapped(jobs, NewJobJSON)}, func(t *app.Table) {
		if l.best != "" {
			t.Row("%s", jobs[0].GetId())
			return
		}
		t.Row("ID\tOWNER\tNAME\tSTATE\tROUND\tSUBMITTED\t%s\tTAGS", resultHeadings)
		for _, j := range jobs {
			t.Row("%s\t%s\t%s\t%s\t%d/%d\t%s\t%s\t%s", j.GetId(), j.GetOwner(), j.GetSpec().GetName(), StateName(j),
				j.GetRound(), j.GetRounds(), app.TimeText(j.GetSubmitTime()), resultCells(j),
				strings.Join(j.GetSpec().GetTags(), ","))
		}
	})
}

// noBest returns the error for a list in which no job can rank best.
func noBest(figure ranking.Figure) error {
	advice := ""
	if figure == ranking.ValidationLoss || figure == ranking.ValidationAccuracy {
		advice = "; a job has that only if its data has validation rows, which dataset.validation holds out"
	}
	return fmt.Errorf("none of these jobs has succeeded with a %s%s", figure, advice)
}

// resultHeadings names the cells of resultCells.
const resultHeadings = "VALIDATION\tTEST\tSPENT"

// resultCells returns a job's scores and its cost in XMR, as cells of a table.
func resultCells(j *assayv1.Job) string {
	cell := func(s quality.Score) string {
		switch {
		case s.Loss == nil:
			return "-"
		case s.Accuracy == nil:
			return fmt.Sprintf("%.4g", *s.Loss)
		}
		return fmt.Sprintf("%.4g (%.2f%%)", *s.Loss, 100**s.Accuracy)
	}
	scores := quality.ScoresOf(j)
	return fmt.Sprintf("%s\t%s\t%s", cell(scores.Validation), cell(scores.Test), app.Piconero(j.GetSpent()))
}
