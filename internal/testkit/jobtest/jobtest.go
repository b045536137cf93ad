// Package jobtest makes jobs from the text of a job file, and trains them in this
// process to give the result that a cluster must reach. It is for tests only.
package jobtest

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/assay/assay/internal/data/ingest"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/kernel"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/jobfile"
	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/sys/wait"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// Long reports whether tests are to run at full size, as under make test-long.
func Long() bool { return os.Getenv("ASSAY_TEST_LONG") != "" }

// Size returns long if tests run at full size, and otherwise short.
func Size[T any](short, long T) T {
	if Long() {
		return long
	}
	return short
}

// OnlyLong skips a test that has no short form.
func OnlyLong(t *testing.T) {
	t.Helper()
	if !Long() {
		t.Skip("make test-long runs this")
	}
}

// Lacking skips a test for want of something, unless everything must be there.
func Lacking(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("CI") == "true" || Long() {
		t.Fatalf("%s is not installed", what)
	}
	t.Skipf("%s is not installed", what)
}

// Check ends the test on an error.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Eventually waits until done reports true. It gives up only on what must be a hang.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), Size(2*time.Minute, 20*time.Minute))
	defer cancel()
	for !done() {
		if wait.For(ctx, 10*time.Millisecond) != nil {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// File writes a job file, and returns its path.
func File(t testing.TB, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "job.yaml")
	Check(t, os.WriteFile(path, []byte(text), 0o644))
	return path
}

// A Job is a resolved job with its data.
type Job struct {
	*training.Job
	Spec  *assayv1.JobSpec
	Fetch dataset.Fetch
}

// Load reads a job, and its data.
func Load(t testing.TB, text string) *Job {
	t.Helper()
	j, err := Try(t, text)
	Check(t, err)
	return j
}

// Try is Load for a job that may be refused.
func Try(t testing.TB, text string) (*Job, error) {
	t.Helper()
	file, err := jobfile.Read(File(t, text))
	if err != nil {
		return nil, err
	}
	data, err := ingest.InMemory(t.Context(), ingest.Config{Spec: file.Spec.GetDataset(), Context: int(file.Spec.GetModel().GetGpt().GetContext())})
	Check(t, err)
	files := map[blob.Hash][]byte{}
	if err := file.PutModel(func(file []byte) (blob.Hash, error) { files[blob.Sum(file)] = file; return blob.Sum(file), nil }); err != nil {
		return nil, err
	}
	j := &Job{Fetch: func(hash blob.Hash) ([]byte, error) {
		if file, found := files[hash]; found {
			return file, nil
		}
		return data.Fetch(hash)
	}}
	j.Spec, j.Job, err = jobspec.Resolve(file.Spec, data.Manifest, j.Fetch)
	return j, err
}

// Cost returns the operations of computing each of the job's tasks once.
func (j *Job) Cost() (total uint64) {
	tasks := j.Evaluation()
	for round := range j.Rounds {
		tasks = append(tasks, j.Round(round, 0)...)
	}
	for _, task := range tasks {
		total += j.Operations(task)
	}
	return total
}

// Engine returns the fastest engine, on one thread.
func Engine(t testing.TB) *kernel.Engine {
	t.Helper()
	e, err := kernel.Detect(1)
	Check(t, err)
	return e
}

// CPU returns the machine of Engine.
func CPU(t testing.TB) training.Machine { return training.CPU(Engine(t)) }

// A Result is what training came to.
type Result struct {
	*training.State
	training.Metrics
	Hash string
	// Diverged is why the job failed, if it did.
	Diverged error
}

// Train runs the whole job.
func (j *Job) Train(t testing.TB) Result { return j.Finish(j.Initial(), CPU(t)) }

// Finish runs the job from s to its end.
func (j *Job) Finish(s *training.State, m training.Machine) Result {
	solo, r := j.NewSolo(s, m, j.Fetch), Result{State: s}
	defer solo.Close()
	for s.Round < j.Rounds && r.Diverged == nil {
		r.Diverged = solo.Round()
	}
	if r.Diverged == nil {
		r.Metrics, r.Diverged = solo.Evaluate()
	}
	r.Hash = training.Hash(s.Weights).String()
	return r
}
