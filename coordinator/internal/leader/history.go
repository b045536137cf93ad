package leader

import (
	"context"
	"slices"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/job/quality"
	"github.com/assay/assay/internal/job/transcript"
	"github.com/assay/assay/internal/wire/identity"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// curveOf leaves out the evaluation.
func (r *run) curveOf(rounds []*round) *replicapb.Curve {
	c := new(replicapb.Curve)
	for i, rd := range rounds {
		if i == 0 {
			c.FirstRound = rd.record.GetRound()
		}
		if rd.record.GetRound() < r.record.GetStatus().GetRounds() {
			c.Losses = append(c.Losses, rd.record.GetLoss())
		}
		if rd.validation != nil {
			c.Validations = append(c.Validations, rd.validation)
		}
	}
	return c
}

// withUnsealed shows visit the finished rounds that come after all those in a job's record, under the job's lock.
// They may have been sealed since, and then there are none.
func (l *Leader) withUnsealed(record *replicapb.Job, visit func(*run, []*round)) {
	status := record.GetStatus()
	j := l.job(status.GetId())
	if j == nil {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if r := j.run; r != nil && r.rewinds() == status.GetRewinds() {
		if i := slices.IndexFunc(r.unsealed, func(rd *round) bool { return rd.record.GetRound() == status.GetSealedRound() }); i >= 0 {
			visit(r, r.unsealed[i:])
		}
	}
}

func nameOf(tx *state.Tx, names map[string]string, peer string) {
	if name := tx.Peer(peer).GetName(); name != "" {
		names[peer] = name
	}
}

// History returns a job's curves in so few points that any length of job is quick to read and to draw.
func (l *Leader) History(id string) (*assayv1.GetJobHistoryResponse, error) {
	const maxPoints, maxCurves = 600, 6000
	var (
		record *replicapb.Job
		curves []*replicapb.Curve
		h      = &assayv1.GetJobHistoryResponse{Names: map[string]string{}}
	)
	if err := l.Node.State.View(func(tx *state.Tx) {
		record = tx.Job(id)
		for position := uint32(0); position < record.GetSegments(); position += 1 + record.GetSegments()/maxCurves {
			curves = append(curves, tx.Curve(record, position))
		}
		for _, incident := range record.GetIncidents() {
			nameOf(tx, h.Names, incident.GetPeerId())
		}
	}); err != nil {
		return nil, err
	}
	status := record.GetStatus()
	rounds := status.GetSealedRound()
	l.withUnsealed(record, func(r *run, unsealed []*round) {
		curves, rounds = append(curves, r.curveOf(unsealed)), rounds+uint32(len(unsealed))
	})

	// A point is for a power of two of rounds, so that the curve keeps its shape as it grows.
	width, terms := uint32(1), 0.0
	for rounds > width*maxPoints {
		width *= 2
	}
	for _, c := range curves {
		for i, loss := range c.GetLosses() {
			round := c.GetFirstRound() + uint32(i)
			if n := len(h.Losses); n == 0 || (h.Losses[n-1].GetRound()-1)/width != round/width {
				h.Losses, terms = append(h.Losses, new(assayv1.LossPoint)), 0
			}
			p := h.Losses[len(h.Losses)-1]
			terms++
			p.Round, p.Loss = round+1, p.GetLoss()+(float64(loss)-p.GetLoss())/terms
		}
		for _, v := range c.GetValidations() {
			if n := len(h.Validations); n == 0 || h.Validations[n-1].GetRound()/width != v.GetRound()/width {
				h.Validations = append(h.Validations, v)
			}
		}
	}
	quality.AssessHistory(h, status)
	h.Incidents = record.GetIncidents()
	return h, nil
}

// A roundList gathers the rounds from first up to end.
type roundList struct {
	*assayv1.ListRoundsResponse
	first, end, slots uint32
	places            map[string]uint32 // in Workers
}

// add takes a round, and for each of its slots the worker and whether it was audited.
func (list *roundList) add(record *assayv1.RoundRecord, sealed bool, slot func(int) (string, bool)) {
	if record.GetRound() < list.first || record.GetRound() >= list.end {
		return
	}
	s := &assayv1.RoundSummary{Round: record.GetRound(), Loss: record.GetLoss(), Sealed: sealed, Kept: record.GetKept()}
	for i := range list.slots {
		worker, audited := slot(int(i))
		if _, listed := list.places[worker]; !listed {
			list.places[worker], list.Workers = uint32(len(list.Workers)), append(list.Workers, worker)
		}
		if s.Workers = append(s.Workers, list.places[worker]); audited {
			s.Audited = append(s.Audited, i)
		}
	}
	list.Rounds = append(list.Rounds, s)
}

// Rounds reads the sealed ones from the transcript.
func (l *Leader) Rounds(ctx context.Context, r *assayv1.ListRoundsRequest) (*assayv1.ListRoundsResponse, error) {
	const maxRounds, maxCells = 200, 8192
	var (
		list   = &roundList{ListRoundsResponse: &assayv1.ListRoundsResponse{Names: map[string]string{}}, places: map[string]uint32{}}
		record *replicapb.Job
		heads  = [][]byte{nil} // of the transcript, before each piece
		pieces []blob.Hash
	)
	if err := l.Node.State.View(func(tx *state.Tx) { record = tx.Job(r.GetId()) }); err != nil {
		return nil, err
	}
	status := record.GetStatus()
	list.end, list.slots = status.GetSealedRound(), max(status.GetSpec().GetSlots(), 1)
	size := min(maxRounds, maxCells/list.slots)
	if r.GetPageSize() > 0 {
		size = min(size, r.GetPageSize())
	}
	var unsealed []*round
	l.withUnsealed(record, func(_ *run, rounds []*round) { unsealed = slices.Clone(rounds) })
	if list.end = min(list.end+uint32(len(unsealed)), status.GetRounds()); r.Before != nil {
		list.end = min(list.end, r.GetBefore())
	}
	list.first = list.end - min(list.end, size)

	if err := l.Node.State.View(func(tx *state.Tx) {
		position := tx.SegmentWith(record, list.first)
		if position > 0 {
			heads[0] = tx.Segment(record, position-1).GetTranscriptHead()
		}
		for ; position < record.GetSegments(); position++ {
			s := tx.Segment(record, position)
			if s == nil || s.GetFirstRound() >= list.end { // it may have been rewound since
				break
			}
			pieces, heads = append(pieces, blob.Hash(s.GetTranscript())), append(heads, s.GetTranscriptHead())
		}
	}); err != nil {
		return nil, err
	}
	for i, hash := range pieces {
		data, err := l.Node.Blobs.Get(ctx, hash)
		if err != nil {
			return nil, err
		}
		if err := transcript.ReaderAfter(heads[i], data).Rounds(func(rd *assayv1.RoundRecord) {
			list.add(rd, true, func(slot int) (string, bool) {
				t := rd.GetTasks()[slot]
				return identity.PublicKey(t.GetReceipt().GetPublicKey()).ID(), t.GetAuditCause() != assayv1.AuditCause_AUDIT_CAUSE_UNSPECIFIED
			})
		}); err != nil {
			return nil, err
		}
	}
	if j := l.job(r.GetId()); j != nil {
		j.mu.Lock()
		for _, rd := range unsealed {
			list.add(rd.record, false, func(slot int) (string, bool) { return rd.accepted[slot].Peer, rd.accepted[slot].audited() })
		}
		j.mu.Unlock()
	}
	return list.ListRoundsResponse, l.Node.State.View(func(tx *state.Tx) {
		for _, worker := range list.GetWorkers() {
			nameOf(tx, list.Names, worker)
		}
	})
}
