package replay

import (
	"bytes"
	"cmp"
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
	"github.com/assay/assay/internal/job/quality"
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
	// Outcome is nil for a job that had not ended when it was downloaded. The audit key of such a job is still secret,
	// so its audit draws are not checked.
	Outcome                   *assayv1.Outcome
	Rounds                    int       // the number of training rounds in the transcript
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
	rounds := min(r.records, r.job.Rounds)
	r.Last = min(r.Last, rounds-1)
	if r.First > r.Last {
		return nil, usererr.Errorf("there is no round to recompute in that range; the job has rounds 0 to %d",
			rounds-1)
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
		Start: r.start, Outcome: r.outcome,
		Rounds: rounds, First: first, Last: r.Last,
		Signatures: r.receipts.signatures, Audits: r.receipts.audits,
		ModelHash: r.job.ModelHash(r.model), TranscriptHash: r.head,
		Coverage: r.receipts.coverage(),
	}, err
}

// checkEntries makes the second pass over the transcript, in which it checks each round and checkpoint.
func (r *replay) checkEntries(ctx context.Context) error {
	seen := 0
	head, err := walk(r.path(TranscriptFile), func(entry *assayv1.TranscriptEntry) (err error) {
		if record := entry.GetRound(); record != nil {
			seen++
			err = errors.Join(ctx.Err(), r.round(record))
		} else if hash := entry.GetCheckpoint(); hash != nil && seen == r.done {
			if !bytes.Equal(hash, blob.Sum(r.solo.State.Checkpoint()).Bytes()) {
				err = errors.New("the checkpoint after this round does not hold the recomputed training state")
			}
		}
		if err != nil && seen > r.job.Rounds {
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
	var spec assayv1.JobSpec
	if proto.Unmarshal(r.start.GetSpec(), &spec) != nil || !proto.Equal(&spec, file.Spec) {
		return nil, fmt.Errorf("%s is not the job that the transcript records", r.path(SpecFile))
	}
	dataHash, err := blob.ParseHash(spec.GetDataset().GetHash())
	if err != nil {
		return nil, fmt.Errorf("%s: dataset.hash: %w", r.path(SpecFile), err)
	}
	sources, err := r.readPretrained(&spec)
	if err != nil {
		return nil, err
	}
	sources = append(sources, jobinfo.ModelFiles(&spec)...)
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
	r.receipts, err = newReceiptChecker(r.job, &spec, r.outline)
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
// r.First, or else the initial state. It also checks the hash of every downloaded checkpoint.
func (r *replay) restore() (*training.State, error) {
	state, err := r.job.Start(r.chunks)
	if err != nil {
		return nil, err
	}
	r.model = training.Hash(state.Weights)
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

// round checks the receipts of one round, and recomputes the round if it is in the chosen range.
func (r *replay) round(record *assayv1.RoundRecord) (err error) {
	round := int(record.GetRound())
	tasks := r.job.Round(round, int(record.GetExponent()))
	if round >= r.job.Rounds {
		tasks = r.job.Evaluation()
		if round > r.job.Rounds || !bytes.Equal(record.GetModelHash(), r.model[:]) {
			return errors.New("the model changes after the job's last round")
		}
	}
	if err := r.receipts.check(tasks, r.model, record.GetTasks()); err != nil {
		return err
	}
	if round == r.done && min(round, r.job.Rounds-1) <= r.Last {
		if err := r.recompute(record); err != nil {
			return err
		}
		r.done++
		r.Progress(r.solo.State.Round, r.job.Rounds, float64(r.solo.State.Loss))
	}
	r.model, err = blob.HashFrom(record.GetModelHash())
	return err
}

// recompute trains one round, or runs the final evaluation, and compares the results with the round's record.
func (r *replay) recompute(record *assayv1.RoundRecord) (err error) {
	state := r.solo.State
	if state.Err() != nil || training.Hash(state.Weights) != r.model || state.Exponent != int(record.GetExponent()) {
		return errors.New("the round's record does not follow from the training state before that round")
	}
	r.solo.Inspect = func(_ []training.Task, updates []training.Update) error {
		for i, update := range updates {
			receipt := record.GetTasks()[i].GetReceipt()
			if what := wrongPart(r.job.Job, receipt, update, training.Hash(update)); what != "" {
				accusation := fmt.Errorf("task %d: worker %s signed a wrong %s", i, signer(receipt), what)
				return cmp.Or(corrected(r.job), accusation)
			}
		}
		return nil
	}
	var kept []int
	if state.Round == r.job.Rounds {
		r.metrics, err = r.solo.Evaluate()
	} else {
		err = r.solo.Round()
		kept = r.solo.Kept
	}
	switch {
	case err != nil && !errors.As(err, &r.diverged):
		return err
	case !bytes.Equal(record.GetModelHash(), training.Hash(state.Weights).Bytes()):
		return errors.New("the recomputed updates do not give the model that is recorded")
	case record.GetLoss() != state.Loss:
		return fmt.Errorf("the recomputed loss is %g, and %g is recorded", state.Loss, record.GetLoss())
	case !slices.EqualFunc(kept, record.GetKept(), func(a int, b uint32) bool { return a == int(b) }):
		return fmt.Errorf("the aggregation rule keeps the slots %v, and %v are recorded", kept, record.GetKept())
	}
	return nil
}

// checkOutcome checks that the outcome at the end of the transcript is the one that the rounds lead to.
func (r *replay) checkOutcome() error {
	o, whole := r.outcome, r.done == r.records
	earned := quality.Succeeded(r.job.Job, r.metrics)
	earned.AuditKey = o.GetAuditKey()
	var sound bool
	switch o.GetState() {
	case assayv1.JobState_JOB_STATE_SUCCEEDED:
		sound = r.records > r.job.Rounds && (!whole || r.diverged == nil && proto.Equal(o, earned))
	case assayv1.JobState_JOB_STATE_FAILED:
		sound = !whole || r.diverged != nil
	case assayv1.JobState_JOB_STATE_CANCELLED:
		sound = true
	default:
		// The evaluation is sealed together with the outcome. A job may pause just before it, with every round sealed.
		sound = o == nil && r.records <= r.job.Rounds
		if o == nil && !sound {
			return fmt.Errorf("%s is cut off before the job's outcome", r.path(TranscriptFile))
		}
	}
	if !sound {
		return fmt.Errorf("%s: the outcome or its metrics are not what the rounds lead to", r.path(TranscriptFile))
	}
	return nil
}
