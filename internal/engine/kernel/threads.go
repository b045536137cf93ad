package kernel

import (
	"fmt"
	"runtime/debug"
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
	// panicked is the first panic of any range, which Spread repeats on its caller's goroutine.
	panicked atomic.Pointer[rangePanic]
}

func (b *batch) drain() {
	for {
		lo := int(b.claimed.Add(1)-1) * b.size
		if lo >= b.n {
			return
		}
		b.run(lo, min(lo+b.size, b.n))
		b.left.Add(-1)
		b.done.Done()
	}
}

// run calls work on one range, and keeps any panic for the caller of Spread. On a helper's goroutine nobody could
// recover from it, and on the caller's it would leave the other ranges writing to memory that the caller has given up.
func (b *batch) run(lo, hi int) {
	defer func() {
		if cause := recover(); cause != nil {
			b.panicked.CompareAndSwap(nil, &rangePanic{cause: cause, stack: debug.Stack()})
		}
	}()
	b.work(lo, hi)
}

// A rangePanic is the value with which Spread panics. It has the stack of the first panic, which would else be lost.
type rangePanic struct {
	cause any
	stack []byte
}

func (p *rangePanic) Error() string { return fmt.Sprintf("%v\n\n%s", p.cause, p.stack) }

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
// at a multiple of step, and is roughly least long or longer. If work panics, Spread panics once all ranges have ended.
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
	if p := b.panicked.Load(); p != nil {
		panic(p)
	}
}
