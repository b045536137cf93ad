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

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/jobfile"
	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/job/quality"
	"github.com/assay/assay/internal/sys/usererr"
	"github.com/assay/assay/internal/wire/jobinfo"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// Config describes a replay.
type Config struct {
	// Dir holds a downloaded job.
	Dir string
	// Data returns the blobs of the dataset that has this hash.
	Data func(blob.Hash) (dataset.Fetch, error)
	// The rounds from First to Last are recomputed, and with the job's last round, its
	// evaluation. Everything else is checked for all rounds.
	First, Last int
	Machine     training.Machine
	// Progress is called after each round that is recomputed.
	Progress func(round, rounds int, loss float64)
}

// A Report is what a replay found to be true.
type Report struct {
	Start *assayv1.JobStart
	// Outcome is nil for a job that had not ended. Its key is then still secret, and its
	// draws are not checked.
	Outcome                   *assayv1.Outcome
	Rounds                    int // in the transcript
	First, Last               int // those recomputed
	Signatures, Audits        int
	ModelHash, TranscriptHash blob.Hash
}

type replay struct {
	Config
	outline
	job      *jobspec.Brief
	receipts *receipts
	model    blob.Hash // before the next round, as the transcript has it

	solo     *training.Solo
	done     int // the records that solo has behind it
	metrics  training.Metrics
	diverged *training.DivergedError
}

// Job replays a downloaded job. Its error names the first bad file or round.
func Job(ctx context.Context, c Config) (_ *Report, err error) {
	r := &replay{Config: c}
	if r.outline, err = readOutline(r.path(TranscriptFile)); err != nil {
		return nil, err
	}
	fetch, err := r.openJob()
	if err != nil {
		return nil, err
	}
	rounds := min(r.records, r.job.Rounds)
	if r.Last = min(r.Last, rounds-1); r.First > r.Last {
		return nil, usererr.Errorf("there is no round to recompute in that range; the job has rounds 0 to %d", rounds-1)
	}
	state, err := r.restore()
	if err != nil {
		return nil, err
	}
	r.solo = r.job.NewSolo(state, r.Machine, fetch)
	defer r.solo.Close()
	first, seen := r.done, 0
	head, err := walk(r.path(TranscriptFile), func(entry *assayv1.TranscriptEntry) (err error) {
		if record := entry.GetRound(); record != nil {
			err, seen = errors.Join(ctx.Err(), r.round(record)), seen+1
		} else if hash := entry.GetCheckpoint(); hash != nil && seen == r.done && !bytes.Equal(hash, blob.Sum(state.Checkpoint()).Bytes()) {
			err = errors.New("the checkpoint after it is not of the state that it leads to")
		}
		if err != nil && seen > r.job.Rounds {
			return fmt.Errorf("the evaluation: %w", err)
		} else if err != nil {
			return fmt.Errorf("round %d: %w", seen-1, err)
		}
		return nil
	})
	if err == nil && head != r.head {
		err = fmt.Errorf("%s changed while it was being read", r.path(TranscriptFile))
	}
	if err == nil {
		err = r.checkOutcome()
	}
	return &Report{r.start, r.outcome, rounds, first, r.Last, r.receipts.signatures, r.receipts.audits, r.model, r.head}, err
}

func (r *replay) path(name string) string { return filepath.Join(r.Dir, name) }

// openJob checks the job file, the data and the model against the transcript.
func (r *replay) openJob() (dataset.Fetch, error) {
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
	fetch, err := r.Data(dataHash)
	if err != nil {
		return nil, err
	}
	if r.job, err = jobspec.Open(r.start.GetJobId(), r.start.GetSpec(), func(hash blob.Hash) ([]byte, error) {
		if slices.Contains(jobinfo.ModelFiles(&spec), hash) {
			return Blobs(r.path(SourceDir))(hash)
		}
		return fetch(hash)
	}); err != nil {
		return nil, err
	}
	if err := r.job.Data.Check(fetch); err != nil {
		return nil, err
	}
	if err := r.checkModel(); err != nil {
		return nil, err
	}
	if r.receipts, err = newReceipts(r.job, &spec, r.outline); err != nil {
		return nil, fmt.Errorf("%s: %w", r.path(TranscriptFile), err)
	}
	return fetch, nil
}

func (r *replay) checkModel() error {
	file, err := os.ReadFile(r.path(ModelFile))
	if err != nil {
		return err
	}
	wrong := func(name string) error {
		return fmt.Errorf("%s is not the model that the transcript ends with", r.path(name))
	}
	weights, ok := r.job.Model.FromSafetensors(file)
	if !ok || !bytes.Equal(training.Hash(weights).Bytes(), r.modelHash) {
		return wrong(ModelFile)
	}
	if file, err = os.ReadFile(r.path(ONNXFile)); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err == nil && !r.job.Model.IsONNX(file, weights) {
		return wrong(ONNXFile)
	}
	return err
}

// restore checks every checkpoint that is there, and loads the last before the range.
func (r *replay) restore() (*training.State, error) {
	state := r.job.Initial()
	r.model = training.Hash(state.Weights)
	for _, c := range r.checkpoints {
		data, err := Blobs(r.path(CheckpointDir))(c.hash)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		if c.records <= r.First {
			if state, err = r.job.Restore(data); err != nil || state.Round != c.records {
				return nil, errors.Join(fmt.Errorf("%s is no checkpoint of round %d", filepath.Join(r.path(CheckpointDir), c.hash.String()), c.records), err)
			}
			r.done = c.records
		}
	}
	return state, nil
}

func (r *replay) round(record *assayv1.RoundRecord) (err error) {
	round := int(record.GetRound())
	tasks := r.job.Round(round, int(record.GetExponent()))
	if round >= r.job.Rounds {
		if tasks = r.job.Evaluation(); round > r.job.Rounds || !bytes.Equal(record.GetModelHash(), r.model[:]) {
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

func (r *replay) recompute(record *assayv1.RoundRecord) (err error) {
	state := r.solo.State
	if state.Err() != nil || training.Hash(state.Weights) != r.model || state.Exponent != int(record.GetExponent()) {
		return errors.New("it does not follow from the state before it")
	}
	r.solo.Inspect = func(_ []training.Task, updates []training.Update) error {
		for i, update := range updates {
			receipt := record.GetTasks()[i].GetReceipt()
			if what := falsehood(r.job.Job, receipt, update, training.Hash(update)); what != "" {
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
		return errors.New("its updates do not give the model that is recorded")
	case record.GetLoss() != state.Loss:
		return fmt.Errorf("its loss is %g, and %g is recorded", state.Loss, record.GetLoss())
	case !slices.EqualFunc(kept, record.GetKept(), func(a int, b uint32) bool { return a == int(b) }):
		return fmt.Errorf("the rule keeps the slots %v, and %v are recorded", kept, record.GetKept())
	}
	return nil
}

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
