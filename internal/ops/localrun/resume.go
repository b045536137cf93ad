package localrun

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/internal/data/modelfolder"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/jobfile"
	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/job/quality"
	"github.com/assay/assay/internal/job/replay"
	"github.com/assay/assay/internal/ops/rundir"
	"github.com/assay/assay/internal/sys/usererr"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A startingPoint is the state from which a local run begins: the job's initial state, or that of a resumed run.
type startingPoint struct {
	state   *training.State
	metrics [][]byte // the lines of metrics.csv for the rounds that state has completed
}

// begin returns the state from which the run starts, and sets aside the earlier results that the run would replace. The
// directory must be locked.
func (c Config) begin(spec *assayv1.JobSpec, job *training.Job) (*startingPoint, error) {
	dir := c.Dir
	if !c.Resume || len(dir.Contents()) == 0 {
		if c.Resume {
			c.Note("%s has no run to go on from, so this one starts at round 0", dir)
		}
		state, err := job.Start(c.Files.Fetch)
		if err != nil {
			return nil, err
		}
		kept, err := dir.SetAside()
		c.noteKept(kept)
		return &startingPoint{state: state}, err
	}
	read := readCheckpoint
	if dir.Has(replay.TranscriptFile) {
		read = readDownload
	}
	from, err := read(dir, spec, job)
	if err != nil {
		return nil, usererr.Errorf("cannot go on with the run in %s: %w; to start over, leave out --resume", dir, err)
	}
	c.Note("going on from round %d", from.state.Round)
	if keepsItsModel(dir, job, from.state) {
		return from, nil
	}
	// A local run's checkpoint stays in place, so that it can still be resumed after a crash here.
	stay := []string{rundir.CheckpointFile, rundir.MetricsFile, replay.SpecFile}
	if dir.Has(replay.TranscriptFile) {
		stay = nil
	}
	kept, err := dir.SetAside(stay...)
	c.noteKept(kept)
	return from, err
}

// noteKept tells the user into which folder an earlier run has been moved, if there was one.
func (c Config) noteKept(kept rundir.Dir) {
	if kept != "" {
		c.Note("the earlier run is kept in %s", kept)
	}
}

// keepsItsModel reports whether a run can resume from the state s without overwriting a finished model in d with a
// different one. It is always false for a downloaded job.
func keepsItsModel(d rundir.Dir, job *training.Job, s *training.State) bool {
	if d.Has(replay.TranscriptFile) {
		return false
	}
	if job.Model.Pretrained != nil {
		saved, err := modelfolder.ReadTrained(string(d), job.Model.Pretrained)
		return errors.Is(err, fs.ErrNotExist) ||
			err == nil && !job.Trains(s) && training.Hash(saved) == training.Hash(s.Weights)
	}
	same := func(name string, encode func([]float32) []byte) bool {
		file, err := os.ReadFile(d.Path(name))
		return errors.Is(err, fs.ErrNotExist) ||
			err == nil && !job.Trains(s) && bytes.Equal(file, encode(s.Weights))
	}
	return same(replay.ModelFile, job.Model.Safetensors) && same(replay.ONNXFile, job.Model.ONNX)
}

// keepDefaults copies choices from the earlier run in d into a job that is to be resumed. It does so where the job file
// makes no choice and the default has changed between releases, so that a new release can resume an old run.
func keepDefaults(d rundir.Dir, spec *assayv1.JobSpec) {
	file, err := jobfile.Read(d.Path(replay.SpecFile))
	if err != nil {
		return // begin says what the directory lacks
	}
	earlier := file.Spec
	if rule := spec.GetAggregation(); rule.GetKind() == nil {
		spec.Aggregation = &assayv1.AggregationSpec{
			Kind: earlier.GetAggregation().GetKind(), Clipping: rule.GetClipping(), Mixing: rule.GetMixing(),
		}
	}
	if spec.GetLocal() != nil && spec.GetOptimizer() == nil {
		spec.Optimizer = earlier.GetOptimizer()
	}
	if data := spec.GetDataset(); data.StandardizeLabels == nil && earlier.GetDataset().StandardizeLabels == nil {
		data.StandardizeLabels = new(data.GetNormalizeLabels() != nil)
	}
}

