package referee

import (
	"bytes"
	"context"
	"os"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/coordinator/internal/audit"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/testkit/jobtest"
)

func TestMain(m *testing.M) {
	if len(os.Args) == 2 && os.Args[1] == Flag {
		Serve()
	}
	os.Exit(m.Run())
}

// A subject is a job with a queue in a pool.
type subject struct {
	*Queue
	weights []float32
	want    blob.Hash
}

func newSubjects(t *testing.T, settings ...string) (subjects []subject) {
	var fetch dataset.Fetch // the jobs share their data
	pool := NewPool(Config{Threads: 1, Fetch: func(context.Context) dataset.Fetch { return fetch }})
	for _, text := range settings {
		job := jobtest.Load(t, "dataset: {name: mnist-small}\nmodel: {linear: {}}\n"+text)
		fetch = job.Fetch
		spec, err := proto.Marshal(job.Spec)
		jobtest.Check(t, err)
		s := subject{weights: job.Initial().Weights}
		s.Queue = pool.NewQueue(&jobspec.Brief{Job: job.Job, ID: text, Spec: spec}, 0)
		t.Cleanup(s.Close)
		if job.Local.Steps == 0 {
			executor := job.NewExecutor(jobtest.CPU(t), job.Fetch)
			update, err := executor.Run(s.weights, training.Task{}, nil)
			executor.Close()
			jobtest.Check(t, err)
			s.want = training.Hash(update)
		}
		subjects = append(subjects, s)
	}
	return subjects
}

func (s subject) run(ctx context.Context, examiner audit.Examiner) (Result, error) {
	return s.Recompute(ctx, Order{
		Weights: bytes.NewReader(codec.Bytes(s.weights)), WeightsHash: training.Hash(s.weights), Examiner: examiner,
	})
}

func (s subject) wantRight(t *testing.T, examiner audit.Examiner) {
	t.Helper()
	if got, err := s.run(t.Context(), examiner); err != nil || got.Hash != s.want || !got.OnCPU {
		t.Errorf("job %q: got %+v and the error %v", s.job.ID, got, err)
	}
}

func TestJobsShareAFewChildren(t *testing.T) {
	subjects := newSubjects(t, "seed: 1", "seed: 2", "seed: 3", "seed: 4", "seed: 5")
	for _, examiner := range []audit.Examiner{audit.Leader, audit.LeaderAgain, audit.Leader} {
		for _, s := range subjects {
			s.wantRight(t, examiner)
		}
	}
	if children := len(subjects[0].pool.idle); children > mostChildren {
		t.Errorf("%d children are left", children)
	}
}

func TestAChildsCrashEndsOnlyItsTask(t *testing.T) {
	s := newSubjects(t, "seed: 1")[0]
	s.wantRight(t, audit.Leader)
	s.pool.idle[0].Interrupt()
	if _, err := s.run(t.Context(), audit.Leader); err == nil || !strings.Contains(err.Error(), "child process") {
		t.Errorf("the error is %v", err)
	}
	s.wantRight(t, audit.Leader)
}

func TestDamagedWeightsGiveNoResult(t *testing.T) {
	s := newSubjects(t, "seed: 1")[0]
	_, err := s.Recompute(t.Context(), Order{
		Weights: bytes.NewReader(codec.Bytes(s.weights)), WeightsHash: blob.Hash{1}, Examiner: audit.Leader,
	})
	if err == nil || !strings.Contains(err.Error(), "damaged") {
		t.Errorf("the error is %v", err)
	}
}

func TestALongTaskHoldsUpNoOtherJobAndCanBeStopped(t *testing.T) {
	subjects := newSubjects(t, "batch_size: 4000\nrounds: 1\nlocal: {steps: 65536}", "seed: 1")
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() {
		_, err := subjects[0].run(ctx, audit.Leader)
		ended <- err
	}()
	jobtest.Eventually(t, "the long task", func() bool { return subjects[0].Len() == 1 })
	subjects[1].wantRight(t, audit.Leader)
	cancel()
	if err := <-ended; err == nil {
		t.Errorf("the long task ended with the error %v", err)
	}
}
