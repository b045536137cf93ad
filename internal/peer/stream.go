package peer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	"github.com/assay/assay/internal/blob"
	"github.com/assay/assay/internal/chunk"
	"github.com/assay/assay/internal/client"
	"github.com/assay/assay/internal/codec"
	"github.com/assay/assay/internal/gpu"
	"github.com/assay/assay/internal/identity"
	"github.com/assay/assay/internal/pause"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A conversation is one stream to the leader. One goroutine reads it, so that it is
// heard however long a task takes. Each task is computed and answered by one of its own.
type conversation struct {
	*peer
	route     client.Route
	stream    grpc.BidiStreamingClient[assayv1.WorkRequest, assayv1.WorkResponse]
	clusterID string
	heard     atomic.Bool
	parts     *errgroup.Group
	// chores are the reader's requests, which begin in order.
	chores chan func(ctx context.Context) error
	jobs   map[string]*job // the reader's
	seats  *seats
	// answered is closed once the last task begun has had its answer.
	answered chan struct{}
	paused   atomic.Pointer[string] // why, or nil
	sending  sync.Mutex             // held for each answer as a whole
}

// farewellTime is how long a peer waits for its goodbye to be heard.
const farewellTime = time.Second

// converse lasts until the stream fails, or until stop ends and the peer has taken its leave.
func (p *peer) converse(stop context.Context, route client.Route) (err error) {
	const maxChores = 8 * gpu.MaxDevices // a coordinator sends a few tasks ahead
	c := &conversation{
		peer: p, route: route, chores: make(chan func(context.Context) error, maxChores), jobs: map[string]*job{},
		seats: newSeats(p.machines), answered: make(chan struct{}),
	}
	close(c.answered)
	ctx, hangUp := context.WithCancel(context.WithoutCancel(stop))
	defer hangUp()
	c.parts, ctx = errgroup.WithContext(ctx)
	if c.stream, err = assayv1.NewWorkServiceClient(route.Conn).Work(ctx); err != nil {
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
	c.parts.Go(func() error { return c.watch(ctx) })
	c.parts.Go(func() error {
		defer close(c.chores)
		return c.read(ctx)
	})
	c.parts.Go(func() error {
		for chore := range c.chores {
			if stop.Err() != nil {
				continue
			} else if err := unlessEOF(chore(ctx)); err != nil {
				return err
			}
		}
		return nil
	})
	err = c.parts.Wait()
	c.seats.drop(nil)
	return cmp.Or(c.seats.broken(), err)
}

// A failed Send says only EOF. The reader gets the real error.
func unlessEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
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
	_ = c.send(&assayv1.WorkRequest{Message: &assayv1.WorkRequest_Goodbye_{Goodbye: &assayv1.WorkRequest_Goodbye{}}}, nil) // the reader sees a failure
	<-ctx.Done()
}

// send writes a message, and the chunks of data after it.
func (c *conversation) send(m *assayv1.WorkRequest, data *chunk.Loan) error {
	c.sending.Lock()
	defer c.sending.Unlock()
	if err := c.stream.Send(m); err != nil || data == nil {
		return err
	}
	return data.Send(c.stream.SendMsg)
}

// watch ends the conversation if the leader falls silent and another has taken its
// place. A frozen or unplugged leader closes no connection.
func (c *conversation) watch(ctx context.Context) error {
	const look, looksOfSilence = client.NoticeInterval / 4, 5
	for silent := 0; pause.For(ctx, look) == nil; silent++ {
		if c.heard.Swap(false) {
			silent = 0
		} else if silent >= looksOfSilence {
			if route, err := c.Cluster.FindLeader(ctx); err == nil && route.Leader != c.route.Leader {
				return errors.New("the leader has changed")
			}
		}
	}
	return nil
}

func (c *conversation) receive() (*assayv1.WorkResponse, error) {
	m, err := c.stream.Recv()
	c.heard.Store(true)
	return m, err
}

func (c *conversation) read(ctx context.Context) error {
	for {
		m, err := c.receive()
		if err != nil {
			return err
		}
		var chore func(context.Context) error
		switch m := m.GetMessage().(type) {
		case *assayv1.WorkResponse_Challenge_:
			chore = func(ctx context.Context) error { return c.hello(ctx, m.Challenge) }
		case *assayv1.WorkResponse_Notice_:
			c.say(fmt.Sprintf("connected to %s: %s", c.route.Leader, m.Notice.GetStatus()))
		case *assayv1.WorkResponse_Brief_:
			c.jobs[m.Brief.GetJobId()] = &job{brief: m.Brief}
		case *assayv1.WorkResponse_Model_:
			err = c.readModel(m.Model)
		case *assayv1.WorkResponse_Assignment_:
			chore, err = c.accept(m.Assignment)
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
	if c.clusterID = challenge.GetClusterId(); len(c.devices) > 0 {
		c.govern(ctx)
		defer c.parts.Go(func() error { return unlessEOF(c.beat(ctx)) })
	}
	return c.send(&assayv1.WorkRequest{Message: &assayv1.WorkRequest_Hello_{Hello: &assayv1.WorkRequest_Hello{
		Protocol:  client.WorkProtocol,
		Role:      c.role,
		PublicKey: c.key.Public(),
		Signature: c.key.Sign(identity.Joining(c.clusterID, challenge.GetNonce())),
		Hardware:  c.hardware,

		PayoutAddress: c.config.Payout,
		MinPrice:      c.config.MinPrice,
		MemoryBytes:   uint64(max(c.config.MemoryMiB-ownMiB, 0)) << 20 / uint64(len(c.machines)),
		Concurrency:   uint32(len(c.machines)),
	}}}, nil)
}

func (c *conversation) readModel(m *assayv1.WorkResponse_Model) error {
	const maxBytes = 1 << 31
	j := c.jobs[m.GetJobId()]
	hash, err := blob.HashFrom(m.GetHash())
	if err != nil || j == nil || m.GetSize() > maxBytes {
		return errors.New("the coordinator sent a model that fits no job")
	}
	data := codec.Bytes(j.nextModel(hash, int(m.GetSize()/4)).values)
	got, err := chunk.Receive(data, len(data), func(piece any) error {
		defer c.heard.Store(true)
		return c.stream.RecvMsg(piece)
	})
	if err == nil && got != hash {
		return errors.New("a model arrived damaged")
	}
	return err
}
