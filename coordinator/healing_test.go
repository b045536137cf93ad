package coordinator

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/node/peer"
	"github.com/assay/assay/internal/testkit/idxtest"
	"github.com/assay/assay/internal/testkit/jobtest"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// skewFrom returns a Compute whose updates are slightly wrong from the given round on.
func skewFrom(round int) peer.Compute {
	return func(ctx context.Context, w *peer.Work) (training.Update, error) {
		update, err := peer.Honest(ctx, w)
		if err == nil && w.Task.Round >= round {
			update[0] += 1e-4
		}
		return update, err
	}
}

// once returns a Compute that adds change to one value of its updates in the given round, and is otherwise honest.
func once(round int, change float32) peer.Compute {
	return func(ctx context.Context, w *peer.Work) (training.Update, error) {
		update, err := peer.Honest(ctx, w)
		if err == nil && w.Task.Round == round {
			update[0] += change
		}
		return update, err
	}
}

// noDraws is a line for a job file, with an audit rate so low that the random draw picks no task. In a free cluster,
// such a job catches a cheat only by the audits that are certain, and never by luck.
const noDraws = "\naudit_rate: 1e-12"

func free(c *Config) { c.Price = 0 }

func conviction(j *assayv1.Job) bool { return len(j.GetConvicted()) > 0 }

func TestARewindSurvivesAFailover(t *testing.T) {
	c, g := newCluster(t, 3), newBarrier(50)
	cheat := c.worker(g.before(skewFrom(50)))
	c.workers(2, g.before(peer.Honest))
	c.verifier()
	s := c.submit(small(t, "rounds: 400\nmin_workers: 3"))
	s.await("a seal", sealed(50))
	g.open()

	// With the cheat banned, the job lacks a worker, and stays where it was rewound to.
	s.await("the conviction", conviction)
	c.leader().stop()
	if job := s.await("a new leader", conviction); job.GetSealedRound() >= 50 || job.GetRewinds() != 1 {
		t.Errorf("at round %d after %d rewinds", job.GetSealedRound(), job.GetRewinds())
	}
	cheat.stop()
	<-cheat.start().ended
	if cheat.err == nil || !strings.Contains(cheat.err.Error(), "banned") {
		t.Errorf("the new leader told the cheat %v", cheat.err)
	}
	c.worker(peer.Honest)
	s.succeed(cheat)
	if c.record(cheat).GetEarned() != 0 {
		t.Errorf("the cheat earned %d", c.record(cheat).GetEarned())
	}
}

func TestAnAbsurdRateFailsAndConvictsNobody(t *testing.T) {
	for _, optimizer := range []string{"{adam: {lr: 1e9}}", "{sgd: {lr: 1e30}}"} {
		c := newCluster(t, 1)
		c.workers(3, peer.Honest)
		c.verifier()
		s := c.submit(small(t, "optimizer: "+optimizer))
		job, want := s.end(), s.Train(t)
		if job.GetState() != assayv1.JobState_JOB_STATE_FAILED || job.GetReason() != want.Diverged.Error() {
			t.Errorf("%v: %s, want %v", job.GetState(), job.GetReason(), want.Diverged)
		}
	}
}

func TestWhatIsAlwaysAudited(t *testing.T) {
	for name, cheat := range map[string]peer.Compute{
		"probation": once(9, 1e-4), "an outlier": once(30, 100), "the last task": once(59, 1e-4),
		"the evaluation": once(60, 1e-4),
		"a claim of divergence": func(ctx context.Context, w *peer.Work) (training.Update, error) {
			if w.Task.Round == 30 {
				return nil, nil
			}
			return peer.Honest(ctx, w)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, 1, free)
			w := c.worker(cheat)
			c.verifier()
			s := c.submit(small(t, "rounds: 60\nslots: 1"+noDraws))
			s.await("the conviction", conviction)
			c.worker(peer.Honest)
			s.succeed(w)
		})
	}
}

func TestCheatingAndRunningIsCaught(t *testing.T) {
	c, g := newCluster(t, 1, free), newBarrier(31)
	cheat := c.worker(g.before(once(30, 1e-4)))
	s := c.submit(small(t, "rounds: 60\nslots: 1"+noDraws))
	g.await(t)
	cheat.stop()
	s.await("the conviction", conviction)
	c.worker(peer.Honest)
	s.succeed(cheat)
}

func TestACheatThatGoesQuietIsCaughtAfterAFailover(t *testing.T) {
	// The first segment closes after 100 rounds at the latest, and is sealed once the next round is done.
	c, quiet, others := newCluster(t, 3, free), newBarrier(101), newBarrier(101)
	cheat := c.worker(quiet.before(once(100, 1e-4)))
	c.worker(others.before(peer.Honest))
	s := c.submit(small(t, "rounds: 150\nslots: 2"+noDraws))
	quiet.await(t)
	s.await("a seal or the conviction", func(j *assayv1.Job) bool { return sealed(100)(j) || conviction(j) })
	c.leader().stop()
	cheat.stop()
	others.open()
	s.succeed(cheat)
}

