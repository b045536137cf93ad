package fleet

import (
	"math"
	"slices"
	"time"

	"github.com/assay/assay/internal/node/gpu"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// receiveHeartbeat stores as much of a peer's heartbeat as is safe to display. A heartbeat that comes too soon delays
// only that peer's stream.
func (s *session) receiveHeartbeat(beat *assayv1.WorkRequest_Heartbeat) error {
	if len(beat.GetGpus()) > gpu.MaxDevices {
		return violation("heartbeat.gpus: lists over %d", gpu.MaxDevices)
	} else if err := s.beats.Wait(s.ctx); err != nil {
		return err
	}
	plausible := func(x *float64) *float64 {
		if x == nil || !(math.Abs(*x) < 1e6) {
			return nil
		}
		return x
	}
	const maxModelBytes = 40
	kept := &assayv1.WorkRequest_Heartbeat{Paused: Printable(beat.GetPaused())}
	for _, g := range beat.GetGpus() {
		if !slices.ContainsFunc(kept.Gpus, func(other *assayv1.GPU) bool { return other.GetId() == g.GetId() }) {
			model := Printable(g.GetModel()[:min(len(g.GetModel()), maxModelBytes)])
			kept.Gpus = append(kept.Gpus, &assayv1.GPU{
				Id: g.GetId(), Model: model, MemoryBytes: g.GetMemoryBytes(), UsedBytes: g.UsedBytes,
				Load: plausible(g.Load), Celsius: plausible(g.Celsius), Watts: plausible(g.Watts),
			})
		}
	}
	s.fleet.mu.Lock()
	defer s.fleet.mu.Unlock()
	s.heartbeat, s.relayID = kept, Printable(beat.GetRelay())
	return nil
}

// followPauses moves slots away from the peers that have paused, and back to the peers that have resumed. A pause lasts
// at least a second, so that no peer can keep the scheduler busy.
func (f *Fleet) followPauses(now time.Time) {
	changed := false
	for _, s := range f.sessions {
		why := s.heartbeat.GetPaused()
		if (why == "") != (s.paused == "") {
			if why == "" && now.Sub(s.pausedAt) < time.Second {
				continue
			}
			s.pausedAt, changed = now, true
		}
		s.paused = why
	}
	if changed {
		f.offer()
		f.board.Rehome()
	}
}
