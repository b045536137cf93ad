package fleet

import (
	"context"
	"fmt"
	"time"

	"github.com/assay/assay/coordinator/internal/audit"
	"github.com/assay/assay/coordinator/internal/tensors"
	"github.com/assay/assay/internal/engine/codec"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// An AggregationBucket is a group of tasks, of neighbouring slots, whose gradients a relay has been asked to sum.
type AggregationBucket struct {
	// Relay is the peer id of the relay that does the summing.
	Relay string
	// Patience is how long the relay or a worker may stay silent once its answer is due.
	Patience time.Duration

	sum     *request
	members []*session
	closed  bool // guarded by the fleet's lock
}

// OpenBucket arranges for a relay to sum the gradients of these tasks, which are yet to be posted. It returns nil
// unless the home workers of all the tasks use the same relay.
func (f *Fleet) OpenBucket(tasks []*Task) *AggregationBucket {
	f.mu.Lock()
	defer f.mu.Unlock()
	var (
		job     = tasks[0].Job
		b       = &AggregationBucket{Patience: f.relayPatience(job)}
		relay   *session
		secrets [][]byte
	)
	for _, t := range tasks {
		home := f.sessions[f.board.Home(job.ID, t.Task.Index)]
		if home == nil {
			return nil
		}
		r := home.relayFor(job)
		if r == nil || relay != nil && r != relay {
			return nil
		}
		relay, b.members = r, append(b.members, home)
	}
	for _, t := range tasks {
		t.bucket, t.secret = b, newSecret()
		secrets = append(secrets, t.secret)
	}
	b.Relay, b.sum = relay.id, relay.request(tasks[0], job.GradientWords(), func(number uint64) *assayv1.WorkResponse {
		return &assayv1.WorkResponse{Message: &assayv1.WorkResponse_Bucket_{Bucket: &assayv1.WorkResponse_Bucket{
			Number: number, Secrets: secrets, Size: 4 * uint64(job.GradientWords()),
		}}}
	})
	return b
}

// passFor returns the pass with which a peer sends this task's gradient to the relay, or nil if the peer is to send the
// gradient directly. The caller holds the fleet's lock.
func (t *Task) passFor(s *session) *assayv1.Pass {
	if r, _ := s.relay(); t.bucket == nil || t.bucket.closed || r != t.bucket.sum.session {
		return nil
	}
	return t.bucket.sum.pass(t.Job, t.bucket.sum.number, t.secret)
}

// Sum waits for the relay's sum of the gradients, which nobody has checked yet. The caller gets a reference to the sum,
// and must write an update's tail to complete it.
func (b *AggregationBucket) Sum(ctx context.Context) (*tensors.Tensor, error) {
	sum, err := b.sum.await(ctx, b.Patience, giveUp)
	if err == nil && sum == nil {
		err = fmt.Errorf("relay %.8s has sent no sum", b.Relay)
	}
	return sum, err
}

// Failed has the aggregation bucket's workers bypass the relay for a while. why is shown in their status.
func (b *AggregationBucket) Failed(why string) { b.eachMember(func(s *session) { s.bypassRelay(why) }) }

// Passed notes that the relay's sum was right, which shortens the next bypass of the aggregation bucket's workers.
func (b *AggregationBucket) Passed() { b.eachMember(func(s *session) { s.bypass.last /= 2 }) }

// eachMember calls visit, under the fleet's lock, for the home worker of each task in the aggregation bucket.
func (b *AggregationBucket) eachMember(visit func(*session)) {
	b.sum.fleet.mu.Lock()
	defer b.sum.fleet.mu.Unlock()
	for _, s := range b.members {
		visit(s)
	}
}

// Close has the relay drop the aggregation bucket. From then on, the updates of its tasks come directly.
func (b *AggregationBucket) Close() {
	b.sum.fleet.mu.Lock()
	defer b.sum.fleet.mu.Unlock()
	if !b.closed {
		b.closed = true
		b.sum.forget()
		b.sum.drop(b.sum.number)
	}
}

// A HeldUpdate is an update whose gradient has gone to a relay. Its worker keeps a copy, which the leader can ask for.
type HeldUpdate struct {
	// Tail is the part of the update that follows the gradient, which the worker has sent directly. Only a tag binds
	// the tail to the receipt.
	Tail []float32

	session    *session
	assignment *assignment
	receipt    audit.Receipt
}

// recall asks the worker for the update's tag under a challenge or, if words is not 0, for the update itself.
func (h *HeldUpdate) recall(words int, challenge []byte) *request {
	h.session.fleet.mu.Lock()
	defer h.session.fleet.mu.Unlock()
	return h.session.request(h.assignment.task, words, func(number uint64) *assayv1.WorkResponse {
		return &assayv1.WorkResponse{Message: &assayv1.WorkResponse_Recall_{Recall: &assayv1.WorkResponse_Recall{
			Ticket: number, Assignment: h.assignment.number, Challenge: challenge,
		}}}
	})
}

// Tag reveals a challenge to the worker, and returns the worker's receipt. Unless there is an error, the receipt
// includes the tag that the worker has signed.
func (h *HeldUpdate) Tag(ctx context.Context, c codec.Challenge, patience time.Duration) (audit.Receipt, error) {
	r := h.recall(0, c[:])
	if _, err := r.await(ctx, patience, giveUp); err != nil {
		return h.receipt, err
	}
	return h.session.tagged(h.receipt, h.assignment.task, c, r.tag)
}

// Upload has the worker send the whole update directly, and checks the update's hash. It calls slow each time that the
// worker is silent for longer than patience. The caller gets a reference to the update.
func (h *HeldUpdate) Upload(ctx context.Context, patience time.Duration, slow func()) (*tensors.Tensor, error) {
	task := h.assignment.task
	r := h.recall(task.Job.UpdateSize(task.Task), nil)
	update, err := r.await(ctx, patience, func() error { slow(); return nil })
	if err != nil {
		return nil, err
	} else if update == nil {
		return nil, fmt.Errorf("worker %.8s no longer has update %s", h.session.id, h.receipt.Hash)
	}
	return checked(update, r.hash, h.receipt.Hash, nil)
}