// checkSameJob returns an error if spec differs from the earlier run's spec in a way that forbids resuming that run.
func checkSameJob(d rundir.Dir, earlier, spec *assayv1.JobSpec) error {
	if was, is := earlier.GetModel().GetOnnx(), spec.GetModel().GetOnnx(); was != nil && is != nil {
		// These fields decide whether a job is accepted, and not what it computes.
		was.Revision, was.AcceptFolded, was.Parameters = is.Revision, is.AcceptFolded, is.GetParameters()
	}
	field := jobspec.FirstDifference(earlier, spec)
	// The default warm-up of a pretrained model depends on the rounds too.
	if err := jobspec.CheckLength(earlier, spec.GetRounds()); err != nil && (field == "rounds" || field == "schedule") {
		return err
	}
	if field != "" {
		return fmt.Errorf("the earlier run is of a job that differs in %s, as %s shows", field, d.Path(replay.SpecFile))
	}
	return nil
}

// readCheckpoint returns the starting point that the checkpoint of a local run in d holds.
func readCheckpoint(d rundir.Dir, spec *assayv1.JobSpec, job *training.Job) (*startingPoint, error) {
	file, err := os.ReadFile(d.Path(rundir.CheckpointFile))
	if err != nil {
		return nil, err
	}
	sum, body := file[:min(len(file), len(blob.Hash{}))], file[min(len(file), len(blob.Hash{})):]
	encoded, n := protowire.ConsumeBytes(body)
	var earlier assayv1.JobSpec
	if !bytes.Equal(blob.Sum(body).Bytes(), sum) || n < 0 || proto.Unmarshal(encoded, &earlier) != nil {
		return nil, fmt.Errorf("%s is damaged", d.Path(rundir.CheckpointFile))
	}
	if err := checkSameJob(d, &earlier, spec); err != nil {
		return nil, err
	}
	state, err := job.Restore(body[n:])
	if err != nil {
		return nil, err
	}
	// The metrics may run ahead of the checkpoint, and those rounds will come again.
	metrics, _ := os.ReadFile(d.Path(rundir.MetricsFile)) // a run can go on without them
	from := &startingPoint{state: state}
	for line := range bytes.Lines(metrics) {
		first, _, _ := bytes.Cut(line, []byte(","))
		round, err := strconv.Atoi(string(first))
		if err == nil && round <= state.Round && bytes.HasSuffix(line, []byte("\n")) {
			from.metrics = append(from.metrics, line)
		}
	}
	return from, nil
}

// readDownload returns the starting point at the end of the downloaded job in d.
func readDownload(d rundir.Dir, spec *assayv1.JobSpec, job *training.Job) (*startingPoint, error) {
	end, err := replay.ReadEnd(string(d))
	if err != nil {
		return nil, err
	}
	if err := checkSameJob(d, end.Spec, spec); err != nil {
		return nil, err
	}
	checkpoint, err := replay.Blobs(d.Path(replay.CheckpointDir))(end.Checkpoint)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("the earlier run is a download that lacks the optimizer's state; "+
			"run assay job download %s --out %s --with-checkpoints", end.JobID, d)
	} else if err != nil {
		return nil, err
	}
	state, err := job.Restore(checkpoint)
	if err != nil {
		return nil, err
	}
	from := &startingPoint{state: state}
	first := int(end.Spec.GetExtends().GetRound())
	for i, loss := range end.Losses {
		from.metrics = append(from.metrics, rundir.MetricsLine(first+i+1, loss, quality.Score{}))
	}
	return from, nil
}
