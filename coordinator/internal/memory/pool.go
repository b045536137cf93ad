package memory

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

// longTurns is how many turns a job keeps its lease if its account holds no more than an equal share. Without such a
// bound, a few small jobs that run for days would keep a large job out for as long.
const longTurns = 10

// A pool is one part of a Budget. It decides which requests are granted, and which leases are asked to give way.
type pool struct {
	size int64

	mu      sync.Mutex
	leases  []*Lease // oldest first
	waiting []*Lease // oldest first
	// timer calls serve again when a lease that ought to give way has had its turn.
	timer *time.Timer
}

// take queues a lease, and waits until it is granted or ctx ends.
func (p *pool) take(ctx context.Context, l *Lease) (*Lease, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	l.pool, l.granted, l.wanted = p, make(chan struct{}), make(chan struct{})
	p.mu.Lock()
	p.waiting = append(p.waiting, l)
	p.serve()
	p.mu.Unlock()
	select {
	case <-l.granted:
		return l, nil
	case <-ctx.Done():
		p.drop(l)
		return nil, ctx.Err()
	}
}

// drop forgets a lease, whether it waits or has been granted.
func (p *pool) drop(l *Lease) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.leases, p.waiting = without(p.leases, l), without(p.waiting, l)
	p.serve()
}

func without(leases []*Lease, l *Lease) []*Lease {
	return slices.DeleteFunc(leases, func(other *Lease) bool { return other == l })
}

func (p *pool) heldBytes() int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return sum(p.leases)
}

func sum(leases []*Lease) (bytes int64) {
	for _, l := range leases {
		bytes += l.bytes
	}
	return bytes
}

// serve grants every request that may be granted now, and asks leases to give way to the first request that has to
// wait. The caller must hold mu.
func (p *pool) serve() {
	if p.timer != nil {
		p.timer.Stop()
	}
	for {
		next, yields := p.choose()
		if next == nil {
			p.askToYield(yields)
			return
		}
		next.since = time.Now()
		p.waiting, p.leases = without(p.waiting, next), append(p.leases, next)
		close(next.granted)
	}
}

// A yield is a lease that ought to give way, and the time at which its turn is over.
type yield struct {
	lease *Lease
	due   time.Time
}

// choose returns the next request to grant. If there is none, it returns the leases that ought to give way.
func (p *pool) choose() (next *Lease, yields []yield) {
	held := map[string]int64{} // has every account that holds or waits
	for _, l := range p.waiting {
		held[l.account] = 0
	}
	for _, l := range p.leases {
		held[l.account] += l.bytes
	}
	free := p.size - sum(p.leases)
	// Once a request waits for leases to end, later requests may take only what that request will not need.
	spare, claimed := free, false
	for _, w := range p.candidates(held) {
		if w.bytes <= spare {
			return w, nil
		} else if claimed {
			continue
		}
		if plan, freed := p.planFor(w, w.bytes-free, maps.Clone(held)); w.bytes <= free+freed {
			yields, spare, claimed = plan, min(free, free+freed-w.bytes), true
		}
	}
	return nil, yields
}

// candidates returns each account's oldest waiting call and oldest waiting job, in the order in which they deserve to
// be served: calls before jobs, then by what the account holds, and then by age.
func (p *pool) candidates(held map[string]int64) []*Lease {
	type queue struct {
		account string
		forCall bool
	}
	var calls, jobs []*Lease
	seen := map[queue]bool{}
	for _, w := range p.waiting {
		q := queue{w.account, w.forCall}
		switch {
		case seen[q]:
		case w.forCall:
			calls = append(calls, w)
		default:
			jobs = append(jobs, w)
		}
		seen[q] = true
	}
	byHeld := func(a, b *Lease) int { return cmp.Compare(held[a.account], held[b.account]) }
	slices.SortStableFunc(calls, byHeld)
	slices.SortStableFunc(jobs, byHeld)
	return append(calls, jobs...)
}

// planFor picks the leases whose end would free the bytes that a request lacks. It returns those that have yet to be
// asked, and the bytes of all that it picked, which are too few if the request is not entitled to more. It changes
// the map held.
func (p *pool) planFor(w *Lease, lacking int64, held map[string]int64) (plan []yield, freed int64) {
	var running []*Lease
	for _, l := range p.leases {
		if l.forCall || l.asked { // these end soon in any case
			freed += l.bytes
			held[l.account] -= l.bytes
		} else if w.forCall || l.account != w.account {
			running = append(running, l)
		}
	}
	share := p.size / int64(len(held))
	for freed < lacking && len(running) > 0 {
		// MaxFunc returns the first of equals, which is the oldest lease of the account that holds most.
		l := slices.MaxFunc(running, func(a, b *Lease) int { return cmp.Compare(held[a.account], held[b.account]) })
		switch {
		case w.forCall || held[l.account] > max(share, held[w.account]):
			plan = append(plan, yield{l, l.since.Add(l.turn)})
		case held[w.account] == 0:
			plan = append(plan, yield{l, l.since.Add(longTurns * l.turn)})
		default:
			return plan, freed
		}
		freed += l.bytes
		held[l.account] -= l.bytes
		running = without(running, l)
	}
	return plan, freed
}

// askToYield closes the leases' Wanted channels once all of them have had their turns. A lease that gave way sooner
// would only leave its memory idle.
func (p *pool) askToYield(yields []yield) {
	var left time.Duration
	for _, y := range yields {
		left = max(left, time.Until(y.due))
	}
	if left > 0 {
		p.timer = time.AfterFunc(left, func() {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.serve()
		})
		return
	}
	for _, y := range yields {
		y.lease.asked = true
		close(y.lease.wanted)
	}
}
