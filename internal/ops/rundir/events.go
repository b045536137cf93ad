package rundir

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"regexp"
	"time"

	"github.com/assay/assay/internal/job/quality"
	"github.com/assay/assay/internal/ops/tensorboard"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// LossTag is the name of the training loss in TensorBoard. The step of every event is the number of rounds that had
// been completed.
const LossTag = "train/loss"

// ScoreEvents encodes TensorBoard events for the loss and the accuracy on one split, such as "test". It leaves out a
// value that was not measured.
func ScoreEvents(at time.Time, split string, step int, s quality.Score) (events []byte) {
	if s.Loss != nil {
		events = tensorboard.Scalar(at, split+"/loss", step, *s.Loss)
	}
	if s.Accuracy != nil {
		events = append(events, tensorboard.Scalar(at, split+"/accuracy", step, *s.Accuracy)...)
	}
	return events
}

// FinalEvents encodes TensorBoard events for a job's final validation and test scores. It returns nil unless the job
// has succeeded.
func FinalEvents(at time.Time, job *assayv1.Job) []byte {
	if job.GetState() != assayv1.JobState_JOB_STATE_SUCCEEDED {
		return nil
	}
	scores, step := quality.ScoresOf(job), int(cmp.Or(job.GetKeptRound(), job.GetRound()))
	return append(ScoreEvents(at, "validation", step, scores.Validation), ScoreEvents(at, "test", step, scores.Test)...)
}

// FirstEvents encodes the records with which a run's event file starts.
func FirstEvents(at time.Time) []byte {
	return append(tensorboard.Start(at), tensorboard.Restart(at)...)
}

// An open TensorBoard never reads the start of a file again, and goes on only to files whose names sort later. So each
// run, resume and download writes an event file under a new name. One of TensorBoard's two readers also stops for good
// if the file that it is reading disappears, so an empty file takes the place of the earlier one for a while.

var eventFileName = regexp.MustCompile(`^` + regexp.QuoteMeta(tensorboard.FileName) + `(\.\d{16})?$`)

// eventFiles lists the directory's event files that hold events, and the empty ones that no TensorBoard still needs.
func (d Dir) eventFiles() (written, spent []string) {
	const longestReloadInterval = 10 * time.Minute
	entries, _ := os.ReadDir(string(d)) // The directory need not exist yet.
	for _, entry := range entries {
		if !eventFileName.MatchString(entry.Name()) {
			continue
		}
		switch info, err := entry.Info(); {
		case err != nil:
		case info.Size() > 0:
			written = append(written, entry.Name())
		case time.Since(info.ModTime()) > longestReloadInterval:
			spent = append(spent, entry.Name())
		}
	}
	return written, spent
}

// emptyEventFiles puts an empty file in the place of each named event file, and removes the empty files that are spent.
func (d Dir) emptyEventFiles(names []string) (err error) {
	_, spent := d.eventFiles()
	for _, name := range spent {
		err = errors.Join(err, os.Remove(d.Path(name)))
	}
	for _, name := range names {
		err = errors.Join(err, d.Write(name, nil))
	}
	return err
}

// NextEventFile empties the directory's event files, and returns the name for the file that replaces them.
func (d Dir) NextEventFile() (string, error) {
	written, _ := d.eventFiles()
	return fmt.Sprintf("%s.%016d", tensorboard.FileName, time.Now().UnixMicro()), d.emptyEventFiles(written)
}
