package relay

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/internal/node/relay/xdp"
	"github.com/assay/assay/internal/wire/packet"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// maxMissing bounds the packets that one answer of FinishPackets lists.
const maxMissing = 16 << 10

var (
	errNoXDP  = status.Error(codes.Unimplemented, "the relay runs without --xdp")
	errNoLane = status.Error(codes.ResourceExhausted, "the relay's XDP program has no room for this gradient")
)

// BeginPackets tells a worker where to send the packets of its gradient. A bucket gets its lane from the first call.
func (s service) BeginPackets(
	ctx context.Context, r *assayv1.BeginPacketsRequest,
) (reply *assayv1.BeginPacketsResponse, err error) {
	if s.pool == nil {
		return nil, errNoXDP
	}
	bucket, slot, err := s.find(ctx, r.GetPass())
	if err != nil || !bucket.isBucket() {
		return nil, errNoSuchPass
	}
	bucket.change(func() {
		// The lane would not know of the fragments that a slot has sent before the lane was reserved.
		if bucket.dropped || bucket.tally.Begun(slot) || len(bucket.secrets) > packet.MaxSlots {
			return
		}
		if bucket.lane == nil {
			bucket.lane = s.pool.Reserve(bucket.size / 4)
		}
		if l := bucket.lane; l != nil {
			reply = &assayv1.BeginPacketsResponse{Token: l.Token, FirstCell: uint32(l.First), Slot: uint32(slot)}
		}
	})
	if reply == nil {
		return nil, errNoLane
	}
	return reply, nil
}

// FinishPackets tells a worker which of its packets are missing. If none is, the slot is complete, and if that makes
// the bucket's sum whole, FinishPackets queues the sum for the leader.
func (s service) FinishPackets(
	ctx context.Context, r *assayv1.FinishPacketsRequest,
) (reply *assayv1.FinishPacketsResponse, err error) {
	bucket, slot, err := s.find(ctx, r.GetPass())
	if err != nil || !bucket.isBucket() {
		return nil, errNoSuchPass
	}
	var sum []float32
	bucket.change(func() {
		if bucket.lane == nil {
			return
		}
		count, numbers := bucket.lane.Missing(slot, maxMissing)
		reply = &assayv1.FinishPacketsResponse{MissingCount: uint32(count), Missing: numbers}
		if count == 0 {
			sum = bucket.tally.Skip(slot)
		}
		if sum != nil {
			bucket.closeLane(sum)
		}
	})
	if reply == nil {
		return nil, errNoLane
	}
	if sum != nil {
		s.store.change(func() { s.store.queueReply(r.GetPass().GetNumber(), bucket, sum) })
	}
	return reply, nil
}

// packetCounters returns the metrics that show what an XDP program has done with its packets.
func packetCounters(plane *xdp.Plane) (counters []prometheus.Collector) {
	for i, outcome := range xdp.Outcomes {
		counters = append(counters, prometheus.NewCounterFunc(prometheus.CounterOpts{
			Name: "assay_relay_xdp_packets_total", ConstLabels: prometheus.Labels{"outcome": outcome},
			Help: "The packets that the relay's XDP program has taken, as counted in the kernel.",
		}, func() float64 { return float64(plane.Count(i)) }))
	}
	return counters
}
