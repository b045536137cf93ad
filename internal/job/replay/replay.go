package replay

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/internal/data/modelfolder"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/jobfile"
	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/sys/usererr"
	"github.com/assay/assay/internal/wire/jobinfo"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// Config says which downloaded job to replay, and which of its rounds to recompute.
type Config struct {
	// Dir is the folder that assay job download wrote.
	Dir string
	// Data returns a function that fetches the manifest and shards of the dataset with the given hash. model holds
	// the tokenizer and the other small files of a pretrained model, and is nil for a job on any other model.
	Data func(hash blob.Hash, model map[string][]byte) (dataset.Fetch, error)
	// Base returns the base of the job's pretrained model. It is not called for a job on any other model.
	Base func(*assayv1.ModelSpec_Pretrained) (*graph.Base, error)
	// First and Last bound the rounds that are recomputed, inclusive. A range that includes the job's last round also
	// includes the final evaluation. Links, signatures and audit draws are checked for all rounds.
	First, Last int
	Machine     training.Machine
	// Progress is called after each round that is recomputed.
	Progress func(round, rounds int, loss float64)
}

// A Report summarises what a replay has checked.
type Report struct {
	Start *assayv1.JobStart
	// Parent is nil unless the job is an extension. The replay takes the parent's checkpoint as given.
	Parent *assayv1.Parent
	// Outcome is nil for a job that had not ended when it was downloaded. The audit key of such a job is still secret,
	// so its audit draws are not checked.
	Outcome                   *assayv1.Outcome
	Rounds                    int       // the rounds that were trained, with those of an extension's parent
	First, Last               int       // the first and last rounds that were recomputed
	Signatures, Audits        int       // the numbers of signatures and audits that were checked
	ModelHash, TranscriptHash blob.Hash // the hash of the final model, and the transcript's last link
	// Coverage says how many of the transcript's tasks the cluster recomputed. The replay's own work does not count.
	Coverage *assayv1.Coverage
}

// A replay holds the state of one call of Job.
type replay struct {
	Config
	outline
	job      *jobspec.Brief
	receipts *receiptChecker
	model    blob.Hash // the hash of the weights before the next round, according to the transcript

	// These fields are nil unless the job's model has a base.
	modelFiles map[string][]byte  // only for a pretrained model
	baseFile   *modelfolder.Model // only for an ONNX model
	base       *graph.Base
	chunks     dataset.Fetch

	solo     *training.Solo
	done     int // the number of round records that solo has recomputed, or skipped by starting from a checkpoint
	metrics  training.Metrics
	diverged *training.DivergedError
}

// Job replays a downloaded job, and checks every file against the transcript. An error names the first bad file or
// round.
func Job(ctx context.Context, c Config) (_ *Report, err error) {
	r := &replay{Config: c}
	defer r.closeBaseFile()
	r.outline, err = readOutline(r.path(TranscriptFile))
	if err != nil {
		return nil, err
	}
	fetch, err := r.openJob(ctx)
	if err != nil {
		return nil, err
	}
	r.First, r.Last = max(r.First, r.job.First), min(r.Last, r.rounds-1)
	if r.First > r.Last {
		return nil, usererr.Errorf("there is no round to recompute in that range; the job has rounds %d to %d",
			r.job.First, r.rounds-1)
	}
	state, err := r.restore()
	if err != nil {
		return nil, err
	}
	r.solo = r.job.NewSolo(state, r.Machine, fetch)
	defer r.solo.Close()
	r.solo.SetBase(func() (*graph.Base, error) { return r.base, nil })
	first := r.done
	err = r.checkEntries(ctx)
	if err == nil {
		err = r.checkOutcome()
	}
	return &Report{
		Start: r.start, Parent: r.spec.GetExtends(), Outcome: r.outcome,
		Rounds: r.rounds, First: first, Last: r.Last,
		Signatures: r.receipts.signatures, Audits: r.receipts.audits,
		ModelHash: r.job.ModelHash(r.model), TranscriptHash: r.head,
		Coverage: r.receipts.coverage(),
	}, err
}

