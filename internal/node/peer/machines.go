package peer

import (
	"context"
	"errors"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/node/gpu"
)

// A seat is a machine, with what it keeps of each job. It takes one task at a time.
type seat struct {
	training.Machine
	work map[*job]*Work
}

// drop gives back the memory of a job, or with nil, of all.
func (s *seat) drop(only *job) {
	for j, w := range s.work {
		if only == nil || j == only {
			w.executor.Close()
			delete(s.work, j)
		}
	}
}

// seats hands them out in turn. Whoever holds the whole semaphore knows that all are idle.
type seats struct {
	*semaphore.Weighted
	count  int64
	all    []*seat
	idle   chan *seat
	closed atomic.Bool
	fault  atomic.Pointer[error]
}

func newSeats(machines []training.Machine) *seats {
	s := &seats{Weighted: semaphore.NewWeighted(int64(len(machines))), count: int64(len(machines)), idle: make(chan *seat, len(machines))}
	for i, m := range machines {
		s.all = append(s.all, &seat{m, map[*job]*Work{}})
		s.idle <- s.all[i]
	}
	return s
}

// take returns nil once they are closed.
func (s *seats) take(ctx context.Context) (*seat, error) {
	if err := s.Acquire(ctx, 1); err != nil {
		return nil, err
	} else if s.closed.Load() {
		s.Release(1)
		return nil, nil
	}
	return <-s.idle, nil
}

// close hands out no more seats, and reports whether all were idle before ctx ended.
func (s *seats) close(ctx context.Context, waiting func()) bool {
	if s.closed.Store(true); s.TryAcquire(s.count) {
		return true
	}
	waiting()
	return s.Acquire(ctx, s.count) == nil
}

func (s *seats) free(taken *seat) {
	s.idle <- taken
	s.Release(1)
}

func (s *seats) drop(only *job) {
	for _, each := range s.all {
		each.drop(only)
	}
}

func (s *seats) dropWhenIdle(ctx context.Context, only *job) error {
	if err := s.Acquire(ctx, s.count); err != nil {
		return err
	}
	defer s.Release(s.count)
	s.drop(only)
	return nil
}

// failed acts on a task's error, for the holder of its seat.
func (s *seats) failed(taken *seat, err error) {
	if errors.Is(err, gpu.ErrDevice) {
		s.fault.CompareAndSwap(nil, &err)
	} else if errors.Is(err, gpu.ErrMemory) {
		taken.drop(nil) // so that the next try may fit
	}
}

// broken returns the first error of a device, or nil.
func (s *seats) broken() error {
	if err := s.fault.Load(); err != nil {
		return *err
	}
	return nil
}
