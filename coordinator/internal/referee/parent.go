package referee

import (
	"context"
	"errors"
	"io"

	"github.com/assay/assay/coordinator/internal/process"
	"github.com/assay/assay/internal/data/basecache"
	"github.com/assay/assay/internal/engine/blob"
)

// A child is the parent's end of one child process.
type child struct {
	*process.Process

	// These are what the child has loaded.
	queue   *Queue
	weights blob.Hash
	base    *basecache.Lease
}

// start starts a child, which ends by itself if the coordinator does.
func start(s setup) (*child, error) {
	started, err := process.Start(Flag)
	if err != nil {
		return nil, err
	}
	_ = started.Orders.Encode(s) // if the child has died, its first order finds that
	return &child{Process: started}, nil
}

// kill ends the child, and waits until it is gone.
func (c *child) kill() {
	c.Kill()
	if c.base != nil {
		_ = c.base.Close() // a base that cannot be unmapped takes only address space
	}
}

// A Panic is a panic in a child's arithmetic.
type Panic struct{ Text string }

func (p *Panic) Error() string { return p.Text }

// recompute has the child compute a task, and serves it the blobs that it asks for.
func (c *child) recompute(ctx context.Context, config Config, q *Queue, o Order) (Result, error) {
	defer context.AfterFunc(ctx, c.Interrupt)()
	m := order{Task: o.Task, Challenge: o.Challenge}
	if c.queue != q {
		m.JobID, m.Spec, c.weights = q.job.ID, q.job.Spec, blob.Hash{}
	}
	if c.weights != o.WeightsHash {
		m.Weights, m.WeightsLength = o.WeightsHash, q.job.Model.Size()
	}
	c.queue, c.weights = q, o.WeightsHash
	err := c.Orders.Encode(m)
	if err == nil && m.WeightsLength > 0 {
		_, err = io.CopyBuffer(struct{ io.Writer }{c.Input}, o.Weights, make([]byte, 64<<10))
	}
	for err == nil {
		var r report
		err = c.Reports.Decode(&r)
		switch {
		case err != nil:
		case r.Panic != "":
			return Result{}, &Panic{r.Panic}
		case r.Failure != "":
			return Result{}, errors.New(r.Failure)
		case r.Result != nil:
			return *r.Result, nil
		default:
			var answer supply
			if answer, err = c.supply(ctx, config, r); err != nil {
				return Result{}, err
			}
			err = c.Orders.Encode(answer)
		}
	}
	c.kill()
	return Result{}, c.Failure("referees", err)
}

// supply gets what a child has asked for.
func (c *child) supply(ctx context.Context, config Config, r report) (s supply, err error) {
	if r.NeedsBlob != nil {
		s.Blob, err = config.Fetch(ctx)(*r.NeedsBlob)
		return s, err
	} else if c.base == nil {
		c.base, err = config.Bases.Load(ctx, c.queue.job.Model.BaseManifest(), config.Fetch(ctx))
		if err != nil {
			return s, err
		}
	}
	return supply{BasePath: c.base.Path}, nil
}
