package peer

import (
	"bytes"
	"context"
	"errors"

	"github.com/assay/assay/internal/blob"
	"github.com/assay/assay/internal/client"
	"github.com/assay/assay/internal/codec"
	"github.com/assay/assay/internal/dataset"
	"github.com/assay/assay/internal/identity"
	"github.com/assay/assay/internal/jobspec"
	"github.com/assay/assay/internal/pause"
	"github.com/assay/assay/internal/training"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A job is what a peer keeps between the tasks of one job.
type job struct {
	brief *assayv1.WorkResponse_Brief

	// The reader's: the last model received.
	weights     []float32
	weightsHash blob.Hash

	// The computing goroutine's.
	work Work
}

func (j *job) close() {
	if j.work.executor != nil {
		j.work.executor.Close()
	}
}

// accept ties an assignment to the model that is current now, since the next may
// arrive before its turn comes.
func (c *conversation) accept(a *assayv1.WorkResponse_Assignment) (func(context.Context) error, error) {
	j := c.jobs[a.GetTask().GetJobId()]
	if j == nil || !bytes.Equal(a.GetTask().GetModelHash(), j.weightsHash[:]) {
		return nil, errors.New("the coordinator sent a task without its model")
	}
	weights, hash := j.weights, j.weightsHash
	return func(ctx context.Context) error {
		if ctx.Err() != nil {
			return nil
		}
		update, err := c.run(ctx, j, jobspec.TaskFrom(a.GetTask()), weights, hash)
		if err != nil && ctx.Err() == nil {
			c.log.Warn("declining a task", "job", j.brief.GetJobId(), "error", err)
		}
		if err != nil {
			decline := &assayv1.WorkRequest_Decline{Ticket: a.GetTicket(), Reason: err.Error()}
			return c.send(&assayv1.WorkRequest{Message: &assayv1.WorkRequest_Decline_{Decline: decline}}, nil)
		}
		return c.deliver(a, j.work.ID, update)
	}, nil
}

func (c *conversation) run(ctx context.Context, j *job, task training.Task, weights []float32, weightsHash blob.Hash) (update training.Update, err error) {
	w := &j.work
	if w.executor == nil {
		w.Engine, w.Fetch = c.engine, c.fetch(ctx, j.brief.GetJobId())
		if w.Job, err = jobspec.Open(j.brief.GetJobId(), j.brief.GetSpec(), w.Fetch); err != nil {
			return nil, err
		}
		w.executor = w.Job.NewExecutor(w.Engine, w.Fetch)
	}
	w.Task, w.ID, w.Weights = task, task.ID(w.Job.Key, weightsHash), weights
	update, err = c.compute(ctx, w)
	w.spare, w.Weights = update, nil
	return update, err
}

// deliver signs an update, and sends it unless only its hash is wanted.
func (c *conversation) deliver(a *assayv1.WorkResponse_Assignment, taskID blob.Hash, update training.Update) error {
	hash, data := training.Hash(update), codec.Bytes(update)
	if a.GetHashOnly() {
		data = nil
	}
	return c.send(&assayv1.WorkRequest{Message: &assayv1.WorkRequest_Result_{Result: &assayv1.WorkRequest_Result{
		Ticket:     a.GetTicket(),
		UpdateHash: hash.Bytes(),
		Signature:  c.key.Sign(identity.Receipt(c.clusterID, taskID, hash)),
		Size:       uint64(len(data)),
	}}}, data)
}

// fetch gets a job's blobs from the cache on disk, or else from the cluster.
func (c *conversation) fetch(ctx context.Context, jobID string) dataset.Fetch {
	return func(hash blob.Hash) ([]byte, error) {
		if data, found := c.shards.get(hash); found {
			return data, nil
		}
		data, err := client.GetBlob(ctx, c.route.Conn, hash, jobID)
		for client.RetryDelay(err) > 0 && pause.For(ctx, client.RetryDelay(err)) == nil {
			data, err = client.GetBlob(ctx, c.route.Conn, hash, jobID)
		}
		if err != nil {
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
	return func(context.Context) error {
		j.close()
		return nil
	}
}
