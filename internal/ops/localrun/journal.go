package localrun

import (
	"bufio"
	"bytes"
	"errors"
	"os"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/quality"
	"github.com/assay/assay/internal/job/replay"
	"github.com/assay/assay/internal/ops/rundir"
	"github.com/assay/assay/internal/ops/tensorboard"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

const (
	// checkpointInterval is the least time between two checkpoints of a run.
	checkpointInterval = 5 * time.Second
	// flushInterval is how often the metrics reach their files. A large model's checkpoints are minutes apart.
	flushInterval = time.Second
)

// A logFile is a file that is open for appending, behind a buffer. After a write has failed, every Flush returns that
// error.
type logFile struct {
	*bufio.Writer
	file *os.File
}

// createLog replaces a file in d with one that holds start, and opens it for appending.
func createLog(d rundir.Dir, name string, start []byte) (*logFile, error) {
	if err := d.Write(name, start); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(d.Path(name), os.O_APPEND|os.O_WRONLY, 0)
	if err != nil {
		return nil, err
	}
	return &logFile{Writer: bufio.NewWriter(file), file: file}, nil
}

// A journal writes the three files that follow a local run: metrics.csv, the TensorBoard events and the checkpoint. It
// syncs the metrics before each checkpoint, so that a resumed run finds a line for every round that the checkpoint
// covers.
type journal struct {
	dir rundir.Dir
	// spec is the resolved job spec in protobuf's binary form, which goes into every checkpoint.
	spec []byte
	// hasAccuracy is false for a job whose labels are real values and not classes.
	hasAccuracy     bool
	metrics, events *logFile
	// saveAt is the time at which the next checkpoint is due.
	saveAt time.Time
	// flushAt is the time from which the next round's metrics are written out at once.
	flushAt time.Time
}

// openJournal writes the resolved job file, a first checkpoint, and the metrics and events of the rounds before the
// starting point. The caller must have locked the directory, and set aside any earlier run that is to be kept.
func openJournal(d rundir.Dir, spec *assayv1.JobSpec, from *startingPoint) (*journal, error) {
	encoded, err := proto.Marshal(spec)
	if err != nil {
		return nil, err
	}
	j := &journal{
		dir:         d,
		spec:        encoded,
		hasAccuracy: quality.HasAccuracy(spec),
		saveAt:      time.Now().Add(checkpointInterval),
	}
	if err := d.WriteMessage(replay.SpecFile, spec); err != nil {
		return nil, err
	}
	if err := j.writeCheckpoint(from.state); err != nil {
		return nil, err
	}
	metrics := bytes.Join(append([][]byte{[]byte(rundir.MetricsHeader)}, from.metrics...), nil)
	j.metrics, err = createLog(d, rundir.MetricsFile, metrics)
	if err != nil {
		return nil, err
	}
	name, err := d.NextEventFile()
	if err == nil {
		j.events, err = createLog(d, name, append(rundir.FirstEvents(time.Now()), eventsOf(time.Now(), metrics)...))
	}
	if err != nil {
		j.close()
		return nil, err
	}
	return j, nil
}

// record appends the metrics of the round that s has just finished. validated says whether that round measured the
// validation loss.
func (j *journal) record(s *training.State, validated bool) error {
	var score quality.Score
	if validated {
		score.Loss = new(s.Validation.Loss)
	}
	if validated && j.hasAccuracy {
		score.Accuracy = new(s.Validation.Accuracy)
	}
	now := time.Now()
	_, _ = j.events.Write(roundEvents(now, s.Round, float64(s.Loss), score)) // the next Flush reports a failure
	_, err := j.metrics.Write(rundir.MetricsLine(s.Round, s.Loss, score))
	if err != nil || now.Before(j.flushAt) {
		return err
	}
	j.flushAt = now.Add(flushInterval)
	return errors.Join(j.events.Flush(), j.metrics.Flush())
}

func (j *journal) isCheckpointDue() bool { return !time.Now().Before(j.saveAt) }

// save flushes the metrics and the events, writes a checkpoint of s, and schedules the next checkpoint.
func (j *journal) save(s *training.State) error {
	began := time.Now()
	if err := errors.Join(j.events.Flush(), j.metrics.Flush(), j.metrics.file.Sync()); err != nil {
		return err
	}
	err := j.writeCheckpoint(s)
	j.saveAt = time.Now().Add(max(checkpointInterval, 50*time.Since(began))) // saving takes at most 2% of the time
	return err
}

// writeCheckpoint replaces the run's checkpoint file with one that holds the job's spec and the state s.
func (j *journal) writeCheckpoint(s *training.State) error {
	body := append(protowire.AppendBytes(nil, j.spec), s.Checkpoint()...)
	return j.dir.Write(rundir.CheckpointFile, append(blob.Sum(body).Bytes(), body...))
}

// close flushes and closes the metrics and the events, so that even a failed run keeps them. It ignores errors, since a
// run that succeeds has flushed both files already.
func (j *journal) close() {
	for _, a := range []*logFile{j.metrics, j.events} {
		if a != nil {
			_, _ = a.Flush(), a.file.Close()
		}
	}
}

// roundEvents returns the TensorBoard events of one round. A round validates the model that it starts from, so its
// validation score, if it has one, gets the step before that of its training loss.
func roundEvents(at time.Time, round int, loss float64, validation quality.Score) []byte {
	events := tensorboard.Scalar(at, rundir.LossTag, round, loss)
	if validation.Loss != nil {
		events = append(events, rundir.ScoreEvents(at, "validation", round-1, validation)...)
	}
	return events
}

// eventsOf converts lines of metrics.csv to TensorBoard events. A resumed run needs it, because metrics.csv is the only
// lasting record of the rounds before the checkpoint.
func eventsOf(at time.Time, metrics []byte) (events []byte) {
	for line := range bytes.Lines(metrics) {
		var values []float64
		for cell := range strings.SplitSeq(strings.TrimSpace(string(line)), ",") {
			if value, err := strconv.ParseFloat(cell, 64); err == nil {
				values = append(values, value)
			}
		}
		if len(values) < 2 {
			continue
		}
		var validation quality.Score
		if len(values) >= 3 {
			validation.Loss = &values[2]
		}
		if len(values) == 4 { // real labels leave the accuracy empty
			validation.Accuracy = &values[3]
		}
		events = append(events, roundEvents(at, int(values[0]), values[1], validation)...)
	}
	return events
}
