package dashboard

import (
	"context"
	"encoding/json"
	"net/http"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/assay/assay/internal/blob"
	"github.com/assay/assay/internal/client"
	"github.com/assay/assay/internal/dataset"
	"github.com/assay/assay/internal/jobspec"
	"github.com/assay/assay/internal/predict"
	"github.com/assay/assay/internal/replay"
	"github.com/assay/assay/internal/training"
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
		s.last = nil // the CPU's programs need no closing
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
	_, plan, err := jobspec.Resolve(job.GetSpec(), t.data, s.fetch(ctx))
	if err != nil {
		return nil, err
	} else if plan.Model.Size() > maxParameters || plan.TaskBytes() > 32*maxParameters {
		return nil, errTooLarge
	}
	d, err := s.downloadModel(ctx, job.GetId())
	if err != nil {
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

func (s *server) downloadModel(ctx context.Context, id string) (d *assayv1.DownloadModelResponse, err error) {
	err = client.Patiently(ctx, func() (err error) { d, err = client.DownloadModel(ctx, s.Conn, id); return err })
	return d, err
}

func (s *server) download(ctx context.Context, w http.ResponseWriter, r *http.Request) (any, error) {
	id, name := r.PathValue("id"), r.PathValue("name")
	var (
		file   []byte
		pieces []blob.Hash
	)
	job, err := s.job(ctx, id)
	if err != nil {
		return nil, err
	}
	switch name {
	case replay.SpecFile:
		var text json.RawMessage
		if text, err = (protojson.MarshalOptions{UseProtoNames: true}).Marshal(job.GetSpec()); err == nil {
			file, err = json.MarshalIndent(text, "", "  ")
		}
	case replay.ONNXFile:
		_, err = s.withModel(ctx, id, func(t *trained) (any, error) { file = t.onnx; return nil, nil })
	case replay.ModelFile, replay.TranscriptFile:
		var d *assayv1.DownloadModelResponse
		if d, err = s.downloadModel(ctx, id); name == replay.ModelFile {
			file = d.GetData()
		} else if err == nil {
			pieces, err = blob.FromBytes(d.GetTranscript())
		}
	default:
		err = status.Errorf(codes.NotFound, "a job's files are %s, %s, %s and %s", replay.ModelFile, replay.ONNXFile, replay.SpecFile, replay.TranscriptFile)
	}
	if err != nil {
		return nil, err
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Disposition", "attachment; filename="+name)
	control := http.NewResponseController(w)
	defer func() { _ = control.SetWriteDeadline(time.Time{}) }()
	_ = control.SetWriteDeadline(time.Now().Add(uploadTime))
	for _, err = w.Write(file); err == nil && len(pieces) > 0; pieces = pieces[1:] {
		if file, err = s.fetch(ctx)(pieces[0]); err == nil {
			_, err = w.Write(file)
		}
	}
	if err != nil {
		panic(http.ErrAbortHandler) // so that a part of the file cannot pass for the whole
	}
	return nil, nil
}
