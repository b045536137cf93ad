package peer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	"github.com/assay/assay/internal/blob"
	"github.com/assay/assay/internal/chunk"
	"github.com/assay/assay/internal/client"
	"github.com/assay/assay/internal/codec"
	"github.com/assay/assay/internal/identity"
	"github.com/assay/assay/internal/pause"
	"github.com/assay/assay/internal/training"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A conversation is one stream to the leader. One goroutine reads it, so that it is
// heard however long a task takes, and another computes and writes.
type conversation struct {
	*peer
	route     client.Route
	stream    grpc.BidiStreamingClient[assayv1.WorkRequest, assayv1.WorkResponse]
	clusterID string
	heard     atomic.Bool
	// chores are the reader's requests to the computing goroutine, in order.
	chores chan func(ctx context.Context) error
	jobs   map[string]*job // the reader's
}

func (p *peer) converse(ctx context.Context, route client.Route) error {
	const maxChores = 64 // a coordinator sends a few tasks ahead
	c := &conversation{peer: p, route: route, chores: make(chan func(context.Context) error, maxChores), jobs: map[string]*job{}}
	parts, ctx := errgroup.WithContext(ctx)
	parts.Go(func() error { return c.watch(ctx) })
	parts.Go(func() error {
		defer close(c.chores)
		return c.read(ctx)
	})
	parts.Go(func() error {
		for chore := range c.chores {
			// A failed Send says only EOF. The reader gets the real error.
			if err := chore(ctx); err != nil && !errors.Is(err, io.EOF) {
				return err
			}
		}
		return nil
	})
	err := parts.Wait()
	for _, j := range c.jobs {
		j.close()
	}
	return err
}

// watch ends the conversation if the leader falls silent and another has taken its
// place. A frozen or unplugged leader closes no connection.
func (c *conversation) watch(ctx context.Context) error {
	const look, looksOfSilence = client.NoticeInterval / 4, 5
	for silent := 0; pause.For(ctx, look) == nil; silent++ {
		if c.heard.Swap(false) {
			silent = 0
		} else if silent >= looksOfSilence {
			if route, err := c.cluster.FindLeader(ctx); err == nil && route.Leader != c.route.Leader {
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

func (c *conversation) read(ctx context.Context) (err error) {
	if c.stream, err = assayv1.NewWorkServiceClient(c.route.Conn).Work(ctx); err != nil {
		return err
	}
	for {
		m, err := c.receive()
		if err != nil {
			return err
		}
		var chore func(context.Context) error
		switch m := m.GetMessage().(type) {
		case *assayv1.WorkResponse_Challenge_:
			chore = func(context.Context) error { return c.hello(m.Challenge) }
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

func (c *conversation) hello(challenge *assayv1.WorkResponse_Challenge) error {
	c.clusterID = challenge.GetClusterId()
	return c.stream.Send(&assayv1.WorkRequest{Message: &assayv1.WorkRequest_Hello_{Hello: &assayv1.WorkRequest_Hello{
		Protocol:  client.WorkProtocol,
		Role:      c.role,
		PublicKey: c.key.Public(),
		Signature: c.key.Sign(identity.Joining(c.clusterID, challenge.GetNonce())),
		Hardware:  c.hardware,
	}}})
}

func (c *conversation) readModel(m *assayv1.WorkResponse_Model) error {
	const maxBytes = 1 << 31
	j := c.jobs[m.GetJobId()]
	hash, err := blob.HashFrom(m.GetHash())
	if err != nil || j == nil || m.GetSize() > maxBytes {
		return errors.New("the coordinator sent a model that fits no job")
	}
	j.weights, j.weightsHash = make([]float32, m.GetSize()/4), hash
	err = chunk.Receive(codec.Bytes(j.weights), 4*len(j.weights), func() ([]byte, error) {
		m, err := c.receive()
		return m.GetChunk(), err
	})
	if err == nil && training.Hash(j.weights) != hash {
		return errors.New("a model arrived damaged")
	}
	return err
}
