package coordinator

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/node/peer"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/internal/wire/jobinfo"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

func copyFile(t *testing.T, from, to, name string) {
	data, err := os.ReadFile(filepath.Join(from, name))
	jobtest.Check(t, err)
	jobtest.Check(t, os.WriteFile(filepath.Join(to, name), data, 0o600))
}

func sealed(round uint32) func(*assayv1.Job) bool {
	return func(j *assayv1.Job) bool { return j.GetSealedRound() >= round }
}

func TestWorkAfterTheLastSealIsPaidOnce(t *testing.T) {
	// On a busy machine, a seal may happen to fall just before the leader stops.
	for range 3 {
		if failOverAfterASeal(t) {
			return
		}
	}
	t.Error("no work was ever unsealed when the leader stopped")
}

// failOverAfterASeal stops the leader of a running job, and checks the job's cost. It reports whether any work had to
// be done twice.
func failOverAfterASeal(t *testing.T) bool {
	c, g := newCluster(t, 3), newBarrier(130)
	var redone atomic.Bool
	c.workers(3, g.before(func(ctx context.Context, w *peer.Work) (training.Update, error) {
		if closed(g.opened) && w.Task.Round < g.round-1 {
			redone.Store(true)
		}
		return peer.Honest(ctx, w)
	}))
	s := c.submit(small(t, "rounds: 150"))
	s.await("a seal", sealed(1))

	// This watcher's coordinator does not lead, and so outlives the leader.
	leader := c.leader()
	follower := 0
	if c.coordinators[0] == leader {
		follower = 1
	}
	watch, err := assayv1.NewJobServiceClient(c.dial(follower)).WatchJob(t.Context(),
		&assayv1.WatchJobRequest{Id: s.id})
	jobtest.Check(t, err)
	g.await(t)
	leader.stop()
	g.open()
	for last := new(assayv1.WatchJobResponse); !jobinfo.Ended(last.GetJob()); {
		last, err = watch.Recv()
		jobtest.Check(t, err)
	}
	if job := s.succeed(); job.GetSpent() != s.Cost() {
		t.Errorf("spent %d, want %d", job.GetSpent(), s.Cost())
	}
	return redone.Load()
}

func TestDamagedBlobsComeFromAnotherCoordinator(t *testing.T) {
	c, g := newCluster(t, 3), newBarrier(20)
	w := c.worker(g.before(peer.Honest))
	s := c.submit(small(t, "rounds: 30"))
	s.await("a seal", sealed(20))
	w.stop()
	blobs := func(p *process) (paths []string) {
		jobtest.Check(t,
			filepath.WalkDir(filepath.Join(p.dir, "blobs"), func(path string, d fs.DirEntry, err error) error {
				if err == nil && len(d.Name()) >= 60 && d.Name()[0] != '.' {
					paths = append(paths, path)
				}
				return err
			}))
		return paths
	}
	want := len(blobs(c.leader()))
	for _, p := range c.coordinators {
		jobtest.Eventually(t, "copies on "+p.id, func() bool { return len(blobs(p)) >= want })
	}
	for _, p := range c.coordinators {
		p.stop()
	}
	// Each blob stays whole on one coordinator only, so whichever coordinator leads lacks most blobs.
	for i, p := range c.coordinators {
		for k, path := range blobs(p) {
			if k%3 != i {
				jobtest.Check(t, os.WriteFile(path, []byte("rot"), 0o600))
			}
		}
		p.start()
	}
	jobtest.Check(t, os.RemoveAll(filepath.Join(w.dir, "shards")))
	g.open()
	w.start()
	s.succeed()
	if want < 5 {
		t.Errorf("only %d blobs were found to damage", want)
	}
}

func (s *submitted) cancel() *assayv1.Job {
	t := s.c.t
	t.Helper()
	reply, err := client.Call(t.Context(), s.c.Cluster, assayv1.NewJobServiceClient, assayv1.JobServiceClient.CancelJob,
		&assayv1.CancelJobRequest{Id: s.id})
	jobtest.Check(t, err)
	if reply.GetJob().GetState() != assayv1.JobState_JOB_STATE_CANCELLED {
		t.Errorf("cancelling left it %v", reply.GetJob().GetState())
	}
	return s.end()
}

func because(reason string) func(*assayv1.Job) bool {
	return func(j *assayv1.Job) bool { return strings.Contains(j.GetReason(), reason) }
}

func TestAJobThatCannotBeLoadedCanBeCancelled(t *testing.T) {
	c := newCluster(t, 1)
	c.worker(newBarrier(20).before(peer.Honest))
	s := c.submit(small(t, "rounds: 30"))
	s.await("a seal", sealed(20))
	only := c.coordinators[0]
	only.stop()
	jobtest.Check(t, os.RemoveAll(filepath.Join(only.dir, "blobs")))
	only.start()
	s.await("trouble", because("missing"))
	if job := s.cancel(); job.GetRound() != 20 || job.GetSpent() == 0 {
		t.Errorf("%v", job)
	}
}

func TestJobsWaitForTheLeadersMemory(t *testing.T) {
	c := newCluster(t, 1, func(c *Config) { c.MemoryMiB = 12 })
	_, err := assayv1.NewJobServiceClient(c.dial(0)).SubmitJob(t.Context(), submission(t, digits+`, "slots": 500`))
	wantStatus(t, err, codes.InvalidArgument, "model: takes 44 MiB on the leader, and the coordinators' --memory of 12")

	c.worker(peer.Honest)
	endless := c.submit(jobtest.Load(t, "{"+digits+`, "rounds": 1000000}`))
	endless.await("its start", func(j *assayv1.Job) bool { return j.GetRound() > 0 })
	next, never := c.submit(jobtest.Load(t, "{"+digits+`, "rounds": 5}`)), c.submit(jobtest.Load(t, "{"+digits+"}"))
	next.await("a wait", because("--memory"))
	if job := never.cancel(); job.GetRound() != 0 || job.GetSpent() != 0 {
		t.Errorf("%v", job)
	}
	endless.cancel()
	next.succeed()
}
