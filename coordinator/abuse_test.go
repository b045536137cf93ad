package coordinator

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/node/peer"
	"github.com/assay/assay/internal/sys/wait"
	"github.com/assay/assay/internal/testkit/idxtest"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/wire/chunk"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/internal/wire/identity"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// boundHeap watches the live heap until done is called, and fails the test if the heap ever grows by more than mostMiB.
// The heap is the whole process's, so the abusers' buffers count against the bound too.
func boundHeap(t *testing.T, mostMiB uint64) (done func()) {
	if testing.Short() {
		t.Skip("the race detector's memory is not the coordinator's")
	}
	live := func() uint64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return (m.HeapAlloc + m.StackInuse) >> 20
	}
	base, peak := live(), uint64(0)
	ctx, stop := context.WithCancel(t.Context())
	var watcher sync.WaitGroup
	watcher.Go(func() {
		for wait.For(ctx, 50*time.Millisecond) == nil {
			peak = max(peak, live())
		}
	})
	return func() {
		stop()
		watcher.Wait()
		peak = max(peak, live())
		t.Logf("the heap went from %d to at most %d MiB", base, peak)
		if peak > base+mostMiB {
			t.Errorf("that is over %d MiB more", mostMiB)
		}
	}
}

func (p *rawPeer) sendChunk(data []byte) error {
	return p.Send(&assayv1.WorkRequest{Message: &assayv1.WorkRequest_Chunk{Chunk: data}})
}

func TestBrokenUploadsCostBoundedMemory(t *testing.T) {
	const boundMiB = 96
	full, huge := make([]byte, chunk.Size), make([]byte, 4<<20)
	var offered int
	pour := func(p *rawPeer, data []byte) {
		for p.sendChunk(data) == nil {
			offered += len(data)
		}
	}
	abuses := []struct {
		name   string
		size   uint64 // the size that the result claims, or 0 for the right size
		send   func(p *rawPeer, update []byte)
		code   codes.Code
		reason string
	}{
		{
			"an oversized chunk", 0, func(p *rawPeer, _ []byte) { pour(p, huge) }, codes.ResourceExhausted,
			"grpc: received message larger than max",
		},
		{"an oversized update", 1 << 40, func(p *rawPeer, _ []byte) { pour(p, full) }, invalid, "result.size: "},
		{
			"a misshapen update", 7, func(p *rawPeer, update []byte) { _ = p.sendChunk(update[:7]) }, invalid,
			"result.size: ",
		},
		{
			"a truncated update", 0, func(p *rawPeer, update []byte) { _ = p.sendChunk(update[1:]) },
			codes.DeadlineExceeded, "a chunk has stalled",
		},
		{"endless chunks", 0, func(p *rawPeer, _ []byte) { pour(p, full) }, invalid, "got a chunk of"},
		{"endless empty chunks", 0, func(p *rawPeer, _ []byte) { pour(p, nil) }, invalid, "got a chunk of 0 bytes"},
		{
			"chunks after the last", 0, func(p *rawPeer, update []byte) {
				update[0]++
				_ = p.sendChunk(update)
				pour(p,
					full)
			}, invalid, "got something other",
		},
	}
	c := newSecuredCluster(t, 1, func(c *Config) { c.stallTime = time.Second })
	s, k := c.submit(small(t, "rounds: 5")), c.newKey().registered()
	done := boundHeap(t, boundMiB)
	for pass := 0; offered < jobtest.Size(4, 40)*boundMiB<<20; pass++ {
		for _, abuse := range abuses {
			if pass > 0 && abuse.code == codes.DeadlineExceeded {
				continue
			}
			p := k.work(unspoiled)
			r, update, _ := p.firstResult(s)
			if abuse.size != 0 {
				r.Size = abuse.size
			}
			jobtest.Check(t, p.Send(&assayv1.WorkRequest{Message: &assayv1.WorkRequest_Result_{Result: r}}))
			abuse.send(p, update)
			wantStatus(t, p.ending(), abuse.code, abuse.reason)
			if t.Failed() {
				t.Fatal(abuse.name)
			}
		}
	}
	c.worker(peer.Honest)
	s.succeed()
	done()
}

func TestAWorkerThatNeverReadsCostsBoundedMemory(t *testing.T) {
	// The weights of all rounds come to 400 MB, or to 4 GB in the long form.
	job := jobtest.Load(t, fmt.Sprintf(`
dataset: {source: %q}
model: {mlp: {hidden: [500]}}
rounds: %d
slots: 3
batch_size: 2
workers: anyone`, idxtest.Noise(t, 20, 4, 1024), jobtest.Size(200, 2000)))
	c := newSecuredCluster(t, 1)
	for range 2 {
		c.newKey().registered().work(unspoiled)
	}
	c.worker(peer.Honest)
	defer boundHeap(t, 160)()
	c.submit(job).succeed()
}

