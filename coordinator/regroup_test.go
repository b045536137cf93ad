package coordinator

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/internal/node/peer"
	"github.com/assay/assay/internal/ops/backup"
	"github.com/assay/assay/internal/ops/sshdeploy"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/wire/client"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// another starts one more coordinator, whose settings name no other coordinator.
func (c *cluster) another(joining bool) (p *process, addr string) {
	id, addr := fmt.Sprint("c", len(c.coordinators)), reserve(c.t, 1)[0]
	c.addrs = append(c.addrs, addr)
	return c.launchCoordinator(Config{
		ID: id, DataDir: c.t.TempDir(), Listen: addr, Joining: joining, Price: price, Logger: logger(c.t, id),
	}), addr
}

func (c *cluster) add(id, addr string) error {
	_, err := client.Call(c.t.Context(), c.Cluster, assayv1.NewOperatorServiceClient,
		assayv1.OperatorServiceClient.AddCoordinator, &assayv1.AddCoordinatorRequest{Id: id, Addr: addr})
	return err
}

func (c *cluster) remove(id string) error {
	_, err := client.Call(c.t.Context(), c.Cluster, assayv1.NewOperatorServiceClient,
		assayv1.OperatorServiceClient.RemoveCoordinator, &assayv1.RemoveCoordinatorRequest{Id: id})
	return err
}

func (c *cluster) handOver(id string) error {
	_, err := client.Call(c.t.Context(), c.Cluster, assayv1.NewOperatorServiceClient,
		assayv1.OperatorServiceClient.HandOver, &assayv1.HandOverRequest{Id: id})
	return err
}

// downloadable checks that every blob that a replay of the job needs can be fetched.
func (s *submitted) downloadable() {
	t := s.c.t
	t.Helper()
	route, err := s.c.FindLeader(t.Context())
	jobtest.Check(t, err)
	_, err = client.DownloadModel(t.Context(), route.Conn, s.id)
	jobtest.Check(t, err)
	for _, hash := range s.Data.Blobs() {
		_, err := s.c.Fetch(t.Context())(hash)
		jobtest.Check(t, err)
	}
}

func TestEveryCoordinatorIsReplacedWhileAJobRuns(t *testing.T) {
	c, midway := newCluster(t, 3), newBarrier(20)
	c.workers(2, midway.before(peer.Honest))
	earlier := c.submit(small(t, "rounds: 3"))
	earlier.succeed()
	job := c.submit(small(t, "rounds: 40"))
	midway.await(t)
	for _, old := range slices.Clone(c.coordinators) {
		fresh, addr := c.another(true)
		jobtest.Check(t, c.add(fresh.id, addr))
		jobtest.Check(t, c.add(fresh.id, addr))
		jobtest.Check(t, c.handOver(old.id))
		if leader := c.leader(); leader != old {
			t.Errorf("%s leads after a handover to %s", leader.id, old.id)
		}
		jobtest.Check(t, c.remove(old.id))
		old.stop()
	}
	// The log, and not the settings, says who is in the group.
	for _, p := range c.coordinators[3:] {
		p.stop()
		p.start()
	}
	midway.open()
	job.succeed()
	earlier.downloadable()
	var ids []string
	for _, m := range c.status().GetCoordinators() {
		ids = append(ids, m.GetId())
	}
	if !slices.Equal(ids, []string{"c3", "c4", "c5"}) {
		t.Errorf("the group is %v", ids)
	}
}

func TestAChangeThatWouldHarmTheGroupIsRefused(t *testing.T) {
	notShort(t)
	c := newCluster(t, 3)
	jobtest.Check(t, c.handOver("c0"))
	_, lone := c.another(false)
	jobtest.Eventually(t, "a group of its own", func() bool {
		found, _ := assayv1.NewClusterServiceClient(c.dial(3)).FindLeader(t.Context(), new(assayv1.FindLeaderRequest))
		return found.GetLeader() != ""
	})
	const stays = "the group stays as it is: "
	wantStatus(t, c.add("c3", lone), early, stays+"c3 has begun a group of its own")
	wantStatus(t, c.add("other", lone), early, stays+"the coordinator at "+lone+" is c3")
	wantStatus(t, c.add("c1", lone), early, stays+"c1 is in it already")
	wantStatus(t, c.add("twin", c.addrs[1]), early, stays+"another of its coordinators has the address")
	wantStatus(t, c.add("a b", lone), invalid, "id: ")
	wantStatus(t, c.add("c9", "nowhere"), invalid, "addr: ")
	wantStatus(t, c.remove("c9"), hidden, `coordinator "c9"`)

	c.coordinators[2].stop()
	wantStatus(t, c.remove("c1"), early, stays+"only 1 of the other 2")
	jobtest.Check(t, c.remove("c2"))
	jobtest.Check(t, c.remove("c2")) // as a caller does that has lost the answer
	jobtest.Check(t, c.remove("c1"))
	wantStatus(t, c.remove("c0"), early, stays+"c0 is its only coordinator")
}

