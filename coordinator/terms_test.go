package coordinator

import (
	"context"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/node/peer"
	"github.com/assay/assay/internal/testkit/idxtest"
	"github.com/assay/assay/internal/testkit/jobtest"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

func (c *cluster) awaitStatus(p *process, want string) {
	c.t.Helper()
	jobtest.Eventually(c.t, want, func() bool { return strings.Contains(c.record(p).GetStatus(), want) })
}

func TestAWorkerDeclinesWhatDoesNotFitWithoutPenalty(t *testing.T) {
	c := newSecuredCluster(t, 1)
	dear := c.worker(peer.Honest, func(c *peer.Config) { c.MinPrice = price + 1 })
	tight := c.worker(peer.Honest, func(c *peer.Config) { c.MemoryMiB = 64 + 2 })
	s := c.submit(jobtest.Load(t,
		fmt.Sprintf("dataset: {source: %q}\nmodel: {mlp: {hidden: [500]}}\nrounds: 2\nslots: 1\nworkers: anyone",
			idxtest.Noise(t, 20, 4, 1024))))
	c.awaitStatus(dear, "under its --min-price")
	c.awaitStatus(tight, "MiB with the process's own 64, which is over its --memory")
	var needed int
	_, err := fmt.Sscanf(c.record(tight).GetStatus(), "idle, and declining a job that takes %d MiB", &needed)
	jobtest.Check(t, err)
	s.await("a reason", func(j *assayv1.Job) bool {
		return strings.HasSuffix(j.GetReason(),
			"not counted: 1 asking a higher price; not counted: 1 without the memory for it")
	})
	c.submit(small(t, "rounds: 3")).succeed()
	c.worker(peer.Honest, func(c *peer.Config) { c.MinPrice, c.MemoryMiB = price, needed }) // just enough of both
	s.succeed()
	if d, m := c.record(dear), c.record(tight); d.GetTasks() != 0 || m.GetTasks() != 3*7+1 || d.GetReliability() != 1 {
		t.Errorf("%v\n%v", d, m)
	}
}

func TestAJobThatCannotRunTakesNoWorkersMemory(t *testing.T) {
	c := newCluster(t, 1)
	c.worker(peer.Honest, func(c *peer.Config) { c.MemoryMiB = 64 + 12 }) // room for one of these
	wide := fmt.Sprintf("dataset: {source: %q}\nmodel: {mlp: {hidden: [350]}}\nrounds: 2\nslots: 1\n",
		idxtest.Noise(t, 20, 4, 1024))
	c.submit(jobtest.Load(t, wide+"min_workers: 50")).await("a wait", func(j *assayv1.Job) bool {
		return strings.Contains(j.GetReason(), "1 connected")
	})
	c.submit(jobtest.Load(t, wide)).succeed()
}

func TestAWorkersCacheKeepsToItsLimit(t *testing.T) {
	notShort(t)
	c := newCluster(t, 1)
	w := c.worker(peer.Honest, func(c *peer.Config) { c.CacheMiB = 2 })
	s := c.submit(jobtest.Load(t, "{"+digits+`, "rounds": 30}`))
	s.succeed()
	w.stop()
	var cached int64
	jobtest.Check(t,
		filepath.WalkDir(filepath.Join(w.dir, "shards"), func(_ string, entry fs.DirEntry, err error) error {
			if info, _ := entry.Info(); err == nil && !entry.IsDir() {
				cached += info.Size()
			}
			return err
		}))
	if cached == 0 || cached > 2<<20 || s.Data.Bytes() < 4<<20 {
		t.Errorf("%d bytes of %d are cached", cached, s.Data.Bytes())
	}
}

func TestADrainedWorkerGetsNoTasks(t *testing.T) {
	c := newCluster(t, 1)
	drained, other := c.worker(peer.Honest), c.worker(peer.Honest)
	drain := func(undo bool) {
		ask(t, c.Cluster, assayv1.NewClusterServiceClient, assayv1.ClusterServiceClient.DrainPeer,
			&assayv1.DrainPeerRequest{PeerId: drained.id, Undo: undo})
	}
	drain(false)
	c.awaitStatus(drained, "drained by the operator")
	c.submit(small(t, "rounds: 5")).succeed()
	if c.record(drained).GetTasks() != 0 {
		t.Errorf("%v", c.record(drained))
	}
	other.stop()
	s := c.submit(small(t, "rounds: 5"))
	drain(true)
	s.succeed()
}

func TestAWorkerThatIsStoppedFinishesOrHandsBackItsTask(t *testing.T) {
	for grace, wantTasks := range map[time.Duration]uint64{0: 3, time.Hour: 4} {
		c, g := newCluster(t, 1), newBarrier(3)
		var stopping context.Context
		compute := g.before(peer.Honest)
		if grace > 0 {
			compute = func(ctx context.Context, w *peer.Work) (training.Update, error) {
				if w.Task.Round == g.round {
					g.reach()
					<-stopping.Done()
				}
				return peer.Honest(ctx, w)
			}
		}
		leaver := c.join(func(ctx context.Context, config peer.Config) error {
			stopping, config.Grace = ctx, grace
			return asWorker(compute)(ctx, config)
		})
		s := c.submit(small(t, "rounds: 8\nslots: 1"))
		g.await(t)
		leaver.stop()
		c.worker(peer.Honest)
		s.succeed()
		if r := c.record(leaver); leaver.err != nil || r.GetTasks() != wantTasks || r.GetReliability() != 1 {
			t.Errorf("with a grace of %v: %v, %v", grace, leaver.err, r)
		}
	}
}
