package cli

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/gofrs/flock"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/internal/blob"
	"github.com/assay/assay/internal/disk"
	"github.com/assay/assay/internal/jobspec"
	"github.com/assay/assay/internal/model"
	"github.com/assay/assay/internal/replay"
	"github.com/assay/assay/internal/tensorboard"
	"github.com/assay/assay/internal/training"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

const (
	metricsFile = "metrics.csv"
	previousDir = "previous"
	// The checkpoint file is the hash of the rest, the resolved spec after its length
	// as a varint, and a training checkpoint.
	checkpointFile = "checkpoint"

	checkpointInterval = 5 * time.Second
)

// resultFiles are all that a run or a download leaves at the top of its directory.
var resultFiles = []string{replay.ModelFile, replay.ONNXFile, replay.SpecFile, replay.TranscriptFile, metricsFile, tensorboard.FileName, checkpointFile}

// An outDir is a directory of results.
type outDir string

func (d outDir) path(name string) string { return filepath.Join(string(d), name) }

func (d outDir) write(name string, data []byte) error {
	return disk.WriteFile(d.path(name), data, 0o644)
}

func (d outDir) writeModel(m *model.Model, weights []float32) error {
	return errors.Join(d.write(replay.ModelFile, m.Safetensors(weights)), d.write(replay.ONNXFile, m.ONNX(weights)))
}

func (d outDir) writeMessage(name string, m proto.Message) error {
	var text bytes.Buffer
	if err := json.Indent(&text, messageJSON(m), "", "  "); err != nil {
		return err
	}
	return d.write(name, append(text.Bytes(), '\n'))
}

// An appended is a file that grows. Its buffer remembers a failure.
type appended struct {
	*bufio.Writer
	file *os.File
}

// appendTo makes a file that has this start.
func (d outDir) appendTo(name string, start []byte) (*appended, error) {
	if err := d.write(name, start); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(d.path(name), os.O_APPEND|os.O_WRONLY, 0)
	if err != nil {
		return nil, err
	}
	return &appended{bufio.NewWriter(file), file}, nil
}

// A journal keeps the metrics, TensorBoard's events and the checkpoint of a local run in step.
type journal struct {
	dir             outDir
	lock            *flock.Flock
	spec            []byte
	metrics, events *appended
	saveAt          time.Time
}

// openJournal returns the state to start from: with resume the checkpoint's, if there
// is one.
func (d outDir) openJournal(spec *assayv1.JobSpec, job *training.Job, resume bool) (_ *journal, state *training.State, err error) {
	j := &journal{dir: d, lock: flock.New(d.path(".lock")), saveAt: time.Now().Add(checkpointInterval)}
	defer func() {
		if err != nil {
			j.close()
		}
	}()
	if err := os.MkdirAll(string(d), 0o755); err != nil {
		return nil, nil, fmt.Errorf("--out: %w", err)
	}
	if locked, err := j.lock.TryLock(); !locked {
		return nil, nil, errors.Join(fmt.Errorf("another process is training in %s; wait for it, or give another --out", d), err)
	}
	if resume {
		if state, err = d.readCheckpoint(spec, job); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, nil, fmt.Errorf("%s: %w; to start over, leave out --resume", d.path(checkpointFile), err)
		}
	}
	outdated := []string{replay.ModelFile, replay.ONNXFile}
	if state == nil {
		state, outdated = job.Initial(), resultFiles
	}
	if err := d.putAside(outdated); err != nil {
		return nil, nil, err
	}
	if j.spec, err = proto.Marshal(spec); err != nil {
		return nil, nil, err
	}
	// The metrics may run ahead of the checkpoint, and those rounds will come again.
	kept := []byte("round,train_loss,validation_loss,validation_accuracy\n")
	if old, err := os.ReadFile(d.path(metricsFile)); err == nil && state.Round > 0 {
		lines := slices.Collect(bytes.Lines(old))
		kept = bytes.Join(lines[:min(len(lines), 1+state.Round)], nil)
	}
	if err := errors.Join(d.writeMessage(replay.SpecFile, spec), j.writeCheckpoint(state)); err != nil {
		return nil, nil, err
	}
	if j.metrics, err = d.appendTo(metricsFile, kept); err == nil {
		j.events, err = d.appendTo(tensorboard.FileName, append(tensorboard.Start(time.Now()), eventsOf(time.Now(), kept)...))
	}
	return j, state, err
}

// putAside moves an earlier run's files out of the way. They must not pass for this
// run's, and must not be lost to a forgotten --resume.
func (d outDir) putAside(names []string) error {
	names = slices.DeleteFunc(slices.Clone(names), func(name string) bool { _, err := os.Lstat(d.path(name)); return err != nil })
	for _, name := range names {
		if err := errors.Join(os.MkdirAll(d.path(previousDir), 0o755), os.Rename(d.path(name), d.path(filepath.Join(previousDir, name)))); err != nil {
			return err
		}
	}
	return nil
}

func (d outDir) readCheckpoint(spec *assayv1.JobSpec, job *training.Job) (*training.State, error) {
	file, err := os.ReadFile(d.path(checkpointFile))
	if err != nil {
		return nil, err
	}
	sum, body := file[:min(len(file), len(blob.Hash{}))], file[min(len(file), len(blob.Hash{})):]
	encoded, n := protowire.ConsumeBytes(body)
	var earlier assayv1.JobSpec
	if !bytes.Equal(blob.Sum(body).Bytes(), sum) || n < 0 || proto.Unmarshal(encoded, &earlier) != nil {
		return nil, errors.New("it is damaged")
	}
	if field := jobspec.Departure(&earlier, spec); field != "" {
		return nil, fmt.Errorf("it is of a job that differs in %s", field)
	}
	return job.Restore(body[n:])
}

// record notes the round that s has just finished, and saves s every so often.
func (j *journal) record(s *training.State, validated bool) error {
	validation := ","
	if validated {
		validation = fmt.Sprintf("%.7g,%.7g", s.Validation.Loss, s.Validation.Accuracy)
	}
	line, now := fmt.Appendf(nil, "%d,%g,%s\n", s.Round, s.Loss, validation), time.Now()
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
	return j.dir.write(checkpointFile, append(blob.Sum(body).Bytes(), body...))
}

// close keeps the metrics of a run that has failed. One that has not has saved them.
func (j *journal) close() {
	for _, a := range []*appended{j.metrics, j.events} {
		if a != nil {
			_, _ = a.Flush(), a.file.Close()
		}
	}
	_ = j.lock.Close()
}
