package jobcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/job/jobinput"
	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/money/xmr"
	"github.com/assay/assay/internal/sys/usererr"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/internal/wire/jobinfo"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// answerPatience is how long an interrupted submission still waits for the cluster's answer, to name the job.
const answerPatience = 10 * time.Second

// A submission is one run of assay job submit.
type submission struct {
	*commands
	request   app.MoneyRequest
	wait, yes bool
}

func (a *commands) submitCommand() *cobra.Command {
	s := &submission{commands: a}
	submit := a.ClientCommand("submit JOB.yaml", "Submit a job, and upload its data", s.run)
	submit.Flags().BoolVar(&s.wait, "wait", false, "follow the job to its end, and exit 0 only if it succeeds")
	submit.Flags().BoolVar(&s.yes, "yes", false, "put real money into escrow without asking")
	return a.WithRequestID(submit, &s.request)
}

func (a *commands) quoteCommand() *cobra.Command {
	return a.ClientCommand("quote JOB.yaml", "Say what a job would cost", a.quote)
}

func (s *submission) run(ctx context.Context, cluster *client.Cluster, args []string) error {
	job, err := s.submit(ctx, cluster, args[0])
	if err != nil {
		return err
	}
	s.Warn(job.GetWarnings())
	if !s.wait && ctx.Err() == nil {
		return s.reportJob(job)
	}
	s.Progress.Note("submitted job %s", job.GetId())
	err = s.commands.wait(ctx, cluster, []string{job.GetId()})
	if err == nil || s.Reported {
		return err
	}
	// The job outlives this command, and may hold money, so the error must name it.
	cause := status.Convert(err).Message()
	if ctx.Err() != nil {
		cause = "interrupted"
	}
	message := fmt.Sprintf("%s; job %s was submitted, and goes on unless you run assay job cancel %[2]s", cause, job.GetId())
	return errors.Join(errors.New(message), s.Report(map[string]string{"error": message, "id": job.GetId()}, func(*app.Table) {}))
}

func (s *submission) submit(ctx context.Context, cluster *client.Cluster, path string) (job *assayv1.Job, err error) {
	agreed := false
	err = s.withJob(ctx, cluster, path, func(conn grpc.ClientConnInterface, spec *assayv1.JobSpec, files *jobinput.Files) error {
		if !agreed {
			if err := s.agreeToCost(ctx, conn, spec, files); err != nil {
				return err
			}
			agreed = true
		}
		if err := client.PutBlobs(ctx, conn, files.Hashes(), files.Fetch); err != nil || ctx.Err() != nil {
			return cmp.Or(err, ctx.Err())
		}
		answered, giveUp := context.WithCancel(context.WithoutCancel(ctx))
		defer giveUp()
		defer context.AfterFunc(ctx, func() { time.AfterFunc(answerPatience, giveUp) })()
		reply, err := assayv1.NewJobServiceClient(conn).SubmitJob(answered, &assayv1.SubmitJobRequest{Spec: spec, RequestId: s.request.ID})
		job = reply.GetJob()
		return s.request.Attempted(err)
	})
	return job, err
}

// agreeToCost names the cluster and the sum if the job takes real money. On a terminal it asks before going on.
func (s *submission) agreeToCost(ctx context.Context, conn grpc.ClientConnInterface, spec *assayv1.JobSpec, files *jobinput.Files) error {
	quote, err := fetchQuote(ctx, conn, spec, files)
	if status.Code(err) == codes.InvalidArgument && slices.Contains(s.Typed, "request-id") {
		return nil // a retry gets its first answer, though the job would be refused by now
	}
	if err != nil || quote.GetPlayMoney() || quote.GetPrice() == 0 {
		return err
	}
	sum := cmp.Or(spec.GetBudget(), xmr.Format(quote.GetTotal()))
	s.Progress.Note("This job puts %s XMR of real money into escrow, on the cluster at %s.", sum, s.Target.Describe())
	if s.yes || !term.IsTerminal(int(os.Stdin.Fd())) {
		return nil
	}
	_, _ = fmt.Fprint(s.Stderr, "Go on? [y/N] ")
	answer, err := app.AwaitLine(ctx, app.ReadLine)
	if err != nil || !strings.EqualFold(answer, "y") && !strings.EqualFold(answer, "yes") {
		return cmp.Or(err, errors.New("no job was submitted"))
	}
	// The question may have stood for a long time.
	again, err := fetchQuote(ctx, conn, spec, files)
	if err == nil && again.GetTotal() > quote.GetTotal() {
		return errors.New("the price has risen meanwhile, so no job was submitted; run the command again")
	}
	return err
}

// withJob reads a job file and what it names, and has call take that to the cluster. A refusal is
// given the place in the file.
func (a *commands) withJob(ctx context.Context, cluster *client.Cluster, path string, call func(grpc.ClientConnInterface, *assayv1.JobSpec, *jobinput.Files) error) error {
	file, files, err := a.readJob(ctx, path)
	if err != nil {
		return err
	}
	defer files.Remove()
	spec := file.Spec
	if files.Data != nil {
		if spec, err = jobspec.Pin(file.Spec, files.Data.Manifest); err != nil {
			return usererr.Wrap(file.Locate(err))
		}
		// What can be refused here costs no upload. The rest needs files that only the cluster has.
		if len(files.Model) == len(jobinfo.ModelFiles(file.Spec)) && file.Spec.GetModel().GetInit().GetJob() == "" {
			if _, _, err = jobspec.Resolve(file.Spec, files.Data.Manifest, files.Fetch); err != nil {
				return usererr.Wrap(file.Locate(err))
			}
		}
	}
	err = cluster.Do(ctx, func(conn grpc.ClientConnInterface) error { return call(conn, spec, files) })
	if s := status.Convert(err); s.Code() == codes.InvalidArgument {
		field, problem, _ := strings.Cut(s.Message(), ": ")
		return usererr.Wrap(file.Locate(&jobspec.Error{Field: field, Problem: problem}))
	}
	return err
}
