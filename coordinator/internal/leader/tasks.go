package leader

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/assay/assay/coordinator/internal/audit"
	"github.com/assay/assay/coordinator/internal/fleet"
	"github.com/assay/assay/coordinator/internal/jobrun"
	"github.com/assay/assay/coordinator/internal/schedule"
	"github.com/assay/assay/coordinator/internal/tensors"
	"github.com/assay/assay/internal/engine/training"
)

// A posting is a task of the machine as the fleet has it.
type posting struct {
	task *fleet.Task
	// ctx ends when the task's round takes no more updates.
	ctx context.Context
	end context.CancelFunc
	// patience is how long the task's relay or worker may stay silent, if the task is in a relay's bucket.
	patience time.Duration
	bucket   *jobrun.Bucket
}

// A delivery is the leader's part of a worker's result.
type delivery struct {
	fleet.Result
	job *fleet.Job
	// The machine's effects set these fields.
	fetch  bool
	answer schedule.Answer
}

// fleetTask returns a task of the machine in the form that the fleet sends.
func (j *job) fleetTask(t *jobrun.Task) *fleet.Task {
	return &fleet.Task{Job: j.opened.Job, Task: t.Task, ID: t.ID, Weights: t.Weights.Tensor.(*fleet.Weights)}
}

// post hands tasks to the workers, and has a relay sum each bucket whose workers share one.
func (j *job) post(e jobrun.Post) {
	f, tasks := j.leader.Fleet, make([]*fleet.Task, len(e.Tasks))
	var round posting
	for i, t := range e.Tasks {
		task := j.fleetTask(t)
		task.Receive = func(r fleet.Result) schedule.Answer { return j.receive(t, task.Job, r) }
		task.Assigned = func(peer string, invited bool) bool { return j.assigned(t, peer, invited) }
		tasks[i] = task
		if p := j.postings[t]; p != nil {
			f.Withdraw([]*fleet.Task{p.task})
			p.task = task
			continue
		} else if round.ctx == nil {
			round.ctx, round.end = context.WithCancel(j.ctx)
		}
		j.postings[t] = &posting{task: task, ctx: round.ctx, end: round.end}
	}
	for _, b := range e.Buckets {
		relayed := f.OpenBucket(tasks[b.Tasks[0].Index:][:len(b.Tasks)])
		if relayed == nil {
			continue
		}
		j.buckets[b] = relayed
		for _, t := range b.Tasks {
			j.postings[t].bucket, j.postings[t].patience = b, relayed.Patience
		}
	}
	f.Post(tasks)
}

// withdraw stops handing out the tasks of a round.
func (j *job) withdraw(tasks []*jobrun.Task) {
	posted := make([]*fleet.Task, len(tasks))
	for i, t := range tasks {
		p := j.postings[t]
		delete(j.postings, t)
		p.end()
		j.closeBucket(p.bucket)
		posted[i] = p.task
	}
	j.leader.Fleet.Withdraw(posted)
}

// assigned tells the machine that a task goes to a worker, and reports whether its update must come directly.
func (j *job) assigned(t *jobrun.Task, peer string, invited bool) (direct bool) {
	if invited { // the machine confirms no task of an invited worker
		return false
	}
	standing := j.leader.standing(peer, invited)
	j.mu.Lock()
	defer j.mu.Unlock()
	j.stepLocked(jobrun.Assigned{Task: t, Peer: peer, Standing: standing})
	return j.direct
}

// receive gives the machine a worker's result, and reads the update from the worker's stream if the machine wants it.
func (j *job) receive(t *jobrun.Task, job *fleet.Job, r fleet.Result) schedule.Answer {
	d := &delivery{Result: r, job: job, answer: schedule.Late}
	result := &jobrun.Result{
		Task: t, Receipt: r.Receipt, Standing: j.leader.standing(r.Peer, r.Invited),
		Held: r.Held != nil, Stale: r.Stale, Handle: d,
	}
	j.step(jobrun.Received{Result: result})
	if r.Held == nil && d.fetch {
		j.step(j.upload(result, r.Receipt, r.Upload))
	}
	return d.answer
}

// fetch gets a result's update: from the stream that is being read, or by asking the worker that holds it.
func (j *job) fetch(result *jobrun.Result) {
	d, p, receipt := result.Handle.(*delivery), *j.postings[result.Task], result.Receipt
	if d.Held == nil {
		d.fetch = true
		return
	}
	overdue := sync.OnceFunc(func() { j.step(jobrun.Overdue{Result: result}) })
	j.leader.effects.Go(func() {
		j.step(j.upload(result, receipt, func() (*tensors.Tensor, error) {
			return d.Held.Upload(p.ctx, p.patience, overdue)
		}))
	})
}

// upload reads a result's update, and checks that it fits the worker's receipt and that the optimizer can use it.
func (j *job) upload(
	result *jobrun.Result, receipt audit.Receipt, read func() (*tensors.Tensor, error),
) jobrun.Uploaded {
	job, e := result.Handle.(*delivery).job, jobrun.Uploaded{Result: result}
	update, err := read()
	bug := contain(func() {
		if err == nil {
			e.SquaredNorm, err = job.Check(j.leader.Engine, result.Task.Task, update, 1)
		}
		if err == nil && receipt.TagSignature != nil {
			var tag training.Tag
			if tag, err = job.TagOf(update, receipt.Tag.Challenge); err == nil && tag != receipt.Tag {
				err = errors.New("the update does not have the tag that its worker signed")
			}
		}
	})
	err = cmp.Or(bug, err)
	if err == nil {
		e.Update, e.Empty = update, update.Len() == 0
	} else if update != nil {
		update.Release()
	}
	e.Err, e.Blameless = err, bug != nil || errors.Is(err, tensors.ErrDisk)
	return e
}
