package localrun

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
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
	checkpointInterval = 5 * time.Second
	metricsHeader      = "round,train_loss,validation_loss,validation_accuracy\n"
)

// An appended is a file that grows. Its buffer remembers a failure.
type appended struct {
	*bufio.Writer
	file *os.File
}

// appendTo makes a file that has this start.
func appendTo(d rundir.Dir, name string, start []byte) (*appended, error) {
	if err := d.Write(name, start); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(d.Path(name), os.O_APPEND|os.O_WRONLY, 0)
	if err != nil {
		return nil, err
	}
	return &appended{bufio.NewWriter(file), file}, nil
}

// A journal keeps the metrics, TensorBoard's events and the checkpoint of a local run in step.
type journal struct {
	dir             rundir.Dir
	spec            []byte
	hasAccuracy     bool
	metrics, events *appended
	saveAt          time.Time
}

// openJournal starts the files of a run. The directory must be locked, and hold nothing that they may not replace.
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
	metrics := bytes.Join(append([][]byte{[]byte(metricsHeader)}, from.metrics...), nil)
	j.metrics, err = appendTo(d, rundir.MetricsFile, metrics)
	if err != nil {
		return nil, err
	}
	j.events, err = appendTo(d,
		tensorboard.FileName,
		append(tensorboard.Start(time.Now()), eventsOf(time.Now(), metrics)...),
	)
	if err != nil {
		j.close()
		return nil, err
	}
	return j, nil
}

// metricsLine takes the two cells of a validation, which may be empty.
func metricsLine(round int, loss float32, validation string) []byte {
	return fmt.Appendf(nil, "%d,%g,%s\n", round, loss, validation)
}

// record notes the round that s has just finished, and saves s every so often.
func (j *journal) record(s *training.State, validated bool) error {
	validation := ","
	if validated {
		validation = fmt.Sprintf("%.7g,", s.Validation.Loss)
	}
	if validated && j.hasAccuracy {
		validation += fmt.Sprintf("%.7g", s.Validation.Accuracy)
	}
	line, now := metricsLine(s.Round, s.Loss, validation), time.Now()
	_, _ = j.events.Write(eventsOf(now, line)) // the next Flush reports a failure
	if _, err := j.metrics.Write(line); err != nil || now.Before(j.saveAt) {
		return err
	}
	return j.save(s)
}

func (j *journal) save(s *training.State) error {
	began := time.Now()
	if err := errors.Join(j.events.Flush(), j.metrics.Flush(), j.metrics.file.Sync()); err != nil {
		return err
	}
	err := j.writeCheckpoint(s)
	j.saveAt = time.Now().Add(max(checkpointInterval, 50*time.Since(began))) // at most 2% of the time
	return err
}

func (j *journal) writeCheckpoint(s *training.State) error {
	body := append(protowire.AppendBytes(nil, j.spec), s.Checkpoint()...)
	return j.dir.Write(rundir.CheckpointFile, append(blob.Sum(body).Bytes(), body...))
}

// close keeps the metrics of a run that has failed. One that has not has saved them.
func (j *journal) close() {
	for _, a := range []*appended{j.metrics, j.events} {
		if a != nil {
			_, _ = a.Flush(), a.file.Close()
		}
	}
}

// eventsOf returns those for lines of metrics.csv. A round's validation is of the model that it started from.
func eventsOf(at time.Time, metrics []byte) (events []byte) {
	for line := range bytes.Lines(metrics) {
		var values []float64
		for cell := range strings.SplitSeq(strings.TrimSpace(string(line)), ",") {
			if value, err := strconv.ParseFloat(cell, 64); err == nil {
				values = append(values, value)
			}
		}
		if len(values) >= 2 {
			events = append(events, tensorboard.Scalar(at, rundir.LossTag, int(values[0]), values[1])...)
		}
		if len(values) >= 3 {
			score := quality.Score{Loss: &values[2]}
			if len(values) == 4 { // real labels leave the accuracy empty
				score.Accuracy = &values[3]
			}
			events = append(events, rundir.ScoreEvents(at, "validation", int(values[0])-1, score)...)
		}
	}
	return events
}
