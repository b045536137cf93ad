package dashboard

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/predict"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/wire/client"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// maxParameters bounds a model that is run here, or made into an ONNX file.
const maxParameters = 1 << 26

var errTooLarge = status.Error(codes.FailedPrecondition, "the model is too large for the dashboard; assay job download and assay predict take any")

func (s *server) job(ctx context.Context, id string) (*assayv1.Job, error) {
	reply, err := assayv1.NewJobServiceClient(s.Conn).GetJob(ctx, &assayv1.GetJobRequest{Id: id})
	return reply.GetJob(), err
}

// A trained is a job's last sealed model, ready to run.
type trained struct {
	*predict.Predictor
	job  *assayv1.Job // as of the model
	data *dataset.Manifest
	onnx []byte
}

// withModel lends one out, to one request at a time. It keeps the last, for whoever else may see that job.
func (s *server) withModel(ctx context.Context, id string, use func(*trained) (any, error)) (any, error) {
	job, err := s.job(ctx, id)
	if err != nil {
		return nil, err
	} else if err := s.running.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer s.running.Release(1)
	if s.last == nil || s.last.job.GetId() != id || s.last.job.GetTranscriptHash() != job.GetTranscriptHash() {
		s.last = nil                                         // the CPU's programs need no closing
		ctx, cancel := context.WithTimeout(ctx, time.Minute) // others wait
		defer cancel()
		if s.last, err = s.load(ctx, job); err != nil {
			return nil, err
		}
	}
	return use(s.last)
}

func (s *server) load(ctx context.Context, job *assayv1.Job) (t *trained, err error) {
	hash, err := blob.ParseHash(job.GetSpec().GetDataset().GetHash())
	if t = new(trained); err == nil {
		t.data, err = dataset.Load(hash, s.fetch(ctx))
	}
	if err != nil {
		return nil, err
	}
	plan, err := jobspec.Reopen(job.GetSpec(), t.data, s.fetch(ctx))
	if err != nil {
		return nil, err
	} else if plan.Model.Size() > maxParameters || plan.TaskBytes() > 32*maxParameters {
		return nil, errTooLarge
	}
	var d *assayv1.DownloadModelResponse
	if err := client.Patiently(ctx, func() (err error) { d, err = client.DownloadModel(ctx, s.Conn, job.GetId()); return err }); err != nil {
		return nil, err
	}
	weights, ok := plan.Model.FromSafetensors(d.GetData())
	if !ok {
		return nil, status.Error(codes.DataLoss, "the model does not fit its job")
	}
	t.job, t.onnx = d.GetJob(), plan.Model.ONNX(weights)
	if t.Predictor, err = predict.New(t.onnx, training.CPU(s.engine)); err != nil {
		return nil, err
	}
	return t, nil
}
