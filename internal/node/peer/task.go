package peer

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/jobproto"
	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/wire/chunk"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/internal/wire/identity"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A job is what a peer keeps between the tasks of one job.
type job struct {
	brief   *assayv1.WorkResponse_Brief
	fetch   dataset.Fetch
	model   *model    // the reader's: the last one named
	decoded []float32 // the chores': room for a change

	opening sync.Mutex
	opened  *jobspec.Brief
}

// open plans the job, unless that is done.
func (j *job) open() (*jobspec.Brief, error) {
	j.opening.Lock()
	defer j.opening.Unlock()
	if j.opened == nil {
		brief, err := jobspec.Open(j.brief.GetJobId(), j.brief.GetSpec(), j.fetch)
		if err != nil {
			return nil, err
		}
		j.opened = brief
	}
	return j.opened, nil
}

// accept ties an assignment to the model that is current now, since the next may
// arrive before its turn comes.
func (c *conversation) accept(a *assayv1.WorkResponse_Assignment) (func(context.Context) error, error) {
	j := c.jobs[a.GetTask().GetJobId()]
	if j == nil || !bytes.Equal(a.GetTask().GetModelHash(), j.model.hash[:]) {
		return nil, errors.New("the coordinator sent a task without its model")
	}
	m := j.model
	if m.users.Add(1); !a.GetHashOnly() {
		c.release(j, a.GetTask())
	}
	return func(ctx context.Context) error {
		s, err := c.seats.take(ctx)
		if s == nil {
			return err
		}
		turn, done := c.answered, make(chan struct{})
		c.answered = done
		c.parts.Go(func() error {
			defer close(done)
			defer c.seats.free(s)
			began := time.Now()
			answer, data := c.answer(ctx, s, j, m, a)
			c.diary.note(a.GetTask(), began, answer.GetDecline().GetReason())
			<-turn
			err := c.Send(answer, data)
			if c.seats.broken() != nil { // such an error lasts as long as the process
				ctx, cancel := context.WithTimeout(ctx, farewellTime)
				defer cancel()
				c.sayGoodbye(ctx)
				return c.seats.broken()
			}
			return err
		})
		return nil
	}, nil
}

// answer computes a task and signs its update, or else declines it.
func (c *conversation) answer(ctx context.Context, s *seat, j *job, m *model, a *assayv1.WorkResponse_Assignment) (*assayv1.WorkRequest, *chunk.Loan) {
	w, err := c.run(ctx, s, j, m, jobproto.TaskFrom(a.GetTask()))
	lost := m.err != nil
	if m.users.Add(-1); err != nil {
		if ctx.Err() == nil {
			c.log.Warn("declining a task", "job", j.brief.GetJobId(), "error", err)
		}
		c.seats.failed(s, err)
		decline := &assayv1.WorkRequest_Decline{Ticket: a.GetTicket(), Reason: strings.ToValidUTF8(fmt.Sprintf("%.500v", err), "?"), ModelLost: lost}
		return &assayv1.WorkRequest{Message: &assayv1.WorkRequest_Decline_{Decline: decline}}, nil
	}
	r, sent := result{j, w.Job.Job, w.spare, a.GetTask(), w.ID, training.Hash(w.spare)}, []float32(w.spare)
	answer := &assayv1.WorkRequest_Result{
		Ticket: a.GetTicket(), UpdateHash: r.hash.Bytes(), Signature: c.key.Sign(identity.Receipt(c.clusterID, r.task, r.hash)),
		Tag: c.tag(r, a.GetChallenge()), Held: c.hold(ctx, a, r),
	}
	if a.GetHashOnly() {
		sent = nil
	} else if answer.GetHeld() {
		sent = w.Job.Tail(r.update)
	}
	if a.GetPass() != nil {
		w.spare = nil
	}
	w.loan, answer.Size = chunk.Lend(codec.Bytes(sent)), 4*uint64(len(sent))
	return &assayv1.WorkRequest{Message: &assayv1.WorkRequest_Result_{Result: answer}}, w.loan
}

// run leaves the update in the result's spare.
func (c *conversation) run(ctx context.Context, s *seat, j *job, m *model, task training.Task) (w *Work, err error) {
	if why := c.paused.Load(); why != nil {
		return nil, errors.New("paused: " + *why)
	} else if m.err != nil {
		return nil, m.err
	}
	if w = s.work[j]; w == nil {
		w = &Work{Engine: s.Engine, Fetch: j.fetch}
		if w.Job, err = j.open(); err != nil {
			return nil, err
		}
		w.executor, s.work[j] = w.Job.NewExecutor(s.Machine, w.Fetch), w
	}
	if w.loan != nil && !w.loan.Returned() { // the last update is still on its way out, so two take turns
		w.spare, w.loan, w.older, w.olderLoan = w.older, w.olderLoan, w.spare, w.loan
		if w.loan != nil && !w.loan.Returned() {
			w.spare, w.loan = nil, nil
		}
	}
	w.Task, w.ID, w.Weights = task, task.ID(w.Job.Key, m.hash), m.values
	w.spare, err = c.compute(ctx, w)
	w.Weights = nil
	return w, err
}

// fetch gets a job's blobs from the cache on disk, or else from the cluster.
func (c *conversation) fetch(ctx context.Context, jobID string) dataset.Fetch {
	return func(hash blob.Hash) ([]byte, error) {
		if data, found := c.shards.get(hash); found {
			return data, nil
		}
		var data []byte
		if err := client.Patiently(ctx, func() (err error) { data, err = client.GetBlob(ctx, c.route.Conn, hash, jobID); return err }); err != nil {
			return nil, err
		}
		if err := c.shards.put(data); err != nil {
			c.log.Warn("cannot cache a shard", "error", err)
		}
		return data, nil
	}
}

func (c *conversation) forget(jobID string) func(context.Context) error {
	j := c.jobs[jobID]
	if j == nil {
		return nil
	}
	delete(c.jobs, jobID)
	return func(ctx context.Context) error {
		defer c.release(j, nil)
		return c.seats.dropWhenIdle(ctx, j)
	}
}
