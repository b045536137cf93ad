package coordinator

import (
	"context"
	"strings"
	"testing"

	"github.com/assay/assay/internal/peer"
	"github.com/assay/assay/internal/training"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// skewFrom is wrong by a little, from this round on.
func skewFrom(round int) peer.Compute {
	return func(ctx context.Context, w *peer.Work) (training.Update, error) {
		update, err := peer.Honest(ctx, w)
		if err == nil && w.Task.Round >= round {
			update[0] += 1e-4
		}
		return update, err
	}
}

func convictions(n int) func(*assayv1.Job) bool {
	return func(j *assayv1.Job) bool { return len(j.GetConvicted()) >= n }
}

func TestARewindSurvivesAFailover(t *testing.T) {
	c, g := newCluster(t, 3), newGate(50)
	cheat := c.worker(g.before(skewFrom(50)))
	c.workers(2, g.before(peer.Honest))
	c.verifier(peer.Honest)
	s := c.submit(small(t, "rounds: 400\nmin_workers: 3"))
	s.await("a seal", sealed(50))
	g.open()

	// With the cheat banned, the job lacks a worker, and stays where it was rewound to.
	s.await("the conviction", convictions(1))
	c.leader().stop()
	if job := s.await("a new leader", convictions(1)); job.GetSealedRound() >= 50 || job.GetRewinds() != 1 {
		t.Errorf("at round %d after %d rewinds", job.GetSealedRound(), job.GetRewinds())
	}
	cheat.stop()
	if <-cheat.start().ended; cheat.err == nil || !strings.Contains(cheat.err.Error(), "banned") {
		t.Errorf("the new leader told the cheat %v", cheat.err)
	}
	c.worker(peer.Honest)
	if s.succeed(cheat); c.record(cheat).GetEarned() != 0 {
		t.Errorf("the cheat earned %d", c.record(cheat).GetEarned())
	}
}

func TestAnAbsurdRateFailsAndConvictsNobody(t *testing.T) {
	for _, optimizer := range []string{"{adam: {lr: 1e9}}", "{sgd: {lr: 1e30}}"} {
		c := newCluster(t, 1)
		c.workers(3, peer.Honest)
		c.verifier(peer.Honest)
		s := c.submit(small(t, "optimizer: "+optimizer))
		job, want := s.end(), s.Train(t)
		if job.GetState() != assayv1.JobState_JOB_STATE_FAILED || job.GetReason() != want.Diverged.Error() {
			t.Errorf("%v: %s, want %v", job.GetState(), job.GetReason(), want.Diverged)
		}
	}
}
