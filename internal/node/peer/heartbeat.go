package peer

import (
	"context"

	"github.com/assay/assay/internal/sys/wait"
	"github.com/assay/assay/internal/wire/protocol"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// sendHeartbeats keeps telling the leader the state of the peer's GPUs, whether the peer has paused, and which relay
// it reaches, until ctx ends.
func (s *session) sendHeartbeats(ctx context.Context) error {
	// The limits are enforced on a goroutine of their own, since a heartbeat may have to wait behind an upload.
	s.goroutines.Go(func() error {
		for wait.For(ctx, protocol.NoticeInterval) == nil {
			s.enforceGPULimits(ctx)
		}
		return nil
	})
	for {
		m := &assayv1.WorkRequest{Message: &assayv1.WorkRequest_Heartbeat_{Heartbeat: s.heartbeat()}}
		if err := s.stream.Send(m, nil); err != nil {
			return err
		}
		if wait.For(ctx, protocol.NoticeInterval) != nil {
			return nil
		}
	}
}

// heartbeat describes the peer's present state for the leader.
func (s *session) heartbeat() *assayv1.WorkRequest_Heartbeat {
	m := &assayv1.WorkRequest_Heartbeat{Relay: s.relay.id()}
	if reason := s.pauseReason.Load(); reason != nil {
		m.Paused = *reason
	}
	for _, r := range s.devices.Read() {
		m.Gpus = append(m.Gpus, &assayv1.GPU{
			Id: uint32(r.ID), Model: r.Model, MemoryBytes: r.MemoryBytes,
			UsedBytes: r.UsedBytes, Load: r.Load, Celsius: r.Celsius, Watts: r.Watts,
		})
	}
	return m
}

// enforceGPULimits pauses the peer while a GPU is over one of its owner's limits, and resumes the peer afterwards. A
// paused peer finishes the tasks that it has begun, declines the rest, and frees its jobs' memory.
func (s *session) enforceGPULimits(ctx context.Context) {
	reason := s.governor.Observe(s.devices.Read())
	if reason == "" {
		s.pauseReason.Store(nil)
		return
	}
	if earlier := s.pauseReason.Swap(&reason); earlier == nil {
		s.goroutines.Go(func() error { return s.pool.freeWhenIdle(ctx, nil) })
	}
}