func TestAFloodOfRegistrationsCostsBoundedMemory(t *testing.T) {
	c, g := newSecuredCluster(t, 1, func(c *Config) { c.Limits.CallsPerSecond = 100 }), newBarrier(20)
	c.workers(2, g.before(peer.Honest))
	s := c.submit(small(t, "rounds: 200"))
	g.await(t)
	defer boundHeap(t, 96)()
	var (
		flood                   sync.WaitGroup
		keys, admitted, limited atomic.Int64
	)
	total := int64(jobtest.Size(2000, 40000))
	for range 48 {
		flood.Go(func() {
			for n := keys.Add(1); n <= total; n = keys.Add(1) {
				if n == total/2 {
					g.open()
				}
				k := &key{Key: identity.NewKey(), t: t}
				k.conn, _ = client.Dial(c.addrs[0],
					c.keyCredentials(k.Key)) // The address is valid, so this cannot fail.
				challenge, err := k.challenge()
				if err == nil && challenge.GetDifficulty() <= 1<<12 {
					err = k.register(k.solve(challenge))
				} else if err == nil {
					err = k.register(&assayv1.ProofOfWork{Challenge: make([]byte, 1<<19)})
				}
				_ = k.conn.Close()
				if err == nil {
					admitted.Add(1)
				} else if client.RetryDelay(err) > 0 {
					limited.Add(1)
				}
			}
		})
	}
	flood.Wait()
	s.succeed()
	// Every 8 admissions double the difficulty, and one more key fits in for each minute that the flood lasts.
	t.Logf("of %d keys, %d were admitted and %d met a limit", total, admitted.Load(), limited.Load())
	if admitted.Load() > 70 || limited.Load() == 0 {
		t.Fail()
	}
}

func TestAnAccountIsHeldToItsLimits(t *testing.T) {
	c := newSecuredCluster(t, 1, func(c *Config) { c.Limits.AccountJobs, c.Limits.AccountMiB = 2, 3 })
	alice, bob, job := c.account("alice"), c.account("bob"), small(t, "")
	first, err := c.submitBy(alice.Cluster, job)
	jobtest.Check(t, err)
	_, err = c.submitBy(alice.Cluster, job)
	jobtest.Check(t, err)
	_, err = c.submitBy(alice.Cluster, job)
	wantStatus(t, err, codes.ResourceExhausted, "the account has 2 unfinished jobs")
	first.cancel()
	_, err = c.submitBy(alice.Cluster, small(t, "heal_window: 1001"))
	wantStatus(t, err, invalid, "heal_window: can be at most 1000")
	_, err = c.submitBy(alice.Cluster, job)
	jobtest.Check(t, err)

	put := func(o owner, fill byte) error {
		data := append(make([]byte, 2<<20), fill)
		return client.PutBlobs(t.Context(), c.dialAs(0, o.credentials), []blob.Hash{blob.Sum(data)},
			func(blob.Hash) ([]byte, error) { return data, nil })
	}
	jobtest.Check(t, put(alice, 1))
	wantStatus(t, put(alice, 2), codes.ResourceExhausted, "the account is at its storage limit of 3 MiB")
	// Alice has stored the same bytes, which must make no difference to Bob's quota.
	jobtest.Check(t, put(bob, 1))
	wantStatus(t, put(bob, 2), codes.ResourceExhausted, "the account is at its storage limit")
}

func TestCallsAndStreamsAreLimited(t *testing.T) {
	c := newSecuredCluster(t, 1, func(c *Config) { c.Limits.CallsPerSecond = 10 })
	hasty := c.account("hasty")
	jobs := assayv1.NewJobServiceClient(c.dialAs(0, hasty.credentials))
	var err error
	jobtest.Eventually(t, "the rate's limit", func() bool {
		for i := 0; i < 100 && err == nil; i++ {
			_, err = jobs.ListJobs(t.Context(), &assayv1.ListJobsRequest{})
		}
		return err != nil
	})
	wantStatus(t, err, codes.ResourceExhausted, "account hasty is over its rate of 10 calls a second")
	ask(t, hasty.Cluster, assayv1.NewJobServiceClient, assayv1.JobServiceClient.ListJobs,
		&assayv1.ListJobsRequest{}) // A client waits for its turn.

	blobs, ended := assayv1.NewBlobServiceClient(c.dialAs(0, c.account("greedy").credentials)), make(chan error, 33)
	for range cap(ended) {
		stream, err := blobs.PutBlob(t.Context())
		jobtest.Check(t, err)
		go func() { ended <- stream.RecvMsg(new(opaque)) }()
	}
	if err := <-ended; status.Convert(err).Message() != "account greedy has 32 calls open, which is the limit" {
		t.Errorf("got %v", err)
	}
}

func TestASubnetHasALimitThatAnInvitationLifts(t *testing.T) {
	c := newSecuredCluster(t, 1, func(c *Config) { c.Limits.SubnetWorkers = 2 })
	c.workers(2, peer.Honest)
	wantStatus(t, c.newKey().registered().work(unspoiled).ending(), codes.ResourceExhausted,
		"subnet 127.0.0.0/24 has 2 workers connected")
	invitation := c.invite(assayv1.InvitationKind_INVITATION_KIND_WORKER)
	c.worker(peer.Honest, func(c *peer.Config) { c.Join = invitation.GetJoin() })
}
