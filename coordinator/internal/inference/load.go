package inference

import (
	"cmp"
	"maps"
	"os"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/internal/data/basecache"
	"github.com/assay/assay/internal/data/modelfolder"
	"github.com/assay/assay/internal/data/modelindex"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/model"
	"github.com/assay/assay/internal/engine/predict"
	"github.com/assay/assay/internal/engine/pretrained"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/job/textmodel"
	"github.com/assay/assay/internal/wire/badfield"
	"github.com/assay/assay/internal/wire/jobinfo"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// ErrTooLarge refuses a model that is over the limits on its weights, its tasks or its base.
var ErrTooLarge = status.Error(codes.FailedPrecondition,
	"the model is too large for the dashboard; assay job download and assay predict take any")

// A loaded is the model that a child holds.
type loaded struct {
	job  *assayv1.Job
	plan *training.Job
	data *dataset.Manifest
	base *graph.Base // base is nil unless the model has frozen tensors of its own.
	// round is the round after which the model had its weights, or 0 for an untuned pretrained model.
	round uint32

	// A pretrained model has text, and the files with which the job's rows were encoded.
	text      *textmodel.Model
	dataFiles map[string][]byte
	// Any other model has an ONNX file, from which rows makes a predictor when it is first called.
	onnx []byte
	rows func() (*predict.Predictor, error)
}

// reopen returns the plan and the dataset of a job, from the job's serialized status, without any weights.
func (s *server) reopen(job []byte) (*loaded, error) {
	l := &loaded{job: new(assayv1.Job)}
	if err := proto.Unmarshal(job, l.job); err != nil {
		return nil, err
	}
	hash, err := blob.ParseHash(l.job.GetSpec().GetDataset().GetHash())
	if err == nil {
		l.data, err = dataset.Load(hash, s.fetch)
	}
	if err == nil {
		l.plan, err = jobspec.Reopen(l.job.GetSpec(), l.data, s.fetch)
	}
	return l, err
}

// load loads the model that an order names.
func (s *server) load(o *Load) (*loaded, error) {
	l, err := s.reopen(o.Job)
	if err != nil {
		return nil, err
	}
	if base := l.plan.Model.BaseManifest(); base != nil && base.Bytes() > maxBaseBytes {
		return nil, ErrTooLarge
	} else if o.Weights != "" {
		l.round = cmp.Or(l.job.GetKeptRound(), l.job.GetSealedRound())
	}
	if l.plan.Model.Pretrained != nil {
		return l, s.loadPretrained(l, o.Weights)
	}
	return l, s.loadGraph(l, o.Weights)
}

// readWeights returns the job's weights from the safetensors file at path. The model will take memory for this many
// copies of them, and for extraBytes.
func (s *server) readWeights(l *loaded, path string, copies, extraBytes int) ([]float32, error) {
	if l.plan.Model.Size() > MaxParameters {
		return nil, ErrTooLarge
	} else if err := s.reserve(int64(4*copies*l.plan.Model.Size() + extraBytes)); err != nil {
		return nil, err
	}
	file, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	weights, ok := l.plan.Model.FromSafetensors(file)
	if !ok {
		return nil, status.Errorf(codes.DataLoss, "the stored weights of job %s do not fit its model", l.job.GetId())
	}
	return weights, nil
}

// mapBase maps the model's base into memory.
func (s *server) mapBase(l *loaded) error {
	manifest := l.plan.Model.BaseManifest()
	answer, err := s.ask(report{NeedsBase: new(manifest.Hash())})
	if err == nil {
		l.base, err = basecache.Map(answer.BasePath, manifest)
	}
	return err
}

// loadGraph loads a built-in or an ONNX model.
func (s *server) loadGraph(l *loaded, path string) error {
	// The weights pass through the file, the vector, its folded copy, the ONNX file, its parsed form and the predictor.
	const copies = 7
	if l.plan.TaskBytes() > 32*MaxParameters {
		return ErrTooLarge
	}
	weights, err := s.readWeights(l, path, copies, l.plan.TaskBytes())
	if err != nil {
		return err
	}
	l.onnx = l.plan.Model.ONNX(weights)
	l.rows = sync.OnceValues(func() (*predict.Predictor, error) {
		m, err := model.FromONNX(l.onnx)
		if err == nil && l.base != nil {
			m.Base, err = l.base, m.SetBaseManifest(l.plan.Model.BaseManifest())
		}
		if err != nil {
			return nil, err
		}
		p, err := predict.Of(m, s.machine)
		if err != nil {
			return nil, status.Error(codes.FailedPrecondition, err.Error())
		}
		return p, nil
	})
	if l.plan.Model.NeedsBase() {
		return s.mapBase(l)
	}
	return nil
}

// baseFiles returns the configuration, the tokenizer and the chat template of a job's pretrained model.
func (s *server) baseFiles(l *loaded) (map[string][]byte, error) {
	hash, _ := jobinfo.PretrainedIndex(l.job.GetSpec())
	index, err := modelindex.Load(hash, s.fetch)
	if err != nil {
		return nil, err
	}
	return index.ReadFiles(s.fetch)
}

// loadPretrained loads a pretrained model with the trained weights at path, or untuned if path is empty.
func (s *server) loadPretrained(l *loaded, path string) error {
	// The weights pass through the file, the vector and the program. The cache of keys and values is in the program
	// twice, beside a copy that grows.
	const weightCopies, cacheCopies = 3, 4
	files, err := s.baseFiles(l)
	if err != nil {
		return err
	}
	tuned := &modelfolder.Tuned{Model: l.plan.Model.Pretrained, Files: files, Classes: l.data.Classes}
	config := tuned.Model.Config
	tokens := min(config.Positions, MaxTokens)
	extraBytes := 4*cacheCopies*tokens*config.CacheValues() + tokenizerCopies*len(files[modelindex.TokenizerFile])
	l.dataFiles = maps.Clone(files)
	if l.data.Tokenized.Prompts != dataset.ChatPrompts {
		delete(l.dataFiles, modelindex.TemplateFile)
	}
	switch {
	case path != "":
		tuned.Weights, err = s.readWeights(l, path, weightCopies, extraBytes)
		if err == nil {
			tuned.Files, err = modelfolder.AsTrained(files, l.data.Tokenized.Prompts)
		}
	case config.Encoder:
		err = badfield.Errorf("base", "cannot be set for a classifier, whose base does not know the job's classes")
	default:
		tuned.Model, err = pretrained.New(tuned.Model.Base, pretrained.Tuning{Freeze: []string{"*"}})
		err = cmp.Or(err, s.reserve(int64(extraBytes)))
	}
	if err == nil && tuned.Model.ReadsBase() {
		err = s.mapBase(l)
	}
	if err == nil {
		l.text, err = textmodel.New("the model", tuned, l.base, s.machine)
	}
	if err == nil {
		l.text.MostTokens = tokens
	}
	return err
}

// export writes the model to path as an ONNX file.
func (s *server) export(path string) error { return os.WriteFile(path, s.onnx, 0o600) }