// checkEntries makes the second pass over the transcript, in which it checks each round and checkpoint.
func (r *replay) checkEntries(ctx context.Context) error {
	seen := r.job.First
	head, err := walk(r.path(TranscriptFile), func(entry *assayv1.TranscriptEntry) (err error) {
		if record := entry.GetRound(); record != nil {
			err = errors.Join(ctx.Err(), r.round(seen, record))
			seen++
		} else if hash := entry.GetCheckpoint(); hash != nil && seen == r.done {
			if !bytes.Equal(hash, blob.Sum(r.solo.State.Checkpoint()).Bytes()) {
				err = errors.New("the checkpoint after this round does not hold the recomputed training state")
			}
		}
		if err != nil && seen > r.rounds {
			return fmt.Errorf("the evaluation: %w", err)
		} else if err != nil {
			return fmt.Errorf("round %d: %w", seen-1, err)
		}
		return nil
	})
	if err == nil && head != r.head {
		return fmt.Errorf("%s changed while it was being read", r.path(TranscriptFile))
	}
	return err
}

func (r *replay) path(name string) string { return filepath.Join(r.Dir, name) }

// openJob checks the downloaded job file, data and model against the transcript, and sets r.job and r.receipts. It
// returns the function that fetches the dataset's shards.
func (r *replay) openJob(ctx context.Context) (dataset.Fetch, error) {
	file, err := jobfile.Read(r.path(SpecFile))
	if err != nil {
		return nil, err
	}
	spec := r.spec
	if !proto.Equal(spec, file.Spec) {
		return nil, fmt.Errorf("%s is not the job that the transcript records", r.path(SpecFile))
	}
	dataHash, err := blob.ParseHash(spec.GetDataset().GetHash())
	if err != nil {
		return nil, fmt.Errorf("%s: dataset.hash: %w", r.path(SpecFile), err)
	}
	sources, err := r.readPretrained(spec)
	if err != nil {
		return nil, err
	}
	sources = append(sources, jobinfo.ModelFiles(spec)...)
	fetch, err := r.Data(dataHash, r.modelFiles)
	if err != nil {
		return nil, err
	}
	r.job, err = jobspec.Open(r.start.GetJobId(), r.start.GetSpec(), func(hash blob.Hash) ([]byte, error) {
		if slices.Contains(sources, hash) {
			return Blobs(r.path(SourceDir))(hash)
		}
		return fetch(hash)
	})
	if err != nil {
		return nil, err
	}
	if err := r.job.Data.Check(fetch); err != nil {
		return nil, err
	}
	if err := r.checkModel(ctx, spec.GetModel()); err != nil {
		return nil, err
	}
	r.receipts, err = newReceiptChecker(r.job, spec, r.outline)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", r.path(TranscriptFile), err)
	}
	return fetch, nil
}

// checkModel checks that the downloaded model files hold the weights that the transcript ends with. If the model
// has a base, it opens that first.
func (r *replay) checkModel(ctx context.Context, spec *assayv1.ModelSpec) error {
	if s := spec.GetPretrained(); s != nil {
		if err := r.openBase(s); err != nil {
			return err
		}
		return r.checkTuned(ctx)
	} else if r.job.Model.NeedsBase() {
		if err := r.openBaseFile(ctx); err != nil {
			return err
		}
	}
	file, err := os.ReadFile(r.path(ModelFile))
	if err != nil {
		return err
	}
	weights, ok := r.job.Model.FromSafetensors(file)
	if !ok || !bytes.Equal(training.Hash(weights).Bytes(), r.modelHash) {
		return r.wrongModel(ModelFile)
	}
	file, err = os.ReadFile(r.path(ONNXFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err == nil && !r.job.Model.IsONNX(file, weights) {
		return r.wrongModel(ONNXFile)
	}
	return err
}

func (r *replay) wrongModel(name string) error {
	return fmt.Errorf("%s is not the model that the transcript ends with", r.path(name))
}

// restore returns the training state from which recomputing starts: the last downloaded checkpoint at or before round
// r.First, or else the job's first state. It also checks the hash of every downloaded checkpoint.
func (r *replay) restore() (*training.State, error) {
	fetch := r.chunks
	if r.job.First > 0 {
		fetch = Blobs(r.path(SourceDir))
	}
	state, err := r.job.Start(fetch)
	if err != nil {
		return nil, err
	}
	r.model, r.done = training.Hash(state.Weights), state.Round
	for _, c := range r.checkpoints {
		data, err := Blobs(r.path(CheckpointDir))(c.hash)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		if c.records <= r.First {
			state, err = r.job.Restore(data)
			if err != nil || state.Round != c.records {
				path := filepath.Join(r.path(CheckpointDir), c.hash.String())
				return nil, errors.Join(fmt.Errorf("%s is not a checkpoint of round %d", path, c.records), err)
			}
			r.done = c.records
		}
	}
	return state, nil
}
