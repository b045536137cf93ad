package coordinator

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/assay/assay/internal/jobspec"
	"github.com/assay/assay/internal/jobspec/jobtest"
	"github.com/assay/assay/internal/peer"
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
	c, g := newCluster(t, 3), newGate(130)
	c.workers(3, g.before(peer.Honest))
	s := c.submit(small(t, "rounds: 150"))
	s.await("a seal", sealed(1))

	// This watcher's coordinator does not lead, and so outlives the leader.
	leader := c.leader()
	follower := 0
	if c.coordinators[0] == leader {
		follower = 1
	}
	watch, err := assayv1.NewJobServiceClient(c.dial(follower)).WatchJob(t.Context(), &assayv1.WatchJobRequest{Id: s.id})
	jobtest.Check(t, err)
	g.await(t)
	leader.stop()
	g.open()
	for last := new(assayv1.WatchJobResponse); !jobspec.Ended(last.GetJob()); {
		last, err = watch.Recv()
		jobtest.Check(t, err)
	}
	if job := s.succeed(); job.GetSpent() != cost(s.Job) {
		t.Errorf("spent %d, want %d", job.GetSpent(), cost(s.Job))
	}
}

func TestDamagedBlobsComeFromAnotherCoordinator(t *testing.T) {
	c, g := newCluster(t, 3), newGate(20)
	w := c.worker(g.before(peer.Honest))
	s := c.submit(small(t, "rounds: 30"))
	s.await("a seal", sealed(20))
	w.stop()
	blobs := func(p *process) (paths []string) {
		jobtest.Check(t, filepath.WalkDir(filepath.Join(p.dir, "blobs"), func(path string, d fs.DirEntry, err error) error {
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
	// Each blob stays whole on one coordinator only, so whichever leads lacks most.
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
	if s.succeed(); want < 5 {
		t.Errorf("only %d blobs were found to damage", want)
	}
}
