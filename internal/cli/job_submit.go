package cli

import (
	"context"
	"crypto/rand"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/internal/client"
	"github.com/assay/assay/internal/jobspec"
	"github.com/assay/assay/internal/usage"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

func (a *app) submitCommand() *cobra.Command {
	var wait bool
	submit := a.clientCommand("submit JOB.yaml", "Submit a job, and upload its data", func(ctx context.Context, cluster *client.Cluster, args []string) error {
		job, err := a.submit(ctx, cluster, args[0])
		if err != nil {
			return err
		} else if !wait {
			return a.reportJob(job)
		}
		a.progress.note("submitted job %s", job.GetId())
		return a.wait(ctx, cluster, []string{job.GetId()})
	})
	submit.Flags().BoolVar(&wait, "wait", false, "follow the job to its end, and exit 0 only if it succeeds")
	return submit
}

func (a *app) quoteCommand() *cobra.Command {
	return a.clientCommand("quote JOB.yaml", "Say what a job would cost", a.quote)
}

func (a *app) submit(ctx context.Context, cluster *client.Cluster, path string) (job *assayv1.Job, err error) {
	requestID := rand.Text()
	err = a.withJob(ctx, cluster, path, func(conn grpc.ClientConnInterface, spec *assayv1.JobSpec, files *jobFiles) error {
		if err := client.PutBlobs(ctx, conn, files.hashes(), files.fetch); err != nil {
			return err
		}
		reply, err := assayv1.NewJobServiceClient(conn).SubmitJob(ctx, &assayv1.SubmitJobRequest{Spec: spec, RequestId: requestID})
		job = reply.GetJob()
		return err
	})
	a.warn(job.GetWarnings())
	return job, err
}

// withJob reads a job file and what it names, and has call take that to the cluster. A refusal is
// given the place in the file.
func (a *app) withJob(ctx context.Context, cluster *client.Cluster, path string, call func(grpc.ClientConnInterface, *assayv1.JobSpec, *jobFiles) error) error {
	file, files, err := a.readJob(ctx, path)
	if err != nil {
		return err
	}
	defer files.remove()
	spec := file.Spec
	if files.data != nil {
		if spec, err = jobspec.Pin(file.Spec, files.data.Manifest); err != nil {
			return usage.Wrap(file.Locate(err))
		}
		// What can be refused here costs no upload. The rest needs files that only the cluster has.
		if len(files.model) == len(jobspec.ModelFiles(file.Spec)) && file.Spec.GetModel().GetInit().GetJob() == "" {
			if _, _, err = jobspec.Resolve(file.Spec, files.data.Manifest, files.fetch); err != nil {
				return usage.Wrap(file.Locate(err))
			}
		}
	}
	err = cluster.Do(ctx, func(conn grpc.ClientConnInterface) error { return call(conn, spec, files) })
	if s := status.Convert(err); s.Code() == codes.InvalidArgument {
		field, problem, _ := strings.Cut(s.Message(), ": ")
		return usage.Wrap(file.Locate(&jobspec.Error{Field: field, Problem: problem}))
	}
	return err
}
