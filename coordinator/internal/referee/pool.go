// Package referee recomputes tasks in child processes of a coordinator, for a cluster that has no referee to spare.
//
// A task may take long, need much memory, or crash a GPU's driver. In a child it can be stopped at any moment, and
// whatever goes wrong ends no more than that task. The child is the coordinator's own program, started with Flag.
package referee

import (
	"context"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/assay/assay/coordinator/internal/audit"
	"github.com/assay/assay/internal/data/basecache"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/node/gpu"
)

const (
	// mostChildren is how many jobs have a task recomputed at once. Long tasks leave one child to the quick ones.
	mostChildren = 3
	longTask     = 5 * time.Second
)

// Config describes a Pool.
type Config struct {
	Threads int
	// CUDA names the GPU of the children, if they have one.
	CUDA gpu.Config
	// Fetch returns the function that gets a job's blobs.
	Fetch func(context.Context) dataset.Fetch
	Bases *basecache.Cache
}

// A Pool is the child processes of one leader. It is safe for concurrent use.
type Pool struct {
	config         Config
	children, long *semaphore.Weighted
	recomputed     atomic.Uint64

	mu   sync.Mutex
	idle []*child // the longest idle first
}

// NewPool returns a pool, which starts its children as it needs them. The caller must close each of its queues.
func NewPool(c Config) *Pool {
	return &Pool{
		config: c, children: semaphore.NewWeighted(mostChildren), long: semaphore.NewWeighted(mostChildren - 1),
	}
}

// Recomputed returns how many tasks the pool has recomputed.
func (p *Pool) Recomputed() uint64 { return p.recomputed.Load() }

// A Queue is one job's way into a pool. A job has one task recomputed at a time, and jobs take turns.
type Queue struct {
	pool    *Pool
	job     *jobspec.Brief
	isLong  bool
	turn    *semaphore.Weighted
	waiting atomic.Int64
}

// NewQueue returns the queue of a job whose tasks take about this long.
func (p *Pool) NewQueue(job *jobspec.Brief, taskTime time.Duration) *Queue {
	return &Queue{pool: p, job: job, isLong: taskTime > longTask, turn: semaphore.NewWeighted(1)}
}

// Len returns how many of the job's tasks wait or are being recomputed.
func (q *Queue) Len() int { return int(q.waiting.Load()) }

// An Order is a task to recompute.
type Order struct {
	Task training.Task
	// Weights has the bytes of the task's weights, which must have the hash WeightsHash.
	Weights     io.Reader
	WeightsHash blob.Hash
	// Challenge, unless nil, asks for the update's tag.
	Challenge *codec.Challenge
	// Examiner is audit.Leader, or one of the two that give a second opinion.
	Examiner audit.Examiner
}

// A Result is what a child has got for a task.
type Result struct {
	audit.Digest
	OnCPU bool
	// GPUFailure says why the child has just given up its GPU for this job, and is otherwise empty.
	GPUFailure string
}

// Recompute waits for the job's turn, and has a child compute a task. If ctx ends, the child is killed.
func (q *Queue) Recompute(ctx context.Context, o Order) (Result, error) {
	p := q.pool
	q.waiting.Add(1)
	defer q.waiting.Add(-1)
	gates := []*semaphore.Weighted{q.turn, p.children}
	if q.isLong {
		gates = slices.Insert(gates, 1, p.long)
	}
	for _, gate := range gates {
		if err := gate.Acquire(ctx, 1); err != nil {
			return Result{}, err
		}
		defer gate.Release(1)
	}
	c, err := q.child(o.Examiner)
	if err != nil {
		return Result{}, err
	}
	result, err := c.recompute(ctx, p.config, q, o)
	if err == nil {
		p.recomputed.Add(1)
	}
	if err != nil || o.Examiner != audit.Leader || ctx.Err() != nil {
		c.kill()
		return result, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = append(p.idle, c)
	return result, nil
}

// child returns the child that has the job loaded, or else another. A second opinion always gets a new child, which
// shares no memory with the first and checks the job's base again.
func (q *Queue) child(examiner audit.Examiner) (*child, error) {
	p := q.pool
	c := p.take(func(c *child) bool { return c.queue == q })
	if c == nil {
		c = p.take(func(*child) bool { return len(p.idle) >= mostChildren-1 })
	}
	if c != nil && examiner == audit.Leader && (c.queue == q || c.base == nil) {
		return c, nil
	} else if c != nil {
		c.kill()
	}
	s := setup{Threads: p.config.Threads, OtherKernels: examiner == audit.LeaderAgain}
	if examiner == audit.Leader {
		s.CUDA = p.config.CUDA
	}
	return start(s)
}

// take removes the first idle child that is wanted from the pool, and returns it or nil.
func (p *Pool) take(wanted func(*child) bool) (c *child) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if i := slices.IndexFunc(p.idle, wanted); i >= 0 {
		c = p.idle[i]
		p.idle = slices.Delete(p.idle, i, i+1)
	}
	return c
}

// Close ends the child that has the job loaded, which frees its memory. It first waits for the job's tasks, whose
// contexts should have ended. The queue may be used again afterwards.
func (q *Queue) Close() {
	_ = q.turn.Acquire(context.Background(), 1) // only the context's end makes Acquire fail
	defer q.turn.Release(1)
	if c := q.pool.take(func(c *child) bool { return c.queue == q }); c != nil {
		c.kill()
	}
}
