package kernel

import (
	"sync"
	"sync/atomic"
)

// LeastPerThread is the smallest number of values for which one pass over them is worth another thread.
const LeastPerThread = 1 << 14

// lingering is the number of times that a thread polls for more work, or for other threads to finish, before it sleeps.
// That takes a few tenths of a millisecond. Waking a thread would take about as long as many steps of a plan do.
const lingering = 1 << 19

// A crew is the set of goroutines that help an engine's callers. Each goroutine exits soon after the work runs out.
type crew struct {
	posted  atomic.Pointer[batch]
	helpers atomic.Int64
}

// A batch is the work of one call of Spread, cut into ranges. Each range goes to the goroutine that claims it first.
type batch struct {
	n, size       int
	work          func(lo, hi int)
	claimed, left atomic.Int64
	done          sync.WaitGroup
}

func (b *batch) drain() {
	for {
		lo := int(b.claimed.Add(1)-1) * b.size
		if lo >= b.n {
			return
		}
		b.work(lo, min(lo+b.size, b.n))
		b.left.Add(-1)
		b.done.Done()
	}
}

func (c *crew) help() {
	defer c.helpers.Add(-1)
	var last *batch
	for looks := 0; looks < lingering; looks++ {
		if b := c.posted.Load(); b != last && b != nil {
			b.drain()
			last, looks = b, 0
		}
	}
}

// Spread cuts [0, n) into at most one range for each thread, and runs work on the ranges in parallel. Each range starts
// at a multiple of step, and is roughly least long or longer.
func (e *Engine) Spread(n, step, least int, work func(lo, hi int)) {
	parts := min(e.threads, n/max(least, step))
	if parts <= 1 {
		work(0, n)
		return
	}
	b := &batch{n: n, size: roundUp((n+parts-1)/parts, step), work: work}
	parts = (n + b.size - 1) / b.size
	b.left.Store(int64(parts))
	b.done.Add(parts)
	e.posted.Store(b)
	for range int64(parts-1) - e.helpers.Load() {
		e.helpers.Add(1)
		go e.help()
	}
	b.drain()
	e.posted.CompareAndSwap(b, nil)
	for looks := 0; looks < lingering && b.left.Load() > 0; {
		looks++
	}
	b.done.Wait()
}
