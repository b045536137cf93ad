package jobcmd

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/wire/client"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// jobCommand returns the command assay job, with its subcommands.
func (a *commands) jobCommand() *cobra.Command {
	group := a.WithAccount(app.Group("job", "Submit and follow jobs on a cluster",
		withSuspectsFlag(a.submitCommand()),
		withSuspectsFlag(a.extendCommand()),
		a.quoteCommand(),
		a.topUpCommand(),
		a.commandOnJob("status ID", "Show a job", a.status),
		a.waitCommand(),
		a.commandOnJob("history ID", "List a job's losses, validations and incidents", a.history),
		a.listCommand(),
		a.compareCommand(),
		a.commandOnJob("cancel ID", "End a job, and keep what it has finished", a.cancel),
		a.commandOnJob("rm ID", "Delete a job that has ended, with its model and transcript", a.remove),
		a.downloadCommand()))
	group.Long = group.Short + ".\n\nID is a job's id, its first four digits or more, or the job's name."
	return group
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
