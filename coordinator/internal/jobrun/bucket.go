package jobrun

import (
	"slices"

	"github.com/assay/assay/coordinator/internal/schedule"
)

// A Bucket is a slot bucket of one round, whose gradients a relay may sum. The relay is not trusted.
//
// The workers' receipts come directly to the leader, and wait here. Once the relay's sum has come too, the workers get
// a challenge, and the sum counts if their tags add up to the sum's own tag. Only then are audits drawn. If anything
// else happens, each worker is asked for its update, which is judged like any update that came directly.
type Bucket struct {
	Tasks []*Task

	held    []*Result // the first result of each task, or nil
	summing bool      // set while a Sum is under way
	direct  bool      // set once results no longer wait here
}

// bucketsOf returns the slot buckets of a round.
func (m *Machine) bucketsOf(rd *round) (buckets []*Bucket) {
	if !m.plan.Buckets(rd.tasks[0].Task) {
		return nil
	}
	for tasks := range slices.Chunk(rd.tasks[:m.plan.Slots], m.plan.BucketSize) {
		b := &Bucket{Tasks: tasks, held: make([]*Result, len(tasks))}
		for _, t := range tasks {
			t.bucket = b
		}
		buckets = append(buckets, b)
	}
	return buckets
}

func (b *Bucket) place(t *Task) int { return t.Index - b.Tasks[0].Index }

// take removes the result that waits for one of the bucket's tasks, and returns it in a list. b may be nil.
func (b *Bucket) take(t *Task) (taken []*Result) {
	if b != nil && b.held[b.place(t)] != nil {
		taken, b.held[b.place(t)] = []*Result{b.held[b.place(t)]}, nil
	}
	return taken
}

// holdForSum keeps a task's first result if that went through the relay, and reports whether it has dealt with the
// result. A result that came directly, must be confirmed, or differs from the first makes the bucket bypass the relay.
func (m *Machine) holdForSum(res *Result) bool {
	t, b := res.Task, res.Task.bucket
	switch first := b.held[b.place(t)]; {
	case b.direct:
	case first == nil && res.Held && !m.mustConfirm(t, res.Peer, res.Standing):
		b.held[b.place(t)] = res
		m.promise(res)
		if !slices.Contains(b.held, nil) {
			b.summing = true
			m.emit(Sum{Bucket: b, Results: slices.Clone(b.held)})
		}
		return true
	case first != nil && first.Hash == res.Hash:
		m.unpaid.of(res.Peer).Late++
		m.answer(res, schedule.Late)
		return true
	case b.summing: // the tags that are being signed must be kept
		b.direct = true
	default:
		m.bypass(b)
	}
	return false
}

// bypass gives up on a bucket's relay, and asks each worker for the update that it holds.
func (m *Machine) bypass(b *Bucket) {
	b.direct = true
	m.emit(Bypass{b})
	for _, t := range b.Tasks {
		for _, res := range b.take(t) {
			m.fetch(res)
		}
	}
}

func (e Summed) apply(m *Machine) {
	b := e.Bucket
	b.summing = false
	over := b.Tasks[0].round.over
	for i, res := range b.held {
		if res != nil {
			res.Tag, res.TagSignature = e.Receipts[i].Tag, e.Receipts[i].TagSignature
		}
	}
	if over || b.direct || e.Updates == nil || slices.ContainsFunc(b.held, func(res *Result) bool {
		return res.Task.refutes(res)
	}) {
		for _, update := range e.Updates {
			m.release(update)
		}
		if !over {
			m.bypass(b)
		}
		return
	}
	b.direct = true
	m.emit(Bypass{b})
	results := slices.Clone(b.held)
	clear(b.held)
	for i, res := range results {
		res.update, res.norm = e.Updates[i], e.SquaredNorm
		m.accept(res)
	}
	for _, res := range results {
		m.draw(res)
	}
}
