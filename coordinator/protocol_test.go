package coordinator

import (
	"math"
	"slices"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/jobproto"
	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/node/peer"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/wire/identity"
	"github.com/assay/assay/internal/wire/protocol"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A rawPeer speaks the work protocol by hand, so that a test can break the protocol's rules.
type rawPeer struct {
	grpc.BidiStreamingClient[assayv1.WorkRequest, assayv1.WorkResponse]
	t         *testing.T
	key       *identity.Key
	clusterID string
}

func (c *cluster) rawPeer(spoil func(*assayv1.WorkRequest_Hello)) *rawPeer {
	return c.newKey().work(spoil)
}

func (k *key) work(spoil func(*assayv1.WorkRequest_Hello)) *rawPeer {
	stream, err := assayv1.NewWorkServiceClient(k.conn).Work(k.t.Context())
	jobtest.Check(k.t, err)
	m, err := stream.Recv()
	jobtest.Check(k.t, err)
	p := &rawPeer{stream, k.t, k.Key, m.GetChallenge().GetClusterId()}
	hello := &assayv1.WorkRequest_Hello{
		Protocol: protocol.WorkVersion, Role: assayv1.Role_ROLE_WORKER, PublicKey: p.key.Public(),
		Signature: p.key.Sign(identity.Joining(p.clusterID, m.GetChallenge().GetNonce())),
	}
	spoil(hello)
	jobtest.Check(k.t, p.Send(&assayv1.WorkRequest{Message: &assayv1.WorkRequest_Hello_{Hello: hello}}))
	return p
}

func unspoiled(*assayv1.WorkRequest_Hello) {}

// ending reads the peer's stream to its end, and returns the error with which the stream ended.
func (p *rawPeer) ending() (err error) {
	for err == nil {
		_, err = p.Recv()
	}
	return err
}

// firstResult returns the right result and update for the peer's first task, and a function that signs any hash for
// that task.
func (p *rawPeer) firstResult(s *submitted) (*assayv1.WorkRequest_Result, []byte, func(blob.Hash) []byte) {
	var brief *jobspec.Brief
	for {
		m, err := p.Recv()
		jobtest.Check(p.t, err)
		if m.GetBrief() != nil {
			brief, err = jobspec.Open(s.id, m.GetBrief().GetSpec(), s.Fetch)
			jobtest.Check(p.t, err)
		}
		if a := m.GetAssignment(); a != nil {
			task, weights := jobproto.TaskFrom(a.GetTask()), s.Initial().Weights
			update, err := s.NewExecutor(jobtest.CPU(p.t), s.Fetch).Run(weights, task, nil)
			jobtest.Check(p.t, err)
			sign := func(h blob.Hash) []byte {
				return p.key.Sign(identity.Receipt(p.clusterID, task.ID(brief.Key, training.Hash(weights)), h))
			}
			hash := training.Hash(update)
			return &assayv1.WorkRequest_Result{
					Ticket: a.GetTicket(), UpdateHash: hash.Bytes(), Signature: sign(hash),
					Size: uint64(4 * len(update)),
				},
				codec.Bytes(update), sign
		}
	}
}

func TestABadHelloIsTurnedAway(t *testing.T) {
	c := newCluster(t, 1)
	for code, spoil := range map[codes.Code]func(*assayv1.WorkRequest_Hello){
		codes.FailedPrecondition: func(h *assayv1.WorkRequest_Hello) { h.Protocol++ },
		codes.InvalidArgument:    func(h *assayv1.WorkRequest_Hello) { h.Role = 9 },
		codes.Unauthenticated:    func(h *assayv1.WorkRequest_Hello) { h.Signature[0]++ },
		codes.PermissionDenied:   func(h *assayv1.WorkRequest_Hello) { h.PublicKey = h.GetPublicKey()[1:] },
	} {
		_, err := c.rawPeer(spoil).Recv()
		wantStatus(t, err, code, "")
	}
}

func TestAHeartbeatIsNotTrusted(t *testing.T) {
	c := newCluster(t, 1)
	beat := func(gpus ...*assayv1.GPU) *rawPeer {
		p := c.rawPeer(unspoiled)
		jobtest.Check(t,
			p.Send(&assayv1.WorkRequest{
				Message: &assayv1.WorkRequest_Heartbeat_{Heartbeat: &assayv1.WorkRequest_Heartbeat{Gpus: gpus}},
			}))
		return p
	}
	wantStatus(t, beat(slices.Repeat([]*assayv1.GPU{{}}, 17)...).ending(), codes.InvalidArgument, "heartbeat.gpus")
	wantStatus(t, beat(slices.Repeat([]*assayv1.GPU{{}}, 100_000)...).ending(), codes.InvalidArgument,
		"got something other than a message of at most")

	id := beat(&assayv1.GPU{Model: "\x1b[2Jcard", Celsius: new(math.NaN()), Watts: new(70.0)},
		&assayv1.GPU{}).key.Public().ID()
	var shown []*assayv1.GPU
	jobtest.Eventually(t, "the heartbeat", func() bool {
		shown = c.record(&process{id: id}).GetGpus()
		return shown != nil
	})
	if g := shown[0]; len(shown) != 1 || g.GetModel() != "?[2Jcard" || g.Celsius != nil || g.GetWatts() != 70 {
		t.Errorf("the status has %v", shown)
	}
}

// Only a signed wrong hash convicts, and it does so even if no update follows it.
func TestAMalformedResultIsComputedAgain(t *testing.T) {
	type result = assayv1.WorkRequest_Result
	for name, c := range map[string]struct {
		spoil     func(r *result, data []byte, sign func(blob.Hash) []byte) []byte
		convicted bool
	}{
		"no upload": {func(*result, []byte, func(blob.Hash) []byte) []byte { return nil }, false},
		"too long": {
			func(_ *result, data []byte, _ func(blob.Hash) []byte) []byte { return slices.Repeat(data, 2) }, false,
		},
		"other bytes": {
			func(_ *result, data []byte, _ func(blob.Hash) []byte) []byte { data[0]++; return data }, false,
		},
		"a huge size": {
			func(r *result, data []byte, _ func(blob.Hash) []byte) []byte { r.Size = 1 << 60; return data }, false,
		},
		"another ticket": {
			func(r *result, data []byte, _ func(blob.Hash) []byte) []byte { r.Ticket += 9; return data }, false,
		},
		"an unsigned lie": {
			func(r *result, data []byte, _ func(blob.Hash) []byte) []byte { r.UpdateHash[0]++; return data }, false,
		},
		"a signed lie, and no upload": {func(r *result, _ []byte, sign func(blob.Hash) []byte) []byte {
			r.UpdateHash, r.Signature = blob.Hash{}.Bytes(), sign(blob.Hash{})
			return nil
		}, true},
	} {
		t.Run(name, func(t *testing.T) {
			cluster := newCluster(t, 1)
			p := cluster.rawPeer(unspoiled)
			s := cluster.submit(small(t, "rounds: 3"))
			r, data, sign := p.firstResult(s)
			data = c.spoil(r, data, sign)
			// The leader may end the stream at any of these messages, so errors are ignored.
			_ = p.Send(&assayv1.WorkRequest{Message: &assayv1.WorkRequest_Result_{Result: r}})
			if data != nil {
				_ = p.Send(&assayv1.WorkRequest{Message: &assayv1.WorkRequest_Chunk{Chunk: data}})
			}
			_, _ = p.CloseSend(), p.ending()
			cluster.worker(peer.Honest)
			if c.convicted {
				s.succeed(&process{id: p.key.Public().ID()})
			} else {
				s.succeed()
			}
		})
	}
}
