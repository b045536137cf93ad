package coordinator

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"

	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/replay"
	"github.com/assay/assay/internal/node/peer"
	"github.com/assay/assay/internal/node/relay"
	"github.com/assay/assay/internal/testkit/idxtest"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/wire/chunk"
	"github.com/assay/assay/internal/wire/client"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

type relayProcess struct {
	*process
	option func(*peer.Config) // puts a worker behind it
}

func (c *cluster) relay(options ...grpc.ServerOption) relayProcess {
	addr := reserve(c.t, 1)[0]
	return relayProcess{
		c.join(func(ctx context.Context, config peer.Config) error { return relay.Run(ctx, config, addr, options...) }),
		func(config *peer.Config) { config.Relay = addr },
	}
}

// A tampering relay passes the values of each tensor that comes from a worker, or goes to one, through a function.
type tampering struct {
	chunk.Codec
	up, down func(values []byte)
}

func tamper(data mem.BufferSlice, change func([]byte)) mem.BufferSlice {
	const leastTensorBytes, headerBytes = 200, 3
	if change == nil || data.Len() < leastTensorBytes {
		return data
	}
	message := data.Materialize()
	change(message[headerBytes:])
	return mem.BufferSlice{mem.SliceBuffer(message)}
}

func (t tampering) Marshal(v any) (mem.BufferSlice, error) {
	data, err := t.Codec.Marshal(v)
	return tamper(data, t.down), err
}

func (t tampering) Unmarshal(data mem.BufferSlice, v any) error {
	return t.Codec.Unmarshal(tamper(data, t.up), v)
}

// nth returns a function for a tampering relay that applies change to the nth tensor, and to no other.
func nth(n int32, change func([]byte)) func([]byte) {
	var seen atomic.Int32
	return func(values []byte) {
		if seen.Add(1) == n {
			change(values)
		}
	}
}

func bucketed(t *testing.T, settings string) *jobtest.Job {
	return small(t, "rounds: 30\nslots: 4\nbucket_size: 2\nmin_workers: 2\n"+settings)
}

func TestRelaysSpareTheLeadersLink(t *testing.T) {
	notShort(t)
	relays, c := jobtest.Size(2, 7), newSecuredCluster(t, 1, func(c *Config) { c.Limits.SubnetWorkers = 100 })
	var behind []relayProcess
	for range relays {
		behind = append(behind, c.relay())
	}
	for i := range 4 * relays { // so that the order of joining would part them
		c.invitedWorker(behind[i%relays].option) // the updates of a new key would go around the relay
	}
	c.verifier()
	// This job's gradients take two fragments.
	s := c.submit(jobtest.Load(t, fmt.Sprintf(`
dataset: {source: %q}
model: {mlp: {hidden: [150]}}
batch_size: 2
rounds: 12
slots: %d
bucket_size: 4
workers: anyone`, idxtest.Noise(t, 100, 10, 1000), 4*relays)))
	job, direct := s.succeed(), float64(s.Rounds*s.Slots*4*s.Model.Size())
	// On a slow machine a few late tasks go to a second worker, and their slot buckets then bypass the relay.
	up, down := float64(job.GetBytesUp())/direct, float64(job.GetBytesDown())/direct
	if up < 0.25 || max(up, down) > 0.5 {
		t.Errorf("the leader took in %.3f of the direct bytes, and sent %.3f", up, down)
	}
}

func TestABadRelayChangesNothingAndConvictsNobody(t *testing.T) {
	notShort(t)
	flip := func(values []byte) { values[40] ^= 1 }
	for name, c := range map[string]struct {
		tampering
		says string
	}{
		"it alters one value": {tampering{up: nth(9, flip)}, "did not match"},
		"it drops a slot":     {tampering{up: nth(9, func(values []byte) { clear(values) })}, "did not match"},
		"it alters a model":   {tampering{down: nth(3, flip)}, "did not pass on a model"},
	} {
		t.Run(name, func(t *testing.T) {
			cluster, g := newCluster(t, 1), newBarrier(10)
			behind := cluster.relay(grpc.ForceServerCodecV2(c.tampering)).option
			workers := []*process{
				cluster.worker(g.before(peer.Honest), behind), cluster.worker(g.before(peer.Honest), behind),
			}
			s := cluster.submit(bucketed(t, ""))
			g.await(t)
			got := cluster.record(workers[0]).GetStatus() + cluster.record(workers[1]).GetStatus()
			if !strings.Contains(got, c.says) {
				t.Errorf("the workers are %s", got)
			}
			g.open()
			s.succeed()
		})
	}
}

// mute is an interceptor for a relay that accepts gradients and reports success, but sums nothing.
func mute(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	if !info.IsClientStream {
		return handler(service, stream)
	}
	return stream.SendMsg(new(assayv1.PutGradientResponse))
}

