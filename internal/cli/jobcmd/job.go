package jobcmd

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/internal/wire/jobinfo"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// jobCommand returns the command assay job, with its subcommands.
func (a *commands) jobCommand() *cobra.Command {
	return a.WithAccount(app.Group("job", "Submit and follow jobs on a cluster",
		withSuspectsFlag(a.submitCommand()),
		withSuspectsFlag(a.extendCommand()),
		a.quoteCommand(),
		a.topUpCommand(),
		a.ClientCommand("status ID", "Show a job", a.status),
		withSuspectsFlag(a.ClientCommand("wait ID", "Follow a job to its end, and exit 0 only if it succeeds", a.wait)),
		a.ClientCommand("history ID", "List a job's losses, validations and incidents", a.history),
		a.ClientCommand("list", "List jobs, the newest first", a.list),
		a.ClientCommand("cancel ID", "End a job, and keep what it has finished", a.cancel),
		a.ClientCommand("rm ID", "Delete a job that has ended, with its model and transcript", a.remove),
		a.downloadCommand()))
}

// remove runs assay job rm.
func (a *commands) remove(ctx context.Context, cluster *client.Cluster, args []string) error {
	request := &assayv1.RemoveJobRequest{Id: args[0], RequestId: rand.Text()}
	_, err := client.Call(ctx, cluster, assayv1.NewJobServiceClient, assayv1.JobServiceClient.RemoveJob, request)
	return a.Confirm(err, args[0], "is removed.")
}

// GetJob asks the cluster for the status of a job.
func GetJob(ctx context.Context, cluster *client.Cluster, id string) (*assayv1.Job, error) {
	reply, err := client.Call(ctx, cluster, assayv1.NewJobServiceClient, assayv1.JobServiceClient.GetJob,
		&assayv1.GetJobRequest{Id: id})
	return reply.GetJob(), err
}

// status runs assay job status.
func (a *commands) status(ctx context.Context, cluster *client.Cluster, args []string) error {
	job, err := GetJob(ctx, cluster, args[0])
	if err != nil {
		return err
	}
	return a.reportJob(job)
}

// wait runs assay job wait. It shows a job's progress until the job ends, and fails unless the job has succeeded.
func (a *commands) wait(ctx context.Context, cluster *client.Cluster, args []string) error {
	var (
		reason    string
		convicted int
	)
	job, err := cluster.Watch(ctx, args[0], func(j *assayv1.Job) {
		if a.Progress.Events {
			a.Progress.Emit(app.Event{Kind: "job", Job: NewJobJSON(proto.CloneOf(j))})
		}
		for ; convicted < len(j.GetConvicted()); convicted++ {
			a.Progress.Note("an audit convicted %s", j.GetConvicted()[convicted])
		}
		round, rounds := int(j.GetRound()), int(j.GetRounds())
		running := j.GetState() == assayv1.JobState_JOB_STATE_RUNNING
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
	if ctx.Err() != nil {
		return fmt.Errorf("stopped waiting; the job goes on, and assay job wait %s follows it", args[0])
	} else if err != nil {
		return err
	}
	return cmp.Or(errors.Join(a.reportJob(job), Failure(job)), suspicion(job))
}

// acceptSuspectsFlag names the flag that accepts a model with suspect tasks. Those are tasks that no audit checked, and
// whose worker was later convicted.
const acceptSuspectsFlag = "accept-suspect-tasks"

// errSuspect is wrapped in the error of a command that has done its work, but whose model a convicted peer may have
// spoilt.
var errSuspect = errors.New("assay replay tells whether any of those tasks is wrong, " +
	"and --" + acceptSuspectsFlag + " takes the model as it is")

// suspicion returns an error that wraps errSuspect if a job's model includes unchecked tasks of a convicted peer, and
// nil otherwise.
func suspicion(job *assayv1.Job) error {
	if job.GetSuspectTasks() == 0 {
		return nil
	}
	return fmt.Errorf("%d tasks in the model rest on the word of a convicted peer; %w",
		job.GetSuspectTasks(), errSuspect)
}

// withSuspectsFlag gives a command the flag --accept-suspect-tasks, under which errSuspect does not make the command
// fail.
func withSuspectsFlag(cmd *cobra.Command) *cobra.Command {
	accept := cmd.Flags().Bool(acceptSuspectsFlag, false,
		"exit 0 even if the model rests on unchecked work of a convicted peer")
	run := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		err := run(cmd, args)
		if *accept && errors.Is(err, errSuspect) {
			return nil
		}
		return err
	}
	return cmd
}

// cancel runs assay job cancel.
func (a *commands) cancel(ctx context.Context, cluster *client.Cluster, args []string) error {
	reply, err := client.Call(ctx, cluster, assayv1.NewJobServiceClient, assayv1.JobServiceClient.CancelJob,
		&assayv1.CancelJobRequest{Id: args[0], RequestId: rand.Text()})
	if err != nil {
		return err
	}
	return a.reportJob(reply.GetJob())
}

// list runs assay job list.
func (a *commands) list(ctx context.Context, cluster *client.Cluster, _ []string) error {
	all, err := app.AllPages(func(token string) ([]*assayv1.Job, string, error) {
		page, err := client.Call(ctx, cluster, assayv1.NewJobServiceClient, assayv1.JobServiceClient.ListJobs,
			&assayv1.ListJobsRequest{PageToken: token})
		return page.GetJobs(), page.GetNextPageToken(), err
	})
	if err != nil {
		return err
	}
	jobs := app.Mapped(all, NewJobJSON)
	return a.Report(map[string]any{"jobs": jobs}, func(t *app.Table) {
		t.Row("ID\tOWNER\tNAME\tSTATE\tROUND\tSUBMITTED")
		for _, j := range jobs {
			t.Row("%s\t%s\t%s\t%s\t%d/%d\t%s", j.ID, j.Owner, j.Name, j.State, j.Round, j.Rounds, j.SubmitTime)
		}
	})
}
