package kernel

import (
	"sync"
	"sync/atomic"
)

// LeastPerThread is how many values pay for having another thread go over them once.
const LeastPerThread = 1 << 14

// lingering is how many looks a thread takes for more work, or for the end of others', before it
// sleeps: some tenths of a millisecond. Waking it would take about as long as many a step.
const lingering = 1 << 19

// A crew is the goroutines that help an engine's callers. Each ends soon after the work does.
type crew struct {
	posted  atomic.Pointer[batch]
	helpers atomic.Int64
}

// A batch is ranges of work, which go to whoever claims them first.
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

// Spread cuts [0, n) into at most one range a thread, each a multiple of step
// and about least long or more, and runs work on them side by side.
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
