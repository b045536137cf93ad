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

// A relayedBucket is a slot bucket of one round whose gradients are summed by a relay, which is not trusted.
//
// The workers' receipts come directly to the leader, and wait here. Once the relay's sum has come too, the workers get
// a challenge, and the sum counts if their tags add up to the sum's own tag. Only then are audits drawn. If anything
// else happens, each worker is asked for its update, which is judged like any update that came directly.
type relayedBucket struct {
	*run
	round   *round
	wanted  context.Context // ends with the round
	tasks   []*fleet.Task
	via     *fleet.AggregationBucket
	arrived wait.Signal

	// The job's lock guards these fields.
	held   []*fleet.Result // the first result of each task, or nil
	direct bool            // set once results no longer wait here
}

// relay has a relay sum the gradients of one slot bucket's tasks, if their workers share a relay. The tasks must not
// have been posted yet.
func (r *run) relay(wanted context.Context, rd *round, tasks []*fleet.Task) {
	b := &relayedBucket{run: r, round: rd, wanted: wanted, tasks: tasks, held: make([]*fleet.Result, len(tasks))}
	b.via = r.leader.Fleet.OpenBucket(tasks)
	if b.via == nil {
		return
	}
	for i, task := range tasks {
		task.Receive = func(s fleet.Result) schedule.Answer { return b.hold(i, s) }
	}
	r.leader.audits.Go(b.oversee)
}

// hold receives a result for the bucket's task i. It keeps the task's first result if that went through the relay. A
// result that came directly, or that differs from the first, makes the whole bucket bypass the relay.
func (b *relayedBucket) hold(i int, s fleet.Result) schedule.Answer {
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
	b.arrived.Notify()
	if s.Held == nil {
		return b.receive(b.round, b.tasks[i].Task.Index, b.tasks[i], s)
	}
	b.leader.audits.Go(func() { b.recall(i, s) }) // the worker's stream must be free to bring the update
	return schedule.Delivered
}

// oversee waits for the bucket's results, and accepts them if the relay's sum is right. Otherwise it asks each worker
// for its update.
func (b *relayedBucket) oversee() {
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
		sum, norm, err = b.verify(held)
		if err == nil {
			b.via.Passed()
		} else if b.wanted.Err() == nil {
			b.via.Failed(err.Error())
		}
	}
	b.via.Close()

	b.mu.Lock()
	defer b.mu.Unlock()
	summed := err == nil && !b.direct && !b.round.over &&
		!slices.ContainsFunc(b.held, func(s *fleet.Result) bool { return gone(*s) })
	b.direct = true
	for i, s := range b.held {
		switch task := b.tasks[i]; {
		case summed && i == 0:
			b.accept(task.Task.Index, task, b.draw(b.round, task, *s), sum, norm)
		case summed:
			b.accept(task.Task.Index, task, b.draw(b.round, task, *s), s.Held.Tail, norm)
		case s != nil:
			b.leader.audits.Go(func() { b.recall(i, *s) })
		}
	}
}

// verify checks the relay's sum against the workers' tags, and returns the sum with the first slot's tail appended.
// Each held result's receipt gains the tag that its worker signs.
func (b *relayedBucket) verify(held []*fleet.Result) (sum training.Update, norm float64, err error) {
	sum, err = b.via.Sum(b.wanted)
	if err != nil {
		return nil, 0, fmt.Errorf("the relay's sum did not come: %w", err)
	}
	var (
		challenge codec.Challenge
		asking    sync.WaitGroup
		failures  = make([]error, len(held))
	)
	_, _ = rand.Read(challenge[:]) // rand.Read never fails
	for i, s := range held {
		asking.Go(func() {
			claim, err := s.Held.Tag(b.wanted, challenge, b.via.Patience)
			if err == nil && (claim.Tag.Tail != training.Hash(s.Held.Tail) || !b.leader.Engine.Finite(s.Held.Tail)) {
				err = errors.New("the tag does not fit the loss and statistics that the worker sent")
			}
			if err != nil {
				failures[i] = fmt.Errorf("the tag of worker %.8s is of no use: %w", s.Peer, err)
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
	norm, err = b.tasks[0].Job.Check(b.leader.Engine, b.tasks[0].Task, sum, len(held))
	if err != nil || total != want {
		err = errors.New("a sum did not match its workers' tags")
	}
	return sum, norm, cmp.Or(append(failures, err)...)
}

// gone reports whether the worker of a relayed result has left. By then the worker's last task has been audited, or its
// conviction has listed the jobs that it touched, so no more of its work may count.
func gone(s fleet.Result) bool { return s.Held != nil && s.Held.Gone() }

// reissued is the step between the issue numbers of a task's first posting and those of a later posting. It keeps the
// two apart, so that each attempt gets its own audit draw.
const reissued = 1 << 16

// recall asks a worker to upload the update that it had sent to a relay. The schedule counts the task as done, so if
// the upload fails or is slow, the task is posted again.
func (b *relayedBucket) recall(i int, s fleet.Result) {
	task, issue := b.tasks[i], s.Issue
	judge := func(s fleet.Result) schedule.Answer { return b.receive(b.round, task.Task.Index, task, s) }
	repost := sync.OnceFunc(func() {
		again := &fleet.Task{Job: task.Job, Task: task.Task, ID: task.ID, Weights: task.Weights}
		again.Receive = func(next fleet.Result) schedule.Answer {
			next.Issue += reissued * (1 + issue)
			return judge(next)
		}
		b.mu.Lock()
		defer b.mu.Unlock()
		if !b.round.over && b.round.accepted[task.Task.Index] == nil {
			b.round.withdraw = append(b.round.withdraw, b.leader.Fleet.Post([]*fleet.Task{again}))
		}
	})
	s.Upload = func() (training.Update, error) { return s.Held.Upload(b.wanted, b.via.Patience, repost) }
	if judge(s) == schedule.Failed {
		repost()
	}
}
