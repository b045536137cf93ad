package leader

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"

	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/quality"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/coordinator/internal/gate"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/job/auditdraw"
	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/money/xmr"
	"github.com/assay/assay/internal/wire/jobinfo"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// These keep a request from putting much into the log.
const maxIDBytes, maxSpecBytes = 64, 16 << 10

// invalid returns the error for a field of a request.
func invalid(field, format string, args ...any) error {
	return &jobspec.Error{Field: field, Problem: fmt.Sprintf(format, args...)}
}

type request interface {
	proto.Message
	GetRequestId() string
}

// requestKey keeps each caller's request ids apart from all others'.
func requestKey(ctx context.Context, r request) string {
	return gate.CallerOf(ctx).Name() + "/" + r.GetRequestId()
}

// fetch returns the blobs that the caller holds. All others are missing.
func (l *Leader) fetch(ctx context.Context) dataset.Fetch {
	return l.Holdings.Fetch(ctx, gate.CallerOf(ctx))
}

// applyOnce commits the command that a request comes to, unless that request has been
// answered before.
func (l *Leader) applyOnce(ctx context.Context, r request, c *replicapb.Command) (subject string, err error) {
	const maxRequestID = 128
	if len(r.GetRequestId()) > maxRequestID {
		return "", invalid("request_id", "is over %d bytes", maxRequestID)
	}
	c.Account, c.RequestId = gate.CallerOf(ctx).Account, requestKey(ctx, r)
	if c.RequestDigest, err = digestOf(r); err != nil {
		return "", err
	}
	return l.apply(c)
}

func digestOf(r request) ([]byte, error) {
	encoded, err := proto.MarshalOptions{Deterministic: true}.Marshal(r)
	return blob.Sum(append(encoded, proto.MessageName(r)...)).Bytes(), err
}

// firstAnswer returns the answer to a request that has taken effect before, or nil. A retry must get that answer
// even if the request would be refused by now.
func (l *Leader) firstAnswer(ctx context.Context, r request) (*replicapb.Answer, error) {
	var answer *replicapb.Answer
	err := l.Node.State.View(func(tx *state.Tx) { answer = tx.Answer(requestKey(ctx, r)) })
	if err != nil || answer == nil {
		return nil, err
	}
	digest, err := digestOf(r)
	if err == nil && !bytes.Equal(digest, answer.GetRequestDigest()) {
		return nil, status.Error(codes.AlreadyExists, "request_id: it was used for another request")
	}
	return answer, err
}

// plan resolves a job, and prices it.
func (l *Leader) plan(ctx context.Context, given *assayv1.JobSpec, whole bool) (*assayv1.JobSpec, *training.Job, *assayv1.QuoteJobResponse, error) {
	if err := jobspec.Check(given); err != nil {
		return nil, nil, nil, err
	} else if size := proto.Size(given); size > maxSpecBytes {
		return nil, nil, nil, invalid("spec", "has %d bytes, and the limit is %d", size, maxSpecBytes)
	}
	data, err := l.findDataset(ctx, given.GetDataset(), whole)
	if err != nil {
		return nil, nil, nil, err
	}
	spec := proto.CloneOf(given) // a retry must see the request as it came
	if err := l.takeFromJob(ctx, spec.GetModel().GetInit()); err != nil {
		return nil, nil, nil, err
	}
	resolve := jobspec.Resolve
	if !whole {
		resolve = jobspec.ResolveForQuote
	}
	spec, job, err := resolve(spec, data, l.fetch(ctx))
	if err != nil {
		return nil, nil, nil, err
	}
	if need := memoryOf(job); need > l.MemoryBytes {
		return nil, nil, nil, invalid("model", "takes %d MiB on the leader with %d slots, and the coordinators' --memory is %d; make it smaller, or raise that",
			need>>20, job.Slots, l.MemoryBytes>>20)
	}
	longest := l.Terms().GetMaxHealWindow()
	if l.Terms().GetPrice() > 0 && spec.GetAuditRate() > 0 && spec.GetHealWindow() > longest && !gate.CallerOf(ctx).Admin {
		return nil, nil, nil, invalid("heal_window", "can be at most %d on this cluster, since workers' pay is at risk for so long", longest)
	}
	quote, err := l.tariff(spec).quote(job)
	return spec, job, quote, err
}

