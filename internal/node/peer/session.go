package peer

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/assay/assay/internal/node/gpu"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/internal/wire/protocol"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A session is the state of a worker or a verifier for the length of one stream to the leader. One goroutine only reads
// the stream, so that the peer hears the leader however long a task takes. A second goroutine runs the steps that the
// messages call for, in order. Each task is computed and answered on a goroutine of its own.
type session struct {
	*peer
	stream      *Stream
	goroutines  *errgroup.Group
	pool        *machinePool
	pauseReason atomic.Pointer[string] // nil unless the peer has paused

	// jobs has the jobs that the leader has described, by id. Only the reading goroutine uses the map.
	jobs map[string]*job
	// loads has the bases that the leader has told the peer to load, by job id. Only the reading goroutine uses it.
	loads map[string]*baseLoad
	// unreleased is the set of each *baseLoad that may still hold its base, including those of forgotten jobs.
	unreleased sync.Map
	// steps carries work from the reading goroutine to the goroutine that runs the steps.
	steps chan step
	// lastAnswered is closed once the assignment that began last has been answered. Only steps use the field.
	lastAnswered chan struct{}

	heldMu sync.Mutex
	held   map[uint64]computedUpdate // the updates whose gradients went to the relay, by their assignments' tickets
}

// A step is work that a message from the leader calls for, and that may block. A session runs its steps one at a time,
// in the order of the messages.
type step func(ctx context.Context) error

// goodbyeTimeout is how long a peer waits for the leader to end the stream after the peer has said goodbye.
const goodbyeTimeout = time.Second

// runSession takes tasks over one stream to the leader. It returns when the stream fails, or when stop has ended and
// the peer has said goodbye.
func (p *peer) runSession(stop context.Context, route client.Route) (err error) {
	const maxSteps = 8 * gpu.MaxDevices // The leader sends each machine a few assignments ahead.
	s := &session{
		peer:         p,
		pool:         newMachinePool(p.machines),
		jobs:         map[string]*job{},
		loads:        map[string]*baseLoad{},
		steps:        make(chan step, maxSteps),
		lastAnswered: make(chan struct{}),
		held:         map[uint64]computedUpdate{},
	}
	close(s.lastAnswered)
	ctx, hangUp := context.WithCancel(context.WithoutCancel(stop))
	defer hangUp()
	s.goroutines, ctx = errgroup.WithContext(ctx)
	s.stream, err = p.OpenStream(ctx, route)
	if err != nil {
		return err
	}
	s.goroutines.Go(func() error {
		select {
		case <-stop.Done():
			s.leave(ctx, hangUp)
		case <-ctx.Done():
		}
		return nil
	})
	s.goroutines.Go(func() error { return s.stream.WatchLeader(ctx) })
	s.goroutines.Go(func() error {
		defer close(s.steps)
		return s.read(ctx)
	})
	s.goroutines.Go(func() error {
		for next := range s.steps {
			if stop.Err() != nil {
				continue // A peer that is leaving begins nothing new.
			}
			if err := next(ctx); err != nil {
				return err
			}
		}
		return nil
	})
	err = s.goroutines.Wait()
	s.pool.free(nil)
	for l := range s.unreleased.Range {
		s.release(l.(*baseLoad))
	}
	return cmp.Or(s.pool.broken(), err)
}

// leave lets the running tasks finish within the grace period, and then hands back all unanswered assignments. It calls
// hangUp if the leader does not end the stream in time.
func (s *session) leave(ctx context.Context, hangUp func()) {
	deadline := time.AfterFunc(s.config.Grace+goodbyeTimeout, hangUp)
	defer deadline.Stop()
	grace, cancel := context.WithTimeout(ctx, s.config.Grace)
	defer cancel()
	finished := s.pool.close(grace, func() {
		s.log.Info("leaving once the task in hand is done", "grace", s.config.Grace)
	})
	if !finished {
		s.log.Info("handing the task back")
	}
	s.sayGoodbye(ctx)
}

// sayGoodbye tells the leader that the peer is leaving. It returns once the leader has ended the stream, or ctx has
// ended.
func (s *session) sayGoodbye(ctx context.Context) {
	goodbye := &assayv1.WorkRequest{Message: &assayv1.WorkRequest_Goodbye_{Goodbye: &assayv1.WorkRequest_Goodbye{}}}
	_ = s.stream.Send(goodbye, nil) // If the stream has failed, the reading goroutine reports that.
	<-ctx.Done()
}

// read receives the leader's messages until the stream fails, and queues the step that each message calls for.
func (s *session) read(ctx context.Context) error {
	for {
		m, err := s.stream.Receive()
		if err != nil {
			return err
		}
		next, err := s.handle(ctx, m)
		if err != nil {
			return err
		} else if next == nil {
			continue
		}
		select {
		case s.steps <- next:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// handle acts on one message from the leader, and returns the step that remains to be run for it, or nil.
func (s *session) handle(ctx context.Context, m *assayv1.WorkResponse) (step, error) {
	switch m := m.GetMessage().(type) {
	case *assayv1.WorkResponse_Challenge_:
		return func(ctx context.Context) error { return s.hello(ctx, m.Challenge) }, nil
	case *assayv1.WorkResponse_Brief_:
		id := m.Brief.GetJobId()
		j := &job{brief: m.Brief, weights: new(weights), load: s.loads[id]}
		j.ctx, j.end = context.WithCancel(ctx)
		j.fetch, s.jobs[id] = s.fetcher(j.ctx, id), j
	case *assayv1.WorkResponse_Load_:
		s.startLoad(ctx, m.Load)
	case *assayv1.WorkResponse_Model_:
		return s.receiveWeights(m.Model)
	case *assayv1.WorkResponse_Assignment_:
		return s.accept(m.Assignment)
	case *assayv1.WorkResponse_Recall_:
		s.goroutines.Go(func() error { return s.answerRecall(m.Recall) })
	case *assayv1.WorkResponse_Forget_:
		return s.forget(m.Forget.GetJobId()), nil
	}
	return nil, nil
}

// hello answers the leader's challenge with the peer's role and terms. A peer with GPUs or a relay then starts to send
// heartbeats.
func (s *session) hello(ctx context.Context, challenge *assayv1.WorkResponse_Challenge) error {
	s.enforceGPULimits(ctx)
	jobBytes := uint64(max(s.config.MemoryMiB-protocol.ProcessMiB, 0)) << 20
	err := s.stream.Hello(challenge, &assayv1.WorkRequest_Hello{
		Role:          s.role,
		Hardware:      s.hardware,
		PayoutAddress: s.config.Payout,
		MinPrice:      s.config.MinPrice,
		MemoryBytes:   jobBytes / uint64(len(s.machines)),
		Concurrency:   uint32(len(s.machines)),
		Relay:         s.relay.id(),
		OnCpu:         len(s.devices) == 0,
	})
	if len(s.devices) > 0 || s.config.Relay != "" {
		s.goroutines.Go(func() error { return s.sendHeartbeats(ctx) })
	}
	return err
}
