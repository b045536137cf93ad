package peer

import (
	"context"
	"errors"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/node/gpu"
)

// A machine is the peer's CPU or one of its GPUs, with the memory that it keeps for each job. A machine computes one
// task at a time.
type machine struct {
	training.Machine
	work map[*job]*Work
}

// free releases the memory that the machine keeps for one job, or for all jobs if only is nil.
func (m *machine) free(only *job) {
	for j, w := range m.work {
		if only == nil || j == only {
			w.executor.Close()
			delete(m.work, j)
		}
	}
}

// A machinePool lends a peer's machines to its tasks, in the order in which they ask.
type machinePool struct {
	all  []*machine
	idle chan *machine
	// permits has one unit for each machine. A goroutine that holds all of the units knows that every machine is idle.
	permits   *semaphore.Weighted
	closed    atomic.Bool
	deviceErr atomic.Pointer[error] // the first error that showed a GPU to be broken
}

func newMachinePool(machines []training.Machine) *machinePool {
	p := &machinePool{idle: make(chan *machine, len(machines)), permits: semaphore.NewWeighted(int64(len(machines)))}
	for _, each := range machines {
		m := &machine{Machine: each, work: map[*job]*Work{}}
		p.all = append(p.all, m)
		p.idle <- m
	}
	return p
}

func (p *machinePool) size() int64 { return int64(len(p.all)) }

// take waits for an idle machine and returns it. It returns nil if ctx ends first, or if the pool is closed.
func (p *machinePool) take(ctx context.Context) (*machine, error) {
	if err := p.permits.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	if p.closed.Load() {
		p.permits.Release(1)
		return nil, nil
	}
	return <-p.idle, nil
}

// giveBack returns a machine that take has lent to the pool.
func (p *machinePool) giveBack(m *machine) {
	p.idle <- m
	p.permits.Release(1)
}

// close stops the pool from lending machines, and reports whether all of them became idle before ctx ended. If a
// machine is still busy, close calls beforeWaiting first.
func (p *machinePool) close(ctx context.Context, beforeWaiting func()) bool {
	p.closed.Store(true)
	if p.permits.TryAcquire(p.size()) {
		return true
	}
	beforeWaiting()
	return p.permits.Acquire(ctx, p.size()) == nil
}

// free releases the memory that every machine keeps for one job, or for all jobs if only is nil. No machine may be
// computing a task.
func (p *machinePool) free(only *job) {
	for _, m := range p.all {
		m.free(only)
	}
}

// freeWhenIdle waits until every machine is idle, and then releases their memory for one job, or for all jobs if only
// is nil.
func (p *machinePool) freeWhenIdle(ctx context.Context, only *job) error {
	if err := p.permits.Acquire(ctx, p.size()); err != nil {
		return err
	}
	defer p.permits.Release(p.size())
	p.free(only)
	return nil
}

// noteFailure handles the error of a task that ran on the machine m, which the caller still holds. It records a broken
// GPU. If the GPU ran out of memory, noteFailure frees the memory of all jobs, so that the next task may fit.
func (p *machinePool) noteFailure(m *machine, err error) {
	if errors.Is(err, gpu.ErrDevice) {
		p.deviceErr.CompareAndSwap(nil, &err)
	} else if errors.Is(err, gpu.ErrMemory) {
		m.free(nil)
	}
}

// broken returns the first error that showed one of the pool's GPUs to be broken, or nil if all of them work.
func (p *machinePool) broken() error {
	if err := p.deviceErr.Load(); err != nil {
		return *err
	}
	return nil
}
