// Package memory shares a coordinator's --memory out among its jobs and its calls, and fairly among their accounts.
//
// The package only counts. Whoever is about to hold much memory first takes a lease of that many bytes, and releases
// the lease afterwards. Nobody may wait for a second lease while holding one, since two such holders could wait for
// each other.
package memory

import (
	"context"
	"fmt"
	"time"
)

const (
	// An eighth of a budget, up to maxCallRoom bytes, is kept for short calls.
	callShare   = 8
	maxCallRoom = 128 << 20
	// defaultTurn is long enough for a job to make progress that is worth the seal and the restart which end its turn.
	defaultTurn = time.Minute
)

// A Budget is an amount of memory from which jobs and calls take leases. It is safe for concurrent use.
type Budget struct {
	// Turn is how long a job may keep its lease before it can be asked to give way. It may be changed only before the
	// first lease is asked for.
	Turn time.Duration

	jobs, calls pool
}

// New returns a budget of this many bytes.
func New(bytes int64) *Budget {
	room := min(bytes/callShare, maxCallRoom)
	return &Budget{Turn: defaultTurn, jobs: pool{size: bytes - room}, calls: pool{size: room}}
}

// Total returns the bytes that the budget was made with.
func (b *Budget) Total() int64 { return b.jobs.size + b.calls.size }

// Largest returns the bytes of the largest lease that the budget can grant. The rest is kept for short calls.
func (b *Budget) Largest() int64 { return b.jobs.size }

// Held returns the bytes of all leases that have been granted and not yet released.
func (b *Budget) Held() int64 { return b.jobs.heldBytes() + b.calls.heldBytes() }

// A TooLargeError refuses a request that the budget could not grant even if nothing else held any memory.
type TooLargeError struct{ Bytes, Largest, Total int64 }

func (e *TooLargeError) Error() string {
	const mib = 1 << 20
	return fmt.Sprintf("this takes %d MiB on the leader, and the coordinators' --memory of %d MiB has room for %d; "+
		"make it smaller, or raise that", (e.Bytes+mib-1)/mib, e.Total/mib, e.Largest/mib)
}

// Check returns a *TooLargeError if a lease of this many bytes can never be granted.
func (b *Budget) Check(bytes int64) error {
	if bytes < 0 || bytes > b.Largest() { // a negative size has overflowed
		return &TooLargeError{Bytes: bytes, Largest: b.Largest(), Total: b.Total()}
	}
	return nil
}

// Reserve returns a lease for one of an account's jobs. It waits until the bytes are free or ctx ends, and returns
// Check's error at once. Of the accounts that wait, the one that holds least is served first, and an account's own
// requests are served in their order. The job must watch the lease's Wanted.
func (b *Budget) Reserve(ctx context.Context, account string, bytes int64) (*Lease, error) {
	if err := b.Check(bytes); err != nil {
		return nil, err
	}
	return b.jobs.take(ctx, &Lease{account: account, bytes: bytes, turn: b.Turn})
}

// Borrow is like Reserve, but for a call that ends soon by itself, and so is never asked to give way. A small call
// takes from the room for calls, and so waits only for other small calls. A larger call goes ahead of all waiting jobs,
// and running jobs of any account give way to it once they have had their turn.
func (b *Budget) Borrow(ctx context.Context, account string, bytes int64) (*Lease, error) {
	if err := b.Check(bytes); err != nil {
		return nil, err
	}
	from := &b.jobs
	if bytes <= b.largestSmallCall() {
		from = &b.calls
	}
	return from.take(ctx, &Lease{account: account, bytes: bytes, forCall: true})
}

// largestSmallCall returns the most that one call takes from the room for calls, so that no one call can fill it.
func (b *Budget) largestSmallCall() int64 { return b.calls.size / 4 }

// A Lease is the right to hold some bytes of memory. Its methods are safe for concurrent use.
type Lease struct {
	pool    *pool
	account string
	bytes   int64
	forCall bool
	turn    time.Duration

	granted, wanted chan struct{}
	// The pool's lock guards these.
	since time.Time // when the lease was granted
	asked bool      // whether wanted is closed
}

// Bytes returns the size of the lease.
func (l *Lease) Bytes() int64 { return l.bytes }

// Wanted returns a channel that is closed when the holder ought to give way to a request that cannot be served
// otherwise. The holder should then save its work, release the lease, and ask for a new one.
//
// A lease is wanted after one turn if its account holds more than an equal share, and more than the waiting account. It
// is wanted after ten turns whatever its account holds, if the waiting account holds nothing. An account's job never
// gives way to another job of the same account.
func (l *Lease) Wanted() <-chan struct{} { return l.wanted }

// Release gives the lease's bytes back. It does nothing for a nil lease, or for one that has been released already.
func (l *Lease) Release() {
	if l != nil {
		l.pool.drop(l)
	}
}
