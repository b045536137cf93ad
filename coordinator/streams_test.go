package coordinator

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/node/peer"
	"github.com/assay/assay/internal/sys/wait"
	"github.com/assay/assay/internal/testkit/idxtest"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/wire/protocol"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

func TestAnyNumberOfWorkersGivesOneModel(t *testing.T) {
	notShort(t)
	for workers, tolerated := range map[int]uint32{1: 0, 3: 0, 4: 1, 7: 2, 9: 2} {
		t.Run(fmt.Sprint(workers), func(t *testing.T) {
			c := newCluster(t, 1)
			team := c.workers(workers, peer.Honest)
			s := c.submit(small(t, "rounds: 30"))
			job := s.succeed()
			if job.GetToleratedWorkers() > tolerated || job.GetTasks() != 30*7+1 || job.GetRewinds() != 0 {
				t.Errorf("tolerates %d workers, with %d tasks and %d rewinds",
					job.GetToleratedWorkers(), job.GetTasks(), job.GetRewinds())
			}
			// A model goes to a worker once a round, however many slots it holds.
			if most := uint64(4 * s.Model.Size() * 31 * workers); job.GetBytesDown() > most || job.GetBytesDown() == 0 {
				t.Errorf("%d bytes of models, want at most %d", job.GetBytesDown(), most)
			}
			var earned uint64
			for _, w := range team {
				earned += c.record(w).GetEarned()
			}
			if earned != s.Cost() || job.GetSpent() != earned {
				t.Errorf("spent %d and earned %d, want %d", job.GetSpent(), earned, s.Cost())
			}
		})
	}
}

func TestModelsPastTheMessageLimit(t *testing.T) {
	// The model has a layer of 1024 x 1025 floats, and takes 100 MB in the long form.
	hidden := jobtest.Size("1025", "1025, 25000")
	c := newCluster(t, 3)
	c.workers(2, peer.Honest)
	c.verifier()
	c.submit(jobtest.Load(t,
		fmt.Sprintf("dataset: {source: %q}\nmodel: {mlp: {hidden: [%s]}}\nrounds: 3\nslots: 2\nbatch_size: 4",
			idxtest.Noise(t, 20, 4, 1024), hidden))).succeed()
}

func TestALongTaskIsAccepted(t *testing.T) {
	notShort(t)
	// In the long form, the task lasts three times the longest silence that any part of the cluster tolerates.
	lasts := jobtest.Size(4*protocol.NoticeInterval, 3*2*protocol.KeepaliveTime)
	c, computed := newCluster(t, 1), 0
	w := c.worker(func(ctx context.Context, w *peer.Work) (training.Update, error) {
		computed++
		if w.Task.Round == 1 {
			_ = wait.For(ctx, lasts+time.Second)
		}
		return peer.Honest(ctx, w)
	})
	c.submit(small(t, "rounds: 3\nslots: 1")).succeed()
	w.stop()
	if computed != 4 {
		t.Errorf("%d tasks were computed, want 3 and the evaluation", computed)
	}
}

func TestAFrozenWorkersTaskGoesToAnother(t *testing.T) {
	c := newCluster(t, 1)
	g := newBarrier(5)
	frozen := c.worker(g.before(peer.Honest))
	c.workers(2, peer.Honest)
	s := c.submit(small(t, "rounds: 20"))
	g.await(t)
	s.succeed()

	// The worker's late results prove nothing against it, so it gets work again.
	g.open()
	before := c.record(frozen).GetTasks()
	c.submit(small(t, "rounds: 50")).succeed()
	if c.record(frozen).GetTasks() == before {
		t.Error("the worker got no work after it thawed")
	}
}

func TestAJobWaitsForItsWorkersAndSaysWhy(t *testing.T) {
	c, g := newCluster(t, 1), newBarrier(15)
	first := c.worker(g.before(peer.Honest))
	s := c.submit(small(t, "rounds: 30\nmin_workers: 2"))
	waitsWith := func(connected int) {
		s.await("a wait", func(j *assayv1.Job) bool {
			return j.GetState() == assayv1.JobState_JOB_STATE_WAITING &&
				strings.Contains(j.GetReason(), fmt.Sprintf("%d connected, and min_workers is 2", connected))
		})
	}
	waitsWith(1)
	if got := c.record(first).GetStatus(); !strings.Contains(got, "idle until more workers join") {
		t.Errorf("the idle worker is told %q", got)
	}
	second := c.worker(g.before(peer.Honest))
	g.await(t)
	first.stop()
	second.stop()
	waitsWith(0)
	s.await("pay for the finished rounds", func(j *assayv1.Job) bool { return j.GetSealedRound() == 15 })
	g.open()
	first.start()
	second.start()
	s.succeed()
}

func TestAKeyThatConnectsAgainHasWorkAtOnce(t *testing.T) {
	c, g := newCluster(t, 1), newBarrier(5)
	old := c.worker(g.before(peer.Honest))
	s := c.submit(small(t, "rounds: 10"))
	g.await(t)
	// The old stream is still open, as after a crash that sent no goodbye.
	dir := t.TempDir()
	copyFile(t, old.dir, dir, peer.KeyFile)
	(&process{t: t, run: func(ctx context.Context) error {
		return peer.Run(ctx, peer.Config{Coordinators: c.addrs, DataDir: dir, Logger: logger(t, "again")},
			assayv1.Role_ROLE_WORKER, peer.Honest)
	}}).start()
	s.succeed()
	<-old.ended
	if old.err == nil || !strings.Contains(old.err.Error(), "another process") {
		t.Errorf("the old process ended with %v", old.err)
	}
}

func TestADeclinedTaskGoesToAnother(t *testing.T) {
	c := newCluster(t, 1)
	c.worker(func(context.Context, *peer.Work) (training.Update, error) { return nil, fmt.Errorf("out of memory") })
	c.worker(peer.Honest)
	c.submit(small(t, "rounds: 10")).succeed()
}

func TestJobsShareWorkers(t *testing.T) {
	c := newCluster(t, 1)
	endless := c.submit(small(t, "rounds: 1000000"))
	c.workers(2, peer.Honest)
	c.verifier()
	endless.await("its start", func(j *assayv1.Job) bool { return j.GetRound() > 0 })
	a, b := c.submit(small(t, "rounds: 40\nseed: 2")), c.submit(small(t, "rounds: 40\nslots: 3"))
	a.succeed()
	b.succeed()

	job := endless.cancel()
	if want := small(t, fmt.Sprint("rounds: ", job.GetRound())).Train(t).Hash; job.GetModelHash() != want {
		t.Errorf("%s after %d rounds, want %s", job.GetModelHash(), job.GetRound(), want)
	}
}
