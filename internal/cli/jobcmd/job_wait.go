package jobcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/internal/wire/jobinfo"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// waitCommand returns the command assay job wait.
func (a *commands) waitCommand() *cobra.Command {
	var (
		tags          []string
		allowFailures bool
	)
	run := func(ctx context.Context, cluster *client.Cluster, args []string) error {
		if len(args) == 1 && len(tags) == 0 {
			id, err := findJob(ctx, cluster, args[0])
			if err != nil {
				return err
			}
			return a.wait(ctx, cluster, []string{id})
		}
		jobs, err := chosenJobs(ctx, cluster, args, tags)
		if err != nil {
			return err
		}
		return a.waitForAll(ctx, cluster, jobs, allowFailures)
	}
	cmd := a.ClientCommand("wait [ID...]", "Follow jobs to their ends, and exit 0 only if all succeed", run)
	cmd.Flags().BoolVar(&allowFailures, "allow-failures", false, "exit 0 if any of the jobs succeeds")
	return withSuspectsFlag(onSeveralJobs(cmd, &tags))
}

// wait shows the progress of the job whose id is in args until the job ends, and fails unless the job has succeeded.
func (a *commands) wait(ctx context.Context, cluster *client.Cluster, args []string) error {
	job, err := a.watch(ctx, cluster, args[0])
	if ctx.Err() != nil {
		return fmt.Errorf("stopped waiting; the job goes on, and assay job wait %s follows it", args[0])
	} else if err != nil {
		return err
	}
	return cmp.Or(errors.Join(a.reportJob(job), Failure(job)), suspicion(job))
}

// waitForAll follows each job to its end in turn, and then prints them all. A job that fails does not end the wait.
func (a *commands) waitForAll(ctx context.Context, cluster *client.Cluster, jobs []*assayv1.Job, allowFailures bool,
) (err error) {
	var (
		failed  []string
		suspect error
	)
	for i, job := range jobs {
		if !jobinfo.Ended(job) {
			job, err = a.watch(ctx, cluster, job.GetId())
		}
		if ctx.Err() != nil {
			return errors.New("stopped waiting; the jobs go on, and the same command follows them again")
		} else if err != nil {
			return err
		}
		jobs[i] = job
		a.Progress.Note("job %d of %d, %s: %s", i+1, len(jobs), jobTitle(job), stateText(job))
		if Failure(job) != nil {
			failed = append(failed, job.GetId())
		} else if err := suspicion(job); err != nil {
			suspect = fmt.Errorf("job %s: %w", job.GetId(), err)
		}
	}
	err = a.Report(map[string]any{"jobs": app.Mapped(jobs, NewJobJSON)}, func(t *app.Table) {
		t.Row("ID\tNAME\tSTATE\t%s", resultHeadings)
		for _, j := range jobs {
			t.Row("%s\t%s\t%s\t%s", j.GetId(), j.GetSpec().GetName(), StateName(j), resultCells(j))
		}
	})
	if len(failed) == len(jobs) || len(failed) > 0 && !allowFailures {
		return errors.Join(err,
			fmt.Errorf("%d of the %d jobs did not succeed: %s", len(failed), len(jobs), strings.Join(failed, ", ")))
	}
	return cmp.Or(err, suspect)
}

// watch shows a job's progress until the job ends, and returns the job as it has ended.
func (a *commands) watch(ctx context.Context, cluster *client.Cluster, id string) (*assayv1.Job, error) {
	var (
		reason    string
		convicted int
	)
	return cluster.Watch(ctx, id, func(j *assayv1.Job) {
		if a.Progress.Events {
			a.Progress.Emit(app.Event{Kind: "job", Job: NewJobJSON(proto.CloneOf(j))})
		}
		for ; convicted < len(j.GetConvicted()); convicted++ {
			a.Progress.Note("an audit convicted %s", j.GetConvicted()[convicted])
		}
		round, rounds := int(j.GetRound()), int(j.GetRounds())
		running := j.GetState() == assayv1.JobState_JOB_STATE_RUNNING
		a.Progress.SetTimeLeft(j.GetSecondsLeft())
		switch {
		case running && j.GetTokens() > 0:
			a.Progress.ShowTokens(round, rounds, j.GetTrainLoss(), j.GetTokens(), j.GetTokensPerSecond())
		case running:
			a.Progress.Show(round, rounds, j.GetTrainLoss())
		case !jobinfo.Ended(j) && j.GetReason() != reason:
			reason = j.GetReason()
			a.Progress.Note("%s", reason)
		}
	})
}
