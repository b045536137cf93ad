package peer

import (
	"context"

	"github.com/assay/assay/internal/sys/wait"
	"github.com/assay/assay/internal/wire/protocol"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// beat tells the leader how the GPUs are, whether the peer has paused, and which relay it reaches, until ctx ends.
func (c *conversation) beat(ctx context.Context) error {
	c.parts.Go(func() error { // apart, since a heartbeat may wait behind an upload
		for wait.For(ctx, protocol.NoticeInterval) == nil {
			c.govern(ctx)
		}
		return nil
	})
	for {
		m := &assayv1.WorkRequest_Heartbeat{Relay: c.relay.id()}
		if why := c.paused.Load(); why != nil {
			m.Paused = *why
		}
		for _, r := range c.devices.Read() {
			m.Gpus = append(m.Gpus, &assayv1.GPU{
				Id: uint32(r.ID), Model: r.Model, MemoryBytes: r.MemoryBytes, UsedBytes: r.UsedBytes, Load: r.Load, Celsius: r.Celsius, Watts: r.Watts,
			})
		}
		if err := c.Send(&assayv1.WorkRequest{Message: &assayv1.WorkRequest_Heartbeat_{Heartbeat: m}}, nil); err != nil || wait.For(ctx, protocol.NoticeInterval) != nil {
			return err
		}
	}
}

// govern pauses the peer, or lets it go on. A paused peer finishes the tasks that it has begun, hands
// back the rest, and gives up its jobs' memory.
func (c *conversation) govern(ctx context.Context) {
	if why := c.governor.Observe(c.devices.Read()); why == "" {
		c.paused.Store(nil)
	} else if c.paused.Swap(&why) == nil {
		c.parts.Go(func() error { return c.seats.dropWhenIdle(ctx, nil) })
	}
}