func TestAConvictionHealsRunningJobsAndMarksFinishedOnes(t *testing.T) {
	c := newCluster(t, 1, free)
	var stopAt atomic.Int64
	stopAt.Store(51)
	cheat := c.worker(func(ctx context.Context, w *peer.Work) (training.Update, error) {
		if w.Job.Rounds == 1 {
			return skewFrom(0)(ctx, w)
		} else if int64(w.Task.Round) == stopAt.Load() {
			return nil, errors.New("not now")
		}
		return once(30, 1e-4)(ctx, w)
	})
	finished := c.submit(small(t, "rounds: 50\nslots: 1"+noDraws))
	if finished.end().GetModelHash() == finished.Train(t).Hash {
		t.Fatal("the cheat changed nothing")
	}
	running := c.submit(small(t, "rounds: 150\nslots: 1"+noDraws))
	beyond := c.submit(small(t, "rounds: 150\nslots: 1\nheal_window: 10"+noDraws))
	for _, round := range []uint32{51, 70} {
		stopAt.Store(int64(round))
		running.await("a seal", sealed(round))
		beyond.await("a seal", sealed(round))
	}

	caught := c.submit(small(t, "rounds: 1\nslots: 1"))
	caught.await("the conviction", conviction)
	c.worker(peer.Honest)
	caught.succeed(cheat)
	running.succeed(cheat)
	// Of the cheat's 50 tasks, the first 10 and the last were audited, and a few for suspicion. The guard has all tasks
	// audited until 7 have passed, and training may be 16 rounds ahead of those audits.
	if n := finished.end(cheat).GetSuspectTasks(); n < 20 || n > 39 {
		t.Errorf("the finished job has %d suspect tasks", n)
	}
	if job := beyond.end(cheat); job.GetSuspectTasks() == 0 || job.GetModelHash() == beyond.Train(t).Hash {
		t.Errorf("a cheat from beyond the heal window left %d suspect tasks", job.GetSuspectTasks())
	}
}

func TestALieThatEndsTheJobIsCaughtWithoutARerun(t *testing.T) {
	c := newCluster(t, 1, free)
	cheat := c.worker(func(ctx context.Context, w *peer.Work) (training.Update, error) {
		update, err := peer.Honest(ctx, w)
		if w.Task == (training.Task{Round: 30}) && err == nil {
			update[len(update)-1] = 1e30 // the loss
		}
		return update, err
	})
	s := c.submit(small(t, "rounds: 60\nslots: 2"+noDraws))
	s.await("the conviction", conviction)
	c.worker(peer.Honest)
	if job := s.succeed(cheat); job.GetRewinds() != 1 {
		t.Errorf("%d rewinds", job.GetRewinds())
	}
}

func TestAJobIsRerunBeforeItFailsAsDiverged(t *testing.T) {
	// Equal rows give equal updates. By round 50 such updates have been suspected in vain so often that the cheat's are
	// no longer audited, and the cheat's last task is honest. The median has no guard, and the cheat has all slots.
	ones := idxtest.Encode(slices.Repeat([]float32{1}, 10), 10)
	data := idxtest.Folder(t, map[string][]byte{"train-images": ones, "train-labels": ones})
	c := newCluster(t, 1, free)
	cheat := c.worker(once(50, 1e15))
	const settings = "model: {linear: {}}\nrounds: 60\nslots: 3\naggregation: {median: {}}\noptimizer: {sgd: {}}"
	s := c.submit(jobtest.Load(t, fmt.Sprintf("dataset: {source: %q}\n%s%s", data, settings, noDraws)))
	s.await("the conviction", conviction)
	c.worker(peer.Honest)
	if job := s.succeed(cheat); job.GetRewinds() != 2 {
		t.Errorf("%d rewinds, want one for the rerun and one for the conviction", job.GetRewinds())
	}
}

func TestAPardonedWorkerWorksAgain(t *testing.T) {
	var mended atomic.Bool
	c := newCluster(t, 1)
	faulty := c.worker(func(ctx context.Context, w *peer.Work) (training.Update, error) {
		if mended.Load() {
			return peer.Honest(ctx, w)
		}
		return skewFrom(0)(ctx, w)
	})
	s := c.submit(small(t, "rounds: 20"))
	s.await("the conviction", conviction)
	faulty.refused("banned")
	pardon := func() error {
		_, err := assayv1.NewClusterServiceClient(c.dial(0)).PardonPeer(t.Context(),
			&assayv1.PardonPeerRequest{PeerId: faulty.id})
		return err
	}
	jobtest.Check(t, pardon())
	wantStatus(t, pardon(), codes.NotFound, "there is no ban")

	faulty.stop()
	mended.Store(true)
	faulty.start()
	s.succeed(faulty)
	if c.record(faulty).GetEarned() != s.Cost() || c.record(faulty).GetConvictions() != 1 {
		t.Errorf("%v", c.record(faulty))
	}
}
