// Package jobtest holds the helpers that tests share. It builds jobs from the text of a job file, and trains them in
// the test's own process to get the result that a cluster must also reach.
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

// Size chooses the size of a test: long under make test-long, and short otherwise.
func Size[T any](short, long T) T {
	if Long() {
		return long
	}
	return short
}

// OnlyLong skips the calling test unless the tests run at full size, as under make test-long.
func OnlyLong(t *testing.T) {
	t.Helper()
	if !Long() {
		t.Skip("make test-long runs this")
	}
}

// Lacking skips a test because the named program is not installed. In CI and under make test-long, where every program
// must be present, Lacking fails the test instead.
func Lacking(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("CI") == "true" || Long() {
		t.Fatalf("%s is not installed", what)
	}
	t.Skipf("%s is not installed", what)
}

// Check fails the test immediately if err is not nil.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Eventually polls until done reports true. It fails the test only after a time so long that the wait must be a hang.
// what names the awaited event in that failure.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), Size(5*time.Minute, 20*time.Minute))
	defer cancel()
	for !done() {
		if wait.For(ctx, 10*time.Millisecond) != nil {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// File writes text to a temporary file named job.yaml, and returns its path.
func File(t testing.TB, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "job.yaml")
	Check(t, os.WriteFile(path, []byte(text), 0o644))
	return path
}

// A Job is a resolved job, together with its spec and a function that fetches its shards and model files.
type Job struct {
	*training.Job
	Spec  *assayv1.JobSpec
	Fetch dataset.Fetch
}

// Load resolves the job in the given job file text, and reads its data into memory. Any error fails the test.
func Load(t testing.TB, text string) *Job {
	t.Helper()
	j, err := Try(t, text)
	Check(t, err)
	return j
}

// Try is like Load, but returns the error if the job is refused.
func Try(t testing.TB, text string) (*Job, error) {
	t.Helper()
	file, err := jobfile.Read(File(t, text))
	if err != nil {
		return nil, err
	}
	data, err := ingest.InMemory(t.Context(), ingest.ForJob(file.Spec))
	Check(t, err)
	files := map[blob.Hash][]byte{}
	put := func(content []byte) (blob.Hash, error) {
		hash := blob.Sum(content)
		files[hash] = content
		return hash, nil
	}
	if err := file.PutModel(put); err != nil {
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

// Cost returns the number of arithmetic operations needed to compute each of the job's tasks once.
func (j *Job) Cost() (total uint64) {
	tasks := j.Evaluation()
	for round := j.First; round < j.Rounds; round++ {
		tasks = append(tasks, j.Round(round, 0)...)
	}
	for _, task := range tasks {
		total += j.Operations(task)
	}
	return total
}

// Engine returns a single-threaded kernel engine with the fastest kernels that this CPU supports.
func Engine(t testing.TB) *kernel.Engine {
	t.Helper()
	e, err := kernel.Detect(1)
	Check(t, err)
	return e
}

// CPU returns a training machine that computes on this CPU, with one thread.
func CPU(t testing.TB) training.Machine { return training.CPU(Engine(t)) }

// A Result holds the final state and metrics of a job that was trained in the test's process.
type Result struct {
	*training.State
	training.Metrics
	// Hash is the model hash of the job's result. KeptRound is 0 unless the job keeps its best model.
	Hash      string
	KeptRound int
	// Diverged is the error that stopped training, or nil if the job succeeded.
	Diverged error
}

// Train trains the job from its initial weights to its end, on the CPU.
func (j *Job) Train(t testing.TB) Result {
	t.Helper()
	state, err := j.Start(j.Fetch)
	Check(t, err)
	return j.Finish(state, CPU(t))
}

// Finish trains the job on machine m from the state s to its end, and then evaluates the model.
func (j *Job) Finish(s *training.State, m training.Machine) Result {
	solo, r := j.NewSolo(s, m, j.Fetch), Result{State: s}
	defer solo.Close()
	for j.Trains(s) && r.Diverged == nil {
		r.Diverged = solo.Round()
	}
	if r.Diverged == nil {
		r.Metrics, r.Diverged = solo.Evaluate()
	}
	weights := s.Weights
	if j.KeepBest && r.Diverged == nil {
		weights, r.KeptRound = solo.Result.Weights, solo.Result.Round
	}
	r.Hash = j.ModelHash(training.Hash(weights)).String()
	return r
}