// Quote says what a job would cost.
func (l *Leader) Quote(ctx context.Context, spec *assayv1.JobSpec) (*assayv1.QuoteJobResponse, error) {
	_, _, quote, err := l.plan(ctx, spec, false)
	if err != nil {
		return nil, err
	}
	return quote, l.Node.State.View(func(tx *state.Tx) {
		quote.Balance, quote.PlayMoney = tx.Book.Balance(state.Funds(gate.CallerOf(ctx).Account)), tx.Treasury() == nil
	})
}

// Submit accepts a job, and returns its id.
func (l *Leader) Submit(ctx context.Context, r *assayv1.SubmitJobRequest) (string, error) {
	if answer, err := l.firstAnswer(ctx, r); answer != nil || err != nil {
		return answer.GetSubject(), err
	}
	if err := l.requireUpgrade("a new job"); err != nil {
		return "", err
	}
	// The upgrade may have ended this moment, and a job keeps its price for good.
	if err := l.adoptFirstFlags(); err != nil {
		return "", err
	}
	if err := l.Holdings.CheckRoom(ctx, gate.CallerOf(ctx)); err != nil {
		return "", err
	}
	spec, job, quote, err := l.plan(ctx, r.GetSpec(), true)
	if err != nil {
		return "", err
	}
	if err := l.chooseWorkers(ctx, spec); err != nil {
		return "", err
	}
	const idBytes = 8
	secret := make([]byte, idBytes+len(auditdraw.Key{}))
	if _, err := io.ReadFull(l.Secrets, secret); err != nil {
		return "", err
	}
	c := &replicapb.Submit{JobId: hex.EncodeToString(secret[:idBytes]), AuditKey: secret[idBytes:], Warnings: jobspec.Warnings(job)}
	c.Price, c.FeeBasisPoints, c.Budget = quote.GetPrice(), quote.GetFeeBasisPoints(), quote.GetTotal()
	c.Effort = effortOf(job)
	if !gate.CallerOf(ctx).Admin {
		c.JobLimit = l.Terms().GetAccountJobs()
	}
	if spec.Budget != nil && quote.GetPrice() > 0 {
		if c.Budget, err = xmr.Parse(spec.GetBudget()); err != nil {
			return "", err
		}
	}
	// Or else jobs that can never run would cost nothing.
	if least := l.tariff(spec).most(job, job.Round(0, 0)); c.GetBudget() < least {
		return "", invalid("budget", "is %s XMR, and the first round alone may cost %s; raise it, or leave it out", spec.GetBudget(), xmr.Format(least))
	}
	c.Baseline, err = quality.Baseline(job, l.Node.Blobs.Fetch(ctx))
	if err != nil {
		return "", err
	}
	spec.Budget = new(xmr.Format(c.GetBudget()))
	if c.Spec, err = proto.Marshal(spec); err != nil {
		return "", err
	}
	if err := l.Node.Blobs.Replicate(ctx, append(job.Data.Blobs(), jobinfo.ModelFiles(spec)...)...); err != nil {
		return "", err
	}
	return l.applyOnce(ctx, r, &replicapb.Command{Kind: &replicapb.Command_Submit{Submit: c}})
}

// Cancel returns once the job has ended.
func (l *Leader) Cancel(ctx context.Context, r *assayv1.CancelJobRequest) error {
	if _, err := l.applyOnce(ctx, r, &replicapb.Command{Kind: &replicapb.Command_Cancel{Cancel: &replicapb.Cancel{JobId: r.GetId()}}}); err != nil {
		return err
	}
	return errors.Join(l.ended.Until(ctx, func() bool { return l.job(r.GetId()) == nil }), l.Term.Err())
}

// RemoveJob forgets a job that has ended.
func (l *Leader) RemoveJob(ctx context.Context, r *assayv1.RemoveJobRequest) error {
	_, err := l.applyOnce(ctx, r, &replicapb.Command{Kind: &replicapb.Command_RemoveJob{RemoveJob: &replicapb.RemoveJob{JobId: r.GetId()}}})
	return err
}
