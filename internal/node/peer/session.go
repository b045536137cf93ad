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
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A conversation is one stream to the leader. One goroutine reads it, so that it is
// heard however long a task takes. Each task is computed and answered by one of its own.
type conversation struct {
	*peer
	*Line
	parts *errgroup.Group
	// chores are the reader's requests, which begin in order.
	chores chan func(ctx context.Context) error
	jobs   map[string]*job // the reader's
	seats  *seats
	// answered is closed once the last task begun has had its answer.
	answered chan struct{}
	paused   atomic.Pointer[string] // why, or nil

	holding sync.Mutex
	held    map[uint64]result // by ticket
}

// farewellTime is how long a peer waits for its goodbye to be heard.
const farewellTime = time.Second

// converse lasts until the stream fails, or until stop ends and the peer has taken its leave.
func (p *peer) converse(stop context.Context, route client.Route) (err error) {
	const maxChores = 8 * gpu.MaxDevices // a coordinator sends a few tasks ahead
	c := &conversation{
		peer: p, chores: make(chan func(context.Context) error, maxChores), jobs: map[string]*job{},
		seats: newSeats(p.machines), answered: make(chan struct{}), held: map[uint64]result{},
	}
	close(c.answered)
	ctx, hangUp := context.WithCancel(context.WithoutCancel(stop))
	defer hangUp()
	c.parts, ctx = errgroup.WithContext(ctx)
	if c.Line, err = p.Call(ctx, route); err != nil {
		return err
	}
	c.parts.Go(func() error {
		select {
		case <-stop.Done():
			c.leave(ctx, hangUp)
		case <-ctx.Done():
		}
		return nil
	})
	c.parts.Go(func() error { return c.Watch(ctx) })
	c.parts.Go(func() error {
		defer close(c.chores)
		return c.read(ctx)
	})
	c.parts.Go(func() error {
		for chore := range c.chores {
			if stop.Err() != nil {
				continue
			} else if err := chore(ctx); err != nil {
				return err
			}
		}
		return nil
	})
	err = c.parts.Wait()
	c.seats.drop(nil)
	return cmp.Or(c.seats.broken(), err)
}

// leave lets the task in hand be finished within the grace, and hands back all others.
func (c *conversation) leave(ctx context.Context, hangUp func()) {
	defer time.AfterFunc(c.config.Grace+farewellTime, hangUp).Stop()
	grace, cancel := context.WithTimeout(ctx, c.config.Grace)
	defer cancel()
	if !c.seats.close(grace, func() { c.log.Info("leaving once the task in hand is done", "grace", c.config.Grace) }) {
		c.log.Info("handing the task back")
	}
	c.sayGoodbye(ctx)
}

// sayGoodbye returns once the leader has ended the stream, or ctx has ended.
func (c *conversation) sayGoodbye(ctx context.Context) {
	_ = c.Send(&assayv1.WorkRequest{Message: &assayv1.WorkRequest_Goodbye_{Goodbye: &assayv1.WorkRequest_Goodbye{}}}, nil) // the reader sees a failure
	<-ctx.Done()
}

func (c *conversation) read(ctx context.Context) error {
	for {
		m, err := c.Receive()
		if err != nil {
			return err
		}
		var chore func(context.Context) error
		switch m := m.GetMessage().(type) {
		case *assayv1.WorkResponse_Challenge_:
			chore = func(ctx context.Context) error { return c.hello(ctx, m.Challenge) }
		case *assayv1.WorkResponse_Brief_:
			c.jobs[m.Brief.GetJobId()] = &job{brief: m.Brief, fetch: c.fetch(ctx, m.Brief.GetJobId()), model: new(model)}
		case *assayv1.WorkResponse_Model_:
			chore, err = c.readModel(m.Model)
		case *assayv1.WorkResponse_Assignment_:
			chore, err = c.accept(m.Assignment)
		case *assayv1.WorkResponse_Recall_:
			c.parts.Go(func() error { return c.recall(m.Recall) })
		case *assayv1.WorkResponse_Forget_:
			chore = c.forget(m.Forget.GetJobId())
		}
		if err != nil {
			return err
		} else if chore == nil {
			continue
		}
		select {
		case c.chores <- chore:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (c *conversation) hello(ctx context.Context, challenge *assayv1.WorkResponse_Challenge) error {
	if c.govern(ctx); len(c.devices) > 0 || c.config.Relay != "" {
		defer c.parts.Go(func() error { return c.beat(ctx) })
	}
	return c.Hello(challenge, &assayv1.WorkRequest_Hello{
		Role:          c.role,
		Hardware:      c.hardware,
		PayoutAddress: c.config.Payout,
		MinPrice:      c.config.MinPrice,
		MemoryBytes:   uint64(max(c.config.MemoryMiB-ownMiB, 0)) << 20 / uint64(len(c.machines)),
		Concurrency:   uint32(len(c.machines)),
		Relay:         c.relay.id(),
	})
}
