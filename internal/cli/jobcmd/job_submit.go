package jobcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/job/jobinput"
	"github.com/assay/assay/internal/money/xmr"
	"github.com/assay/assay/internal/wire/client"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// answerPatience is how long an interrupted submission still waits for the cluster's answer, to name the job.
const answerPatience = 10 * time.Second

// A submission holds the flags of assay job submit or extend, and the request by which the job's budget is paid.
type submission struct {
	*commands
	request   app.MoneyRequest
	wait, yes bool
}

// submitCommand returns the command assay job submit.
func (a *commands) submitCommand() *cobra.Command {
	s := &submission{commands: a}
	submit := a.ClientCommand("submit JOB.yaml", "Submit a job, and upload its data", s.run)
	submit.Flags().StringArrayVar(&a.addedTags, "tag", nil, "add this `tag` to those of the job file; may be repeated")
	return s.withFlags(a.withOverrides(submit))
}

// withFlags gives a command the flags of a submission.
func (s *submission) withFlags(submit *cobra.Command) *cobra.Command {
	submit.Flags().BoolVar(&s.wait, "wait", false, "follow the job to its end, and exit 0 only if it succeeds")
	submit.Flags().BoolVar(&s.yes, "yes", false, "put real money into escrow without asking")
	return s.WithRequestID(submit, &s.request)
}

// run submits the job file in args, and with --wait follows the job to its end.
func (s *submission) run(ctx context.Context, cluster *client.Cluster, args []string) error {
	job, err := s.submit(ctx, cluster, args[0])
	if err != nil {
		return err
	}
	return s.follow(ctx, cluster, job)
}

// follow reports a job that has just been submitted, or with --wait follows the job to its end.
func (s *submission) follow(ctx context.Context, cluster *client.Cluster, job *assayv1.Job) error {
	s.Warn(job.GetWarnings())
	if !s.wait && ctx.Err() == nil {
		return s.reportJob(job)
	}
	s.Progress.Note("submitted job %s", job.GetId())
	err := s.commands.wait(ctx, cluster, []string{job.GetId()})
	if err == nil || s.Reported {
		return err
	}
	// The job outlives this command, and may hold money, so the error must name it.
	cause := status.Convert(err).Message()
	if ctx.Err() != nil {
		cause = "interrupted"
	}
	message := fmt.Sprintf("%s; job %s was submitted, and goes on unless you run assay job cancel %[2]s", cause,
		job.GetId())
	result := map[string]string{"error": message, "id": job.GetId()}
	return errors.Join(errors.New(message), s.Report(result, func(*app.Table) {}))
}

// submit gets the user's consent to the job's cost, uploads the job's files, and submits the job.
func (s *submission) submit(ctx context.Context, cluster *client.Cluster, path string) (job *assayv1.Job, err error) {
	agreed := false
	send := func(conn grpc.ClientConnInterface, spec *assayv1.JobSpec, files *jobinput.Files) error {
		if !agreed {
			quote := func() (*assayv1.QuoteJobResponse, error) { return fetchQuote(ctx, conn, spec, files) }
			if err := s.agreeToCost(ctx, spec.GetBudget(), quote); err != nil {
				return err
			}
			agreed = true
		}
		if err := s.upload(ctx, conn, files); err != nil || ctx.Err() != nil {
			return cmp.Or(err, ctx.Err())
		}
		job, err = s.send(ctx, conn, &assayv1.SubmitJobRequest{Spec: spec})
		return err
	}
	err = s.withJob(ctx, cluster, path, false, send)
	return job, err
}

// send makes one attempt at a submission. If the user interrupts it, it still waits a while for the reply.
func (s *submission) send(ctx context.Context, conn grpc.ClientConnInterface, request *assayv1.SubmitJobRequest,
) (*assayv1.Job, error) {
	answered, giveUp := context.WithCancel(context.WithoutCancel(ctx))
	defer giveUp()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(answerPatience, giveUp) })()
	request.RequestId = s.request.ID
	reply, err := assayv1.NewJobServiceClient(conn).SubmitJob(answered, request)
	return reply.GetJob(), s.request.Attempted(err)
}

// upload sends those of a job's blobs that the cluster lacks. It does not even ask about the chunks of a model that
// assay model add has stored, since the leader would read them all to answer.
func (s *submission) upload(ctx context.Context, conn grpc.ClientConnInterface, files *jobinput.Files) error {
	needed := *files
	if files.Pretrained != nil {
		stored, err := client.HasModel(ctx, conn, files.Pretrained.Index.Hash())
		if err != nil {
			return err
		} else if stored {
			needed.Pretrained = nil
		}
	}
	defer s.Progress.Clear()
	return client.PutBlobsShowing(ctx, conn, needed.Hashes(), files.Fetch, s.Progress.ShowCount)
}

// agreeToCost prints the cluster's address and the sum that goes into escrow, if the job costs real money. On a
// terminal, and without --yes, it returns an error unless the user agrees.
func (s *submission) agreeToCost(
	ctx context.Context, budget string, fetch func() (*assayv1.QuoteJobResponse, error),
) error {
	quote, err := fetch()
	if quote.GetRefusal() != "" { // the job is refused before its files are uploaded
		err = status.Error(codes.InvalidArgument, quote.GetRefusal())
	}
	refused := status.Code(err) == codes.InvalidArgument || status.Code(err) == codes.NotFound
	if refused && slices.Contains(s.Typed, "request-id") {
		return nil // a retry gets the reply of the first attempt, even if the job would be refused by now
	}
	if id := quote.GetSameJobId(); id != "" {
		s.Progress.Note("%s", sameJobText(id))
	}
	if err != nil || quote.GetPlayMoney() || quote.GetPrice() == 0 {
		return err
	}
	sum := cmp.Or(budget, xmr.Format(quote.GetTotal()))
	s.Progress.Note("This job puts %s XMR of real money into escrow, on the cluster at %s.", sum, s.Target.Describe())
	if s.yes || !s.CanAsk() {
		return nil
	}
	answer, err := s.Ask(ctx, "Go on? [y/N] ")
	if err != nil || !strings.EqualFold(answer, "y") && !strings.EqualFold(answer, "yes") {
		return cmp.Or(err, errors.New("no job was submitted"))
	}
	// The user may have taken a long time to answer, so check the price again.
	again, err := fetch()
	if err == nil && again.GetTotal() > quote.GetTotal() {
		return errors.New("the price has risen meanwhile, so no job was submitted; run the command again")
	}
	return err
}
