// Package wait provides sleeps and condition waits that a context can cancel.
package wait

import (
	"context"
	"sync"
	"time"
)

// For sleeps for the duration d. If the context ends first, For returns the context's error.
func For(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// A Signal wakes every goroutine that is waiting for some state to change. The zero value is ready to use.
type Signal struct {
	mu   sync.Mutex
	next chan struct{}
}

// Next returns a channel that is closed by the next call of Notify.
func (s *Signal) Next() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.next == nil {
		s.next = make(chan struct{})
	}
	return s.next
}

// Notify wakes all current waiters. Call it after the state has changed.
func (s *Signal) Notify() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.next != nil {
		close(s.next)
		s.next = nil
	}
}

// Until blocks until done reports true. It calls done immediately, and again after each Notify. If the context ends
// first, Until returns the context's error.
func (s *Signal) Until(ctx context.Context, done func() bool) error {
	for {
		changed := s.Next()
		if done() {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
