package dashboard

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/coordinator/internal/inference"
	"github.com/assay/assay/coordinator/internal/memory"
	"github.com/assay/assay/internal/data/basecache"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/pretrained"
	"github.com/assay/assay/internal/wire/badfield"
	"github.com/assay/assay/internal/wire/jobinfo"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

const (
	// loadingTimeout is how long a request may wait for its turn, and then how long its model may take to load.
	loadingTimeout = 3 * time.Minute
	// runTime is how long one request may run a model, and textTime is the same for a pretrained model.
	runTime, textTime = 15 * time.Second, 2 * time.Minute
	// graceTime is how long a child may take beyond its time, before it is killed.
	graceTime = 15 * time.Second
)

func (s *server) job(ctx context.Context, id string) (*assayv1.Job, error) {
	reply, err := assayv1.NewJobServiceClient(s.Conn).GetJob(ctx, &assayv1.GetJobRequest{Id: id})
	return reply.GetJob(), err
}

// A modelRequest asks for an order to be carried out on a job's last sealed model.
type modelRequest struct {
	jobID string
	// untuned asks for the job's pretrained model as it was before the job.
	untuned bool
	order   inference.Order
	// show receives the pieces of a chat's answer.
	show func(piece string) error
}

// A modelKey tells apart the models that children may hold. The transcript is empty for an untuned model.
type modelKey struct{ jobID, transcript string }

func keyOf(job *assayv1.Job, untuned bool) modelKey {
	if untuned {
		return modelKey{jobID: job.GetId()}
	}
	return modelKey{job.GetId(), "sealed " + job.GetTranscriptHash()}
}

// A loadedModel is a child process that holds a model, with the memory and the base that it has leased.
type loadedModel struct {
	key    modelKey
	child  *inference.Child
	memory *memory.Lease
	base   *basecache.Lease
}

func (m *loadedModel) close() {
	m.child.Close()
	m.memory.Release()
	if m.base != nil {
		_ = m.base.Close() // a base that cannot be unmapped takes only address space
	}
}

// runModel carries out a request in a child process, and returns the answer. GetJob is called every time, so a visitor
// who may not see the job never gets a model that is still loaded.
func (s *server) runModel(ctx context.Context, r modelRequest) (json.RawMessage, error) {
	job, err := s.job(ctx, r.jobID)
	if err != nil {
		return nil, err
	}
	r.order.Time = runTime
	if job.GetSpec().GetModel().GetPretrained() != nil {
		r.order.Time = textTime
	} else if r.untuned {
		return nil, badfield.Errorf("base", "is only for a job that tunes a pretrained model")
	}
	model, endTurn, err := s.models.take(ctx, visitorOf(ctx), keyOf(job, r.untuned))
	if err != nil {
		return nil, err
	}
	defer func() { endTurn(model) }()
	if model == nil {
		if model, err = s.loadModel(ctx, job, r.untuned); err != nil {
			return nil, err
		}
	}
	running, cancel := context.WithTimeout(ctx, r.order.Time+graceTime)
	defer cancel()
	var answer []byte
	do := func(meter *memory.Meter) (err error) {
		host := inference.Host{Fetch: s.fetch(running), Meter: meter, Show: r.show}
		answer, err = model.child.Do(running, r.order, host)
		return err
	}
	if r.order.Score != nil { // Only scoring takes more memory than the loaded model has leased.
		err = s.withMemory(running, do)
	} else {
		err = do(nil)
	}
	if err != nil && ctx.Err() == nil && running.Err() != nil {
		err = tookTooLong(r.order.Time)
	}
	return answer, err
}

// loadModel starts a child, and has it load a job's last sealed model, or the job's pretrained model untuned.
func (s *server) loadModel(ctx context.Context, job *assayv1.Job, untuned bool) (_ *loadedModel, err error) {
	ctx, cancel := context.WithTimeout(ctx, loadingTimeout)
	defer cancel()
	model, load := new(loadedModel), new(inference.Load)
	if model.child, err = inference.Start(s.TempDir); err != nil {
		return nil, err
	}
	if !untuned {
		load.Weights = filepath.Join(model.child.Dir, "weights")
		defer func() { _ = os.Remove(load.Weights) }() // a file that is left goes with the child's folder
		job, err = s.saveWeights(ctx, job, load.Weights)
	}
	if err == nil {
		load.Job, err = proto.Marshal(job)
	}
	if err == nil {
		model.memory, err = s.holdMemory(ctx, func(meter *memory.Meter) error {
			err := meter.Keep(processBytes)
			if err == nil {
				_, err = model.child.Do(ctx, inference.Order{Load: load}, inference.Host{
					Fetch: s.meteredFetch(ctx, meter, jobinfo.ModelFiles(job.GetSpec())...), Meter: meter,
					Base: func(manifest blob.Hash) (string, error) { return s.leaseBase(ctx, model, manifest) },
				})
			}
			if err != nil && s.Memory.Held()+meter.Needed() > s.Memory.Largest() {
				s.models.closeIdle() // Otherwise the next attempt would wait for the memory of idle models.
			}
			return err
		})
	}
	if err != nil {
		model.close()
		return nil, err
	}
	model.key = keyOf(job, untuned)
	return model, nil
}

// saveWeights downloads a job's last sealed model to path, and returns the job's status at the time of that seal.
func (s *server) saveWeights(ctx context.Context, job *assayv1.Job, path string) (*assayv1.Job, error) {
	file, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	size := 0
	err = s.streamModel(ctx, job.GetId(), func(m *assayv1.DownloadModelResponse) error {
		job, size = cmp.Or(m.GetJob(), job), size+len(m.GetData())
		if size > 8*inference.MaxParameters {
			return inference.ErrTooLarge
		}
		_, err := file.Write(m.GetData())
		return err
	})
	return job, cmp.Or(err, file.Close())
}

// leaseBase gives a model a lease on the base whose manifest has this hash, and returns the path of the base's file.
func (s *server) leaseBase(ctx context.Context, model *loadedModel, hash blob.Hash) (string, error) {
	manifest, err := pretrained.LoadManifest(hash, s.fetch(ctx))
	if err == nil && model.base == nil {
		model.base, err = s.Bases.Load(ctx, manifest, s.fetch(ctx))
	}
	if errors.Is(err, basecache.ErrNoRoom) {
		return "", status.Errorf(codes.FailedPrecondition, "the coordinator cannot run the model: %v", err)
	} else if err != nil {
		return "", err
	}
	return model.base.Path, nil
}
