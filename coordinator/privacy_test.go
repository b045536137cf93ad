package coordinator

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/node/peer"
	"github.com/assay/assay/internal/testkit/idxtest"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/wire/client"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// private returns a job on uploaded data of many shards, which does not say who may see it.
func private(t *testing.T, settings string) *jobtest.Job {
	data := idxtest.Noise(t, 700, 3, 4000)
	return jobtest.Load(t, fmt.Sprintf("dataset: {source: %q}\nmodel: {linear: {}}\nrounds: 5\n%s", data, settings))
}

func (c *cluster) invitedWorker(adjust ...func(*peer.Config)) *process {
	invitation := c.invite(assayv1.InvitationKind_INVITATION_KIND_WORKER)
	return c.worker(peer.Honest, append(adjust, func(config *peer.Config) { config.Join = invitation.GetJoin() })...)
}

// storedBytes returns the size of the files in a directory.
func storedBytes(t *testing.T, dir string) (total int64) {
	jobtest.Check(t, filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		info, err := entry.Info()
		if err == nil {
			total += info.Size()
		}
		return err
	}))
	return total
}

func TestAStrangerGetsNothingOfADefaultJob(t *testing.T) {
	c := newSecuredCluster(t, 1)
	stranger, k := c.worker(peer.Honest), c.newKey().registered()
	listener, before := k.work(unspoiled), storedBytes(t, stranger.dir)
	_, err := c.submitBy(c.Cluster, private(t, ""))
	wantStatus(t, err, invalid, "workers: the job has data or a model of your own")

	c.invitedWorker()
	s := c.submit(private(t, "audit_rate: 1"))
	if job := s.succeed(); job.GetSpec().GetWorkers() != jobspec.Invited {
		t.Errorf("the job records the workers %q", job.GetSpec().GetWorkers())
	}
	waiting := c.submit(private(t, "min_workers: 2"))
	const why = "waiting for workers: 1 connected, and min_workers is 2; " +
		"not counted: 2 without an invitation, which the job asks for"
	waiting.await("its reason", func(job *assayv1.Job) bool { return job.GetReason() == why })
	for _, hash := range waiting.Data.Blobs() {
		_, err = client.GetBlob(t.Context(), k.conn, hash, waiting.id)
		wantStatus(t, err, hidden, "")
	}
	// Messages come in order, so the notice of the draining follows all that the jobs could have sent.
	ask(t, c.Cluster, assayv1.NewClusterServiceClient, assayv1.ClusterServiceClient.DrainPeer,
		&assayv1.DrainPeerRequest{PeerId: k.Public().ID()})
	for status := ""; !strings.HasPrefix(status, "drained"); {
		m, err := listener.Recv()
		jobtest.Check(t, err)
		if m.GetNotice() == nil {
			t.Fatalf("a stranger was sent %v", m)
		}
		status = m.GetNotice().GetStatus()
	}
	if after := storedBytes(t, stranger.dir); after != before {
		t.Errorf("the stranger's disk grew from %d bytes to %d", before, after)
	}
}

func TestAStrangersRelayCarriesNothingOfADefaultJob(t *testing.T) {
	notShort(t)
	c := newSecuredCluster(t, 1)
	var tensors atomic.Int32
	count := func([]byte) { tensors.Add(1) }
	behind := c.relay(grpc.ForceServerCodecV2(tampering{up: count, down: count})).option
	workers := []*process{c.invitedWorker(behind), c.invitedWorker(behind)}
	for _, w := range workers {
		jobtest.Eventually(t, "a worker to reach the relay", func() bool { return c.record(w).GetRelay() != "" })
	}
	const settings = "slots: 4\nbucket_size: 4\nmin_workers: 2\n"
	c.submit(private(t, settings)).succeed()
	if n := tensors.Load(); n > 0 {
		t.Errorf("%d tensors of a default job went through the relay", n)
	}
	c.submit(private(t, settings+"workers: anyone")).succeed()
	if tensors.Load() == 0 {
		t.Error("no tensor of an open job went through the relay")
	}
}

func TestAStrangerGetsOnlyTheShardsThatItsTasksRead(t *testing.T) {
	c := newSecuredCluster(t, 1)
	k := c.newKey().registered()
	p := k.work(unspoiled)
	s := c.submit(private(t, "workers: anyone\nslots: 1\nbatch_size: 3"))
	p.firstResult(s)

	// The shards that the task reads are those that computing it fetches.
	read := []blob.Hash{s.Data.Hash()}
	executor := s.NewExecutor(jobtest.CPU(t), func(hash blob.Hash) ([]byte, error) {
		read = append(read, hash)
		return s.Fetch(hash)
	})
	defer executor.Close()
	_, err := executor.Run(s.Initial().Weights, s.Round(0, 0)[0], nil)
	jobtest.Check(t, err)
	if len(read) < 2 || len(read) > len(s.Data.Blobs())/4 {
		t.Fatalf("the task reads %d of %d blobs", len(read), len(s.Data.Blobs()))
	}
	for _, hash := range s.Data.Blobs() {
		_, err := client.GetBlob(t.Context(), k.conn, hash, s.id)
		if granted := err == nil; granted != slices.Contains(read, hash) {
			t.Errorf("fetching %s: %v", hash, err)
		}
	}
}

func TestStrangersTrainAJobThatIsOpenToThem(t *testing.T) {
	notShort(t)
	c := newSecuredCluster(t, 1)
	cheat := c.attackers(1, "alie")
	c.worker(peer.Honest)
	c.submit(private(t, "workers: anyone\nlocal: {steps: 3}\nbatch_size: 2")).succeed(cheat...)
	job := c.submit(jobtest.Load(t, "{"+digits+", rounds: 3}")).succeed()
	if job.GetSpec().GetWorkers() != jobspec.Anyone {
		t.Errorf("a job on the built-in data records the workers %q", job.GetSpec().GetWorkers())
	}
}