func TestARelayThatFallsSilentOrDiesIsGoneAround(t *testing.T) {
	notShort(t)
	c, g := newCluster(t, 1), newBarrier(10)
	silent, dying := c.relay(grpc.StreamInterceptor(mute)), c.relay()
	ignored, bereft := c.worker(g.before(peer.Honest), silent.option), c.worker(g.before(peer.Honest), dying.option)
	s := c.submit(bucketed(t, ""))
	g.await(t)
	got := c.record(ignored).GetStatus()
	if !strings.Contains(got, "fallen silent") || c.record(bereft).GetRelay() != dying.id {
		t.Errorf("one worker is %s, and the other %s", got, c.record(bereft).GetStatus())
	}
	dying.stop()
	g.open()
	s.succeed()
}

func TestAWorkerThatLeavesWithAHeldUpdateIsReplaced(t *testing.T) {
	c, g, done := newCluster(t, 1), newBarrier(5), make(chan struct{})
	behind := c.relay(grpc.ForceServerCodecV2(tampering{up: nth(5*2+1, func([]byte) { close(done) })})).option
	leaver := c.worker(peer.Honest, behind, func(c *peer.Config) { c.Grace = time.Minute })
	c.worker(g.before(peer.Honest), behind)
	s := c.submit(small(t, "rounds: 10\nslots: 2\nbucket_size: 2"))
	<-done
	leaver.stop()
	g.open()
	s.succeed()
}

// When a worker leaves, its last task is audited. If its newest task has yet to count, the audit must not fall on the
// task before that one.
func TestACheatThatLeavesWhileItsSumIsCheckedChangesNothing(t *testing.T) {
	c, g, summed := newCluster(t, 1, free), newBarrier(15), make(chan struct{})
	behind := c.relay(grpc.ForceServerCodecV2(tampering{up: nth(15*2+2, func([]byte) { close(summed) })})).option
	cheat := c.worker(g.before(flipFrom(15)), behind, func(c *peer.Config) { c.Grace = time.Minute })
	c.worker(peer.Honest, behind)
	s := c.submit(small(t, "rounds: 200\nslots: 2\nbucket_size: 2\nheal_window: 20"+noDraws))
	g.await(t)
	g.open()
	<-summed
	cheat.stop()
	s.succeed(cheat)
}

// The cheat signs the right hash and then changes its update, so its tag is wrong. If its relay changes the sum to
// match that tag, only an audit can find the fraud.
func TestAWrongTagConvicts(t *testing.T) {
	notShort(t)
	for _, accomplice := range []bool{false, true} {
		t.Run(fmt.Sprint("with an accomplice: ", accomplice), func(t *testing.T) {
			var (
				mu   sync.Mutex
				held training.Update
			)
			c := newCluster(t, 1, free)
			behind := c.relay(grpc.ForceServerCodecV2(tampering{up: func(values []byte) {
				mu.Lock()
				defer mu.Unlock()
				if held != nil && bytes.HasPrefix(codec.Bytes(held), values) {
					codec.Bytes(held)[0] ^= 1
					if accomplice {
						values[0] ^= 1
					}
				}
			}})).option
			cheat := c.worker(func(ctx context.Context, w *peer.Work) (training.Update, error) {
				update, err := peer.Honest(ctx, w)
				mu.Lock()
				defer mu.Unlock()
				if w.Task.Round >= 15 && w.Job.Buckets(w.Task) {
					held = update
				}
				return update, err
			}, behind)
			c.worker(peer.Honest, behind)
			c.verifier()
			s := c.submit(small(t, "rounds: 20\nslots: 2\nbucket_size: 2"+noDraws))
			if job := s.succeed(cheat); accomplice && job.GetRewinds() == 0 {
				t.Error("it was not rewound")
			}
			reply, err := client.Call(t.Context(), c.Cluster, assayv1.NewClusterServiceClient,
				assayv1.ClusterServiceClient.GetEvidence, &assayv1.GetEvidenceRequest{PeerId: cheat.id})
			jobtest.Check(t, err)
			e := reply.GetEvidence()
			jobtest.Check(t, replay.Evidence(e, jobtest.CPU(t), c.Fetch(t.Context())))
			if !bytes.Equal(e.GetWrong().GetUpdateHash(), e.GetTrueHash()) {
				t.Error("it was convicted for its hash")
			}
			e.Wrong.Tag.Product++
			if replay.Evidence(e, jobtest.CPU(t), c.Fetch(t.Context())) == nil {
				t.Error("a tag that it never signed holds as evidence")
			}
			e.Wrong.Tag = nil
			if replay.Evidence(e, jobtest.CPU(t), c.Fetch(t.Context())) == nil {
				t.Error("its right hash holds as evidence")
			}
		})
	}
}