func TestARestoredClusterFinishesItsJobs(t *testing.T) {
	notShort(t)
	c, midway, dir := newCluster(t, 3), newBarrier(20), t.TempDir()
	c.workers(2, midway.before(peer.Honest))
	gone, earlier := c.submit(small(t, "rounds: 2")), c.submit(small(t, "rounds: 3"))
	gone.succeed()
	earlier.succeed()
	first, _, err := backup.Save(t.Context(), c.Cluster, dir, noProgress)
	jobtest.Check(t, err)

	// The next backup mends the first, and drops what is no longer needed.
	jobtest.Check(t,
		os.WriteFile(filepath.Join(dir, "blobs", earlier.Data.Blobs()[1].String()), []byte("damaged"), 0o600))
	if err := Restore(dir, t.TempDir()); err == nil {
		t.Error("a damaged backup was restored")
	}
	ask(t, c.Cluster, assayv1.NewJobServiceClient, assayv1.JobServiceClient.RemoveJob,
		&assayv1.RemoveJobRequest{Id: gone.id})
	job := c.submit(small(t, "rounds: 40"))
	midway.await(t)
	second, _, err := backup.Save(t.Context(), c.Cluster, dir, noProgress)
	jobtest.Check(t, err)
	if kept, _ := second.Store.List(); len(kept) != len(second.Blobs)+1 || first.State == second.State {
		t.Errorf("the backup holds %d blobs, and needs %d and the state", len(kept), len(second.Blobs))
	}
	if _, _, err := backup.Save(t.Context(), newCluster(t, 1).Cluster, dir, noProgress); err == nil {
		t.Error("another cluster's backup has replaced it")
	}

	for _, p := range c.coordinators {
		p.stop()
		if err := Restore(dir, p.dir); err == nil {
			t.Errorf("the data of %s was overwritten", p.id)
		}
		jobtest.Check(t, os.RemoveAll(p.dir))
	}
	jobtest.Check(t, Restore(dir, c.coordinators[0].dir))
	for _, p := range slices.Backward(c.coordinators) {
		p.config.Joining = true
		p.start()
	}
	if got := c.status().GetClusterId(); got != second.ClusterID {
		t.Fatalf("the cluster is %s, want %s", got, second.ClusterID)
	}
	midway.open()
	job.succeed()
	jobtest.Check(t, c.remove("c0"))
	c.coordinators[0].stop()
	earlier.downloadable()
}

func TestAJobGoesAfterTheRetention(t *testing.T) {
	c := newCluster(t, 1, func(c *Config) { c.Retention = time.Millisecond })
	c.worker(peer.Honest)
	waiting, done := c.submit(small(t, "min_workers: 2")), c.submit(small(t, "rounds: 2"))
	var jobs []*assayv1.Job
	jobtest.Eventually(t, "the removal of "+done.id, func() bool {
		jobs = ask(t, c.Cluster, assayv1.NewJobServiceClient, assayv1.JobServiceClient.ListJobs,
			new(assayv1.ListJobsRequest)).GetJobs()
		return len(jobs) < 2
	})
	if len(jobs) != 1 || jobs[0].GetId() != waiting.id {
		t.Errorf("left: %v", jobs)
	}
}

func noProgress(string, int64, int64) {}

// A rolling upgrade restarts the next coordinator as soon as the last one is ready.
func TestARestartedCoordinatorIsReadyOnlyOnceItHasCaughtUp(t *testing.T) {
	notShort(t)
	c := newCluster(t, 3)
	jobtest.Check(t, c.handOver("c0"))
	applied := func(i int) uint64 {
		d, err := replicapb.NewReplicaServiceClient(c.dial(i)).Describe(t.Context(), new(replicapb.DescribeRequest))
		jobtest.Check(t, err)
		return d.GetApplied()
	}
	late := c.coordinators[2]
	late.stop()
	c.worker(peer.Honest)
	c.submit(small(t, "rounds: 3")).succeed()
	missed := applied(0)
	late.config.MetricsListen = reserve(t, 1)[0]
	late.start()
	jobtest.Eventually(t, "its readiness", func() bool {
		return sshdeploy.Probe(t.Context(), late.config.MetricsListen) == nil
	})
	if got := applied(2); got < missed {
		t.Errorf("it was ready at index %d of %d", got, missed)
	}
}
