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

// maxParameters is the size of the largest model that the dashboard runs, or exports as an ONNX file.
const maxParameters = 1 << 26

var errTooLarge = status.Error(codes.FailedPrecondition,
	"the model is too large for the dashboard; assay job download and assay predict take any")

var errPretrained = status.Error(codes.FailedPrecondition,
	"the dashboard does not run or export a pretrained model; use assay job download, and then assay predict")

var errBase = status.Error(codes.FailedPrecondition,
	"the dashboard does not run or export a model with a base; use assay job download, and then assay predict")

func (s *server) job(ctx context.Context, id string) (*assayv1.Job, error) {
	reply, err := assayv1.NewJobServiceClient(s.Conn).GetJob(ctx, &assayv1.GetJobRequest{Id: id})
	return reply.GetJob(), err
}

// A loadedModel is a job's last sealed model, ready to make predictions.
type loadedModel struct {
	*predict.Predictor
	job  *assayv1.Job // job is the job's status at the time that the model was sealed.
	data *dataset.Manifest
	onnx []byte
}

// withModel calls use with a job's last sealed model, for one request at a time. The latest model stays loaded for
// later requests. GetJob is called every time, so a visitor who may not see the job never gets that model.
func (s *server) withModel(ctx context.Context, id string, use func(*loadedModel) (any, error)) (any, error) {
	job, err := s.job(ctx, id)
	if err != nil {
		return nil, err
	}
	if job.GetSpec().GetModel().GetPretrained() != nil {
		return nil, errPretrained
	} else if job.GetSpec().GetModel().GetOnnx().GetBase() != nil {
		return nil, errBase
	}
	if err := s.running.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer s.running.Release(1)
	last := s.lastModel
	if last == nil || last.job.GetId() != id || last.job.GetTranscriptHash() != job.GetTranscriptHash() {
		// The old model is dropped first to free its memory. A predictor on the CPU needs no closing.
		s.lastModel = nil
		ctx, cancel := context.WithTimeout(ctx, time.Minute) // Other requests wait while the model loads.
		defer cancel()
		s.lastModel, err = s.loadModel(ctx, job)
		if err != nil {
			return nil, err
		}
	}
	return use(s.lastModel)
}

// loadModel downloads a job's last sealed model and its dataset's manifest, and prepares the model to run on the CPU.
func (s *server) loadModel(ctx context.Context, job *assayv1.Job) (*loadedModel, error) {
	hash, err := blob.ParseHash(job.GetSpec().GetDataset().GetHash())
	if err != nil {
		return nil, err
	}
	manifest, err := dataset.Load(hash, s.fetch(ctx))
	if err != nil {
		return nil, err
	}
	plan, err := jobspec.Reopen(job.GetSpec(), manifest, s.fetch(ctx))
	if err != nil {
		return nil, err
	}
	if plan.Model.Size() > maxParameters || plan.TaskBytes() > 32*maxParameters {
		return nil, errTooLarge
	}
	var download *assayv1.DownloadModelResponse
	err = client.Patiently(ctx, func() (err error) {
		download, err = client.DownloadModel(ctx, s.Conn, job.GetId())
		return err
	})
	if err != nil {
		return nil, err
	}
	weights, ok := plan.Model.FromSafetensors(download.GetData())
	if !ok {
		return nil, status.Errorf(codes.DataLoss, "the stored weights of job %s do not fit its model", job.GetId())
	}
	onnx := plan.Model.ONNX(weights)
	predictor, err := predict.New(onnx, training.CPU(s.engine))
	if err != nil {
		return nil, err
	}
	return &loadedModel{Predictor: predictor, job: download.GetJob(), data: manifest, onnx: onnx}, nil
}
