package lead

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"regexp"

	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/blob"
	"github.com/assay/assay/internal/dataset"
	"github.com/assay/assay/internal/draw"
	"github.com/assay/assay/internal/ingest"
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

// applyOnce commits the command that a request comes to, unless that request has been
// answered before.
func (l *Leader) applyOnce(r request, c *replicapb.Command) (subject string, err error) {
	const maxRequestID = 128
	if len(r.GetRequestId()) > maxRequestID {
		return "", invalid("request_id", "is over %d bytes", maxRequestID)
	}
	encoded, err := proto.MarshalOptions{Deterministic: true}.Marshal(r)
	if err != nil {
		return "", err
	}
	c.RequestId, c.RequestDigest = r.GetRequestId(), blob.Sum(append(encoded, proto.MessageName(r)...)).Bytes()
	return l.apply(c)
}

// Submit accepts a job, and returns its id.
func (l *Leader) Submit(ctx context.Context, r *assayv1.SubmitJobRequest) (string, error) {
	if err := jobspec.Check(r.GetSpec()); err != nil {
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
	spec, job, err := jobspec.Resolve(spec, data, l.Node.Blobs.Fetch(ctx))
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
	return l.applyOnce(r, &replicapb.Command{Kind: &replicapb.Command_Submit{Submit: c}})
}

// Cancel returns once the job has ended.
func (l *Leader) Cancel(ctx context.Context, r *assayv1.CancelJobRequest) error {
	if len(r.GetId()) > maxIDBytes {
		return invalid("id", "is too long to be a job's")
	}
	if _, err := l.applyOnce(r, &replicapb.Command{Kind: &replicapb.Command_Cancel{Cancel: &replicapb.Cancel{JobId: r.GetId()}}}); err != nil {
		return err
	}
	return errors.Join(l.ended.Until(ctx, func() bool { return l.job(r.GetId()) == nil }), l.Term.Err())
}

func (l *Leader) findDataset(ctx context.Context, spec *assayv1.DatasetSpec) (*dataset.Manifest, error) {
	switch name := spec.GetName(); {
	case spec.GetSource() != "":
		return nil, invalid("dataset.source", "a server opens no path; submit with assay job submit, which uploads it, or give a name")
	case name == "":
		return l.checkUpload(ctx, "dataset.hash", spec.GetHash())
	case name == dataset.MNISTSmall:
		return ingest.BuiltIn(ctx, func(data []byte) (blob.Hash, error) {
			if hash := blob.Sum(data); l.Node.Blobs.Local.Touch(hash) {
				return hash, nil
			}
			return l.Node.Blobs.Local.Put(data)
		})
	}
	var named *assayv1.Dataset
	if err := l.Node.State.View(func(tx *state.Tx) { named = tx.Dataset(spec.GetName()) }); err != nil {
		return nil, err
	} else if named == nil {
		return nil, invalid("dataset.name", "there is no dataset %.80q; assay dataset list shows them, and assay dataset add adds one", spec.GetName())
	}
	hash, err := blob.ParseHash(named.GetContentHash())
	if err != nil {
		return nil, err
	}
	return dataset.Load(hash, l.Node.Blobs.Fetch(ctx))
}

// checkUpload reads all of a dataset that a client has put. A flaw found any later
// would stall its job, with every worker declining the same task.
func (l *Leader) checkUpload(ctx context.Context, field, text string) (*dataset.Manifest, error) {
	var m *dataset.Manifest
	hash, err := blob.ParseHash(text)
	if err == nil {
		m, err = dataset.Load(hash, l.Node.Blobs.Fetch(ctx))
	}
	if err == nil {
		err = m.Check(l.Node.Blobs.Fetch(ctx))
	}
	switch {
	case err == nil || ctx.Err() != nil:
		return m, ctx.Err()
	case errors.Is(err, blob.ErrMissing):
		return nil, invalid(field, "the cluster lacks this dataset, or a part of it; upload it again")
	}
	return nil, invalid(field, "%v", err)
}

var datasetName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$`)

func checkDatasetName(name string) error {
	if name == dataset.MNISTSmall {
		return invalid("name", "%s is the built-in dataset, which cannot be replaced or removed", name)
	} else if !datasetName.MatchString(name) {
		return invalid("name", "must be 1 to 64 letters, digits, dots, dashes or underscores, and start with a letter or digit")
	}
	return nil
}

// AddDataset gives a name to an uploaded dataset.
func (l *Leader) AddDataset(ctx context.Context, r *assayv1.AddDatasetRequest) (*assayv1.Dataset, error) {
	if err := checkDatasetName(r.GetName()); err != nil {
		return nil, err
	}
	m, err := l.checkUpload(ctx, "content_hash", r.GetContentHash())
	if err != nil {
		return nil, err
	}
	if err := l.Node.Blobs.Replicate(ctx, m.Blobs()...); err != nil {
		return nil, err
	}
	c := &replicapb.AddDataset{Dataset: jobspec.Describe(r.GetName(), m)}
	_, err = l.applyOnce(r, &replicapb.Command{Kind: &replicapb.Command_AddDataset{AddDataset: c}})
	return c.GetDataset(), err
}

// RemoveDataset forgets a dataset's name.
func (l *Leader) RemoveDataset(r *assayv1.RemoveDatasetRequest) error {
	if err := checkDatasetName(r.GetName()); err != nil {
		return err
	}
	_, err := l.applyOnce(r, &replicapb.Command{Kind: &replicapb.Command_RemoveDataset{RemoveDataset: &replicapb.RemoveDataset{Name: r.GetName()}}})
	return err
}
