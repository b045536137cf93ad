package leader

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/assay/assay/coordinator/internal/fleet"
	"github.com/assay/assay/coordinator/internal/schedule"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/sys/wait"
)

// A bucket is some slots of one round on their way through a relay, which is not trusted.
//
// Their receipts come directly, and wait here. Once the sum is in too, the workers get a challenge, and the
// sum counts if their tags add up to its own. Only then are audits drawn. If anything goes otherwise, each
// worker is asked for its update, and that is judged as any other.
type bucket struct {
	*run
	round   *round
	wanted  context.Context // it ends with the round
	orders  []*fleet.Task
	via     *fleet.AggregationBucket
	arrived wait.Signal

	// Guarded by the job's lock.
	held   []*fleet.Result // by order
	direct bool            // no more of them wait here
}

// relay sends a bucket's orders through one if it can. They must not have been posted.
func (r *run) relay(wanted context.Context, rd *round, orders []*fleet.Task) {
	b := &bucket{run: r, round: rd, wanted: wanted, orders: orders, held: make([]*fleet.Result, len(orders))}
	if b.via = r.leader.Fleet.OpenBucket(orders); b.via == nil {
		return
	}
	for i, order := range orders {
		order.Receive = func(s fleet.Result) schedule.Answer { return b.hold(i, s) }
	}
	r.leader.audits.Go(b.see)
}

// hold keeps the first submission for each order, if that went through the relay.
func (b *bucket) hold(i int, s fleet.Result) schedule.Answer {
	b.mu.Lock()
	switch first := b.held[i]; {
	case b.direct:
	case first == nil && s.Held != nil:
		defer b.mu.Unlock()
		b.held[i] = &s
		b.arrived.Notify()
		return schedule.Delivered
	case first != nil && first.Hash == s.Hash:
		defer b.mu.Unlock()
		b.unpaidOf(s.Peer).Late++
		return schedule.Late
	default:
		b.direct = true
	}
	b.mu.Unlock()
	if b.arrived.Notify(); s.Held == nil {
		return b.receive(b.round, b.orders[i].Task.Index, b.orders[i], s)
	}
	b.leader.audits.Go(func() { b.recall(i, s) }) // its worker's stream must go on, to bring the update
	return schedule.Delivered
}

// see sees the bucket through.
func (b *bucket) see() {
	var (
		held   []*fleet.Result
		direct bool
	)
	err := b.arrived.Until(b.wanted, func() bool {
		b.mu.Lock()
		defer b.mu.Unlock()
		held, direct = slices.Clone(b.held), b.direct
		return direct || !slices.Contains(held, nil)
	})
	var (
		sum  training.Update
		norm float64
	)
	if err == nil && !direct {
		if sum, norm, err = b.verify(held); err == nil {
			b.via.Passed()
		} else if b.wanted.Err() == nil {
			b.via.Failed(err.Error())
		}
	}
	b.via.Close()

	b.mu.Lock()
	defer b.mu.Unlock()
	summed := err == nil && !b.direct && !b.round.over && !slices.ContainsFunc(b.held, func(s *fleet.Result) bool { return gone(*s) })
	b.direct = true
	for i, s := range b.held {
		switch order := b.orders[i]; {
		case summed && i == 0:
			b.accept(order.Task.Index, order, b.draw(b.round, order, *s), sum, norm)
		case summed:
			b.accept(order.Task.Index, order, b.draw(b.round, order, *s), s.Held.Tail, norm)
		case s != nil:
			b.leader.audits.Go(func() { b.recall(i, *s) })
		}
	}
}

// verify returns the relay's sum with the first slot's tail, if the workers' tags bear it out. Each claim gets
// any tag that its worker signs.
func (b *bucket) verify(held []*fleet.Result) (sum training.Update, norm float64, err error) {
	if sum, err = b.via.Sum(b.wanted); err != nil {
		return nil, 0, fmt.Errorf("a sum did not come: %w", err)
	}
	var (
		challenge codec.Challenge
		asking    sync.WaitGroup
		failures  = make([]error, len(held))
	)
	_, _ = rand.Read(challenge[:]) // it never fails
	for i, s := range held {
		asking.Go(func() {
			claim, err := s.Held.Tag(b.wanted, challenge, b.via.Patience)
			if err == nil && (claim.Tag.Tail != training.Hash(s.Held.Tail) || !b.leader.Engine.Finite(s.Held.Tail)) {
				err = errors.New("it does not fit the loss and statistics")
			}
			if err != nil {
				failures[i] = fmt.Errorf("the tag of %.8s is of no use: %w", s.Peer, err)
			}
			b.mu.Lock()
			defer b.mu.Unlock()
			s.Receipt = claim
		})
	}
	want, total := codec.InnerProduct(sum, challenge), uint64(0)
	asking.Wait()
	for _, s := range held {
		total = (total + s.Tag.Product%codec.Prime) % codec.Prime
	}
	sum = append(sum, held[0].Held.Tail...)
	if norm, err = b.orders[0].Job.Check(b.leader.Engine, b.orders[0].Task, sum, len(held)); err != nil || total != want {
		err = errors.New("a sum did not match its workers' tags")
	}
	return sum, norm, cmp.Or(append(failures, err)...)
}

// gone reports whether a held update's worker has left. Its last task has then been audited, or its conviction
// has named the jobs that it touched, so no more of its work may count.
func gone(s fleet.Result) bool { return s.Held != nil && s.Held.Gone() }

// reissued keeps the issues of an order that is posted again apart from its first ones.
const reissued = 1 << 16

// recall has a held update uploaded. The schedule counts its task as done, so if that fails or is slow, the
// task is posted anew.
func (b *bucket) recall(i int, s fleet.Result) {
	order, issue := b.orders[i], s.Issue
	judge := func(s fleet.Result) schedule.Answer { return b.receive(b.round, order.Task.Index, order, s) }
	repost := sync.OnceFunc(func() {
		again := &fleet.Task{Job: order.Job, Task: order.Task, ID: order.ID, Weights: order.Weights, Receive: func(next fleet.Result) schedule.Answer {
			next.Issue += reissued * (1 + issue)
			return judge(next)
		}}
		b.mu.Lock()
		defer b.mu.Unlock()
		if !b.round.over && b.round.accepted[order.Task.Index] == nil {
			b.round.withdraw = append(b.round.withdraw, b.leader.Fleet.Post([]*fleet.Task{again}))
		}
	})
	s.Upload = func() (training.Update, error) { return s.Held.Upload(b.wanted, b.via.Patience, repost) }
	if judge(s) == schedule.Failed {
		repost()
	}
}
