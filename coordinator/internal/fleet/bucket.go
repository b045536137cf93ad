package fleet

import (
	"context"
	"time"

	"github.com/assay/assay/coordinator/internal/audit"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/training"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A AggregationBucket is some orders whose gradients a relay has been asked to sum.
type AggregationBucket struct {
	// Relay is its id.
	Relay string
	// Patience is how long it or a worker may be silent, once it has something to say.
	Patience time.Duration

	sum     *request
	members []*session
	closed  bool // guarded by the fleet's lock
}

// OpenBucket has the orders go through a relay when they are posted. It returns nil, unless all
// their slots are at home behind one.
func (f *Fleet) OpenBucket(orders []*Task) *AggregationBucket {
	f.mu.Lock()
	defer f.mu.Unlock()
	var (
		job     = orders[0].Job
		b       = &AggregationBucket{Patience: f.relayPatience(job)}
		relay   *session
		secrets [][]byte
	)
	for _, o := range orders {
		home := f.sessions[f.board.Home(job.ID, o.Task.Index)]
		if home == nil {
			return nil
		}
		r := home.relayFor(job)
		if r == nil || relay != nil && r != relay {
			return nil
		}
		relay, b.members = r, append(b.members, home)
	}
	for _, o := range orders {
		o.bucket, o.secret = b, newSecret()
		secrets = append(secrets, o.secret)
	}
	b.Relay, b.sum = relay.id, relay.request(orders[0], job.GradientWords(), func(number uint64) *assayv1.WorkResponse {
		return &assayv1.WorkResponse{Message: &assayv1.WorkResponse_Bucket_{Bucket: &assayv1.WorkResponse_Bucket{
			Number: number, Secrets: secrets, Size: 4 * uint64(job.GradientWords()),
		}}}
	})
	return b
}

// passFor returns that of an order's slot, if a peer is to use the relay. It needs the fleet's lock.
func (o *Task) passFor(s *session) *assayv1.Pass {
	if r, _ := s.relay(); o.bucket == nil || o.bucket.closed || r != o.bucket.sum.session {
		return nil
	}
	return o.bucket.sum.pass(o.Job, o.bucket.sum.number, o.secret)
}

// Sum waits for what the relay says the sum is. That has room for a tail.
func (b *AggregationBucket) Sum(ctx context.Context) (training.Update, error) {
	if err := b.sum.await(ctx, b.Patience, giveUp); err != nil {
		return nil, err
	} else if b.sum.update == nil {
		return nil, errLacks
	}
	sum := b.sum.update
	b.sum.update = nil // the orders may be kept for audits, long after it has been recycled
	return sum, nil
}

// Failed sends the bucket's workers around the relay for a while.
func (b *AggregationBucket) Failed(why string) { b.eachMember(func(s *session) { s.bypassRelay(why) }) }

// Passed notes that the sum was right.
func (b *AggregationBucket) Passed() { b.eachMember(func(s *session) { s.bypass.last /= 2 }) }

func (b *AggregationBucket) eachMember(visit func(*session)) {
	b.sum.fleet.mu.Lock()
	defer b.sum.fleet.mu.Unlock()
	for _, s := range b.members {
		visit(s)
	}
}

// Close has the relay drop the bucket. From then on its orders go out as any other.
func (b *AggregationBucket) Close() {
	b.sum.fleet.mu.Lock()
	defer b.sum.fleet.mu.Unlock()
	b.closed = true
	b.sum.unwanted.Store(true)
	b.sum.drop(b.sum.number)
}

// HeldUpdate is an update whose gradient has gone to a relay, and which its worker keeps.
type HeldUpdate struct {
	// Tail has come directly. Only a tag binds it to the receipt.
	Tail []float32

	session *session
	ticket  *ticket
	claim   audit.Receipt
}

// Gone reports whether the worker has left or been shut out. All that follows from that comes after it does.
func (h *HeldUpdate) Gone() bool { return h.session.ctx.Err() != nil }

func (h *HeldUpdate) recall(words int, challenge []byte) *request {
	h.session.fleet.mu.Lock()
	defer h.session.fleet.mu.Unlock()
	return h.session.request(h.ticket.order, words, func(number uint64) *assayv1.WorkResponse {
		return &assayv1.WorkResponse{Message: &assayv1.WorkResponse_Recall_{Recall: &assayv1.WorkResponse_Recall{
			Ticket: number, Assignment: h.ticket.number, Challenge: challenge,
		}}}
	})
}

// Tag reveals a challenge to the worker, and returns its claim: with the tag, if it has signed one.
func (h *HeldUpdate) Tag(ctx context.Context, c codec.Challenge, patience time.Duration) (audit.Receipt, error) {
	r := h.recall(0, c[:])
	if err := r.await(ctx, patience, giveUp); err != nil {
		return h.claim, err
	}
	return h.session.tagged(h.claim, h.ticket.order, c, r.tag)
}

// Upload has the worker send the update directly, and checks its hash. It calls slow whenever that stalls.
func (h *HeldUpdate) Upload(ctx context.Context, patience time.Duration, slow func()) (training.Update, error) {
	order := h.ticket.order
	r := h.recall(order.Job.UpdateSize(order.Task), nil)
	if err := r.await(ctx, patience, func() error { slow(); return nil }); err != nil {
		return nil, err
	} else if r.update == nil {
		return nil, errLacks
	} else if r.hash != h.claim.Hash {
		return nil, errOtherHash
	}
	return r.update, nil
}
