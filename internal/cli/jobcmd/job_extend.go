package jobcmd

import (
	"context"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/wire/client"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// extendCommand returns the command assay job extend.
func (a *commands) extendCommand() *cobra.Command {
	var (
		s      = &submission{commands: a}
		e      = new(assayv1.Extension)
		budget string
		cmd    *cobra.Command
	)
	run := func(ctx context.Context, cluster *client.Cluster, args []string) (err error) {
		e.Id = args[0]
		if budget != "" {
			e.Budget = &budget
		}
		e.AcceptSuspectTasks, err = cmd.Flags().GetBool(acceptSuspectsFlag)
		if err != nil {
			return err
		}
		job, err := s.extend(ctx, cluster, e)
		if err != nil {
			return err
		}
		return s.follow(ctx, cluster, job)
	}
	cmd = a.commandOnJob("extend ID", "Go on from a job's end, as a new job that pays only for the new rounds", run)
	cmd.Flags().Uint32Var(&e.Rounds, "rounds", 0, "the `number` of rounds in all, with those that the job has done")
	cmd.Flags().StringVar(&budget, "budget", "", "the `XMR` to put into escrow (default the most that it can cost)")
	return s.withFlags(app.Required(cmd, "rounds"))
}

// extend gets the user's consent to an extension's cost, and submits the extension.
func (s *submission) extend(ctx context.Context, cluster *client.Cluster, e *assayv1.Extension,
) (job *assayv1.Job, err error) {
	agreed := false
	err = cluster.Do(ctx, func(conn grpc.ClientConnInterface) (err error) {
		quote := func() (*assayv1.QuoteJobResponse, error) {
			return assayv1.NewJobServiceClient(conn).QuoteJob(ctx, &assayv1.QuoteJobRequest{Extension: e})
		}
		if !agreed {
			if err := s.agreeToCost(ctx, e.GetBudget(), quote); err != nil {
				return err
			}
			agreed = true
		}
		job, err = s.send(ctx, conn, &assayv1.SubmitJobRequest{Extension: e})
		return err
	})
	return job, err
}
