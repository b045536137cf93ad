package lead

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"

	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/coordinator/internal/gate"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/internal/blob"
	"github.com/assay/assay/internal/dataset"
	"github.com/assay/assay/internal/draw"
	"github.com/assay/assay/internal/jobspec"
	"github.com/assay/assay/internal/xmr"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// maxIDBytes keeps a request from putting much into the log.
const maxIDBytes = 64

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
	encoded, err := proto.MarshalOptions{Deterministic: true}.Marshal(r)
	if err != nil {
		return "", err
	}
	c.Account = gate.CallerOf(ctx).Account
	c.RequestId, c.RequestDigest = requestKey(ctx, r), blob.Sum(append(encoded, proto.MessageName(r)...)).Bytes()
	return l.apply(c)
}

// Submit accepts a job, and returns its id.
func (l *Leader) Submit(ctx context.Context, r *assayv1.SubmitJobRequest) (string, error) {
	if err := jobspec.Check(r.GetSpec()); err != nil {
		return "", err
	}
	if err := l.Holdings.CheckRoom(ctx, gate.CallerOf(ctx)); err != nil {
		return "", err
	}
	data, err := l.findDataset(ctx, r.GetSpec().GetDataset())
	if err != nil {
		return "", err
	}
	spec := proto.CloneOf(r.GetSpec()) // a retry must see the request as it came
	if err := l.takeFromJob(ctx, spec.GetModel().GetInit()); err != nil {
		return "", err
	}
	spec, job, err := jobspec.Resolve(spec, data, l.fetch(ctx))
	if err != nil {
		return "", err
	}
	if need := memoryOf(job); need > l.MemoryBytes {
		return "", invalid("model", "takes %d MiB on the leader with %d slots, and the coordinators' --memory is %d; make it smaller, or raise that",
			need>>20, job.Slots, l.MemoryBytes>>20)
	}
	const idBytes = 8
	secret := make([]byte, idBytes+len(draw.Key{}))
	if _, err := io.ReadFull(l.Secrets, secret); err != nil {
		return "", err
	}
	c := &replicapb.Submit{JobId: hex.EncodeToString(secret[:idBytes]), AuditKey: secret[idBytes:], Price: l.Price, Warnings: job.Model.Warnings}
	if !gate.CallerOf(ctx).Admin {
		c.JobLimit = uint32(l.AccountJobs)
	}
	if c.Budget, err = budget(spec, job, l.Price); err != nil {
		return "", err
	}
	spec.Budget = new(xmr.Format(c.GetBudget()))
	if c.Spec, err = proto.Marshal(spec); err != nil {
		return "", err
	}
	if err := l.Node.Blobs.Replicate(ctx, append(data.Blobs(), jobspec.ModelFiles(spec)...)...); err != nil {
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
