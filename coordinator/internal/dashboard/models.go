package dashboard

import (
	"cmp"
	"context"
	"os"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/coordinator/internal/memory"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/predict"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/wire/jobinfo"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// maxParameters is the size of the largest model that the dashboard runs, or exports as an ONNX file.
const maxParameters = 1 << 26

// A model may take loadingTimeout to load, which includes a wait for memory. It then stays loaded for loadedTime.
const loadingTimeout, loadedTime = 3 * time.Minute, time.Minute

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
	job   *assayv1.Job // job is the job's status at the time that the model was sealed.
	data  *dataset.Manifest
	onnx  []byte
	lease *memory.Lease
}

// withModel calls use with a job's last sealed model, for one request at a time. The latest model stays loaded for
// a minute. GetJob is called every time, so a visitor who may not see the job never gets that model.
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
		s.unload(last)                                          // first, to free its memory
		ctx, cancel := context.WithTimeout(ctx, loadingTimeout) // Other requests wait while the model loads.
		defer cancel()
		s.lastModel, err = s.loadModel(ctx, job)
		if err != nil {
			return nil, err
		}
		loaded := s.lastModel
		time.AfterFunc(loadedTime, func() {
			_ = s.running.Acquire(context.Background(), 1) // only the end of its context can fail it
			defer s.running.Release(1)
			s.unload(loaded)
		})
	}
	return use(s.lastModel)
}

// unload drops a model and gives back its memory, if it is the one that is loaded. The caller must hold running.
func (s *server) unload(model *loadedModel) {
	if model != nil && model == s.lastModel {
		model.lease.Release()
		*model, s.lastModel = loadedModel{}, nil // A timer may still refer to it. A CPU's predictor needs no closing.
	}
}

// loadModel downloads a job's last sealed model and its dataset's manifest, and prepares the model to run on the CPU.
func (s *server) loadModel(ctx context.Context, job *assayv1.Job) (*loadedModel, error) {
	file, err := os.CreateTemp("", "assay-model-*")
	if err != nil {
		return nil, err
	}
	defer func() { _, _ = file.Close(), os.Remove(file.Name()) }() // the system's cleaning removes a file that is left
	var size int64
	err = s.streamModel(ctx, job.GetId(), func(m *assayv1.DownloadModelResponse) error {
		job, size = cmp.Or(m.GetJob(), job), size+int64(len(m.GetData()))
		if size > 8*maxParameters {
			return errTooLarge
		}
		_, err := file.Write(m.GetData())
		return err
	})
	if err != nil {
		return nil, err
	}
	model := &loadedModel{job: job}
	model.lease, err = s.holdMemory(ctx, func(meter *memory.Meter) error {
		return s.prepare(ctx, meter, model, file.Name(), size)
	})
	if err != nil {
		return nil, err
	}
	return model, nil
}

// prepare fills in a model whose job is set, from the safetensors file of the given size at path.
func (s *server) prepare(ctx context.Context, meter *memory.Meter, model *loadedModel, path string, size int64) error {
	// The weights pass through the file, the vector, its folded copy, the ONNX file, its parsed form and the predictor.
	const copies = 7
	spec := model.job.GetSpec()
	hash, err := blob.ParseHash(spec.GetDataset().GetHash())
	if err != nil {
		return err
	}
	fetch := s.meteredFetch(ctx, meter, jobinfo.ModelFiles(spec)...)
	model.data, err = dataset.Load(hash, fetch)
	if err != nil {
		return err
	}
	plan, err := jobspec.Reopen(spec, model.data, fetch)
	if err != nil {
		return err
	}
	if plan.Model.Size() > maxParameters || plan.TaskBytes() > 32*maxParameters {
		return errTooLarge
	} else if err := meter.Keep(copies*size + int64(plan.TaskBytes())); err != nil {
		return err
	}
	file, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	weights, ok := plan.Model.FromSafetensors(file)
	if !ok {
		return status.Errorf(codes.DataLoss, "the stored weights of job %s do not fit its model", model.job.GetId())
	}
	model.onnx = plan.Model.ONNX(weights)
	model.Predictor, err = predict.New(model.onnx, training.CPU(s.engine))
	return err
}
