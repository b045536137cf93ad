package leader

import (
	"context"

	"github.com/assay/assay/coordinator/internal/jobrun"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/job/quality"
	"github.com/assay/assay/internal/job/transcript"
	"github.com/assay/assay/internal/wire/identity"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// viewMachine calls visit on the machine of a job that has not ended, with the job's lock held.
func (l *Leader) viewMachine(jobID string, visit func(*jobrun.Machine)) {
	if j := l.job(jobID); j != nil {
		j.mu.Lock()
		defer j.mu.Unlock()
		visit(j.machine)
	}
}

// nameOf adds a peer's name to names, if the peer has one.
func nameOf(tx *state.Tx, names map[string]string, peer string) {
	if name := tx.Peer(peer).GetName(); name != "" {
		names[peer] = name
	}
}

// History returns a job's loss curves and incidents. The curves are reduced to so few points that a job of any length
// is quick to read and to draw.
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
	l.viewMachine(id, func(m *jobrun.Machine) {
		unsealed := m.UnsealedCurve(status)
		curves, rounds = append(curves, unsealed), rounds+uint32(len(unsealed.GetLosses()))
	})

	// The number of rounds in each point is a power of two, so that the curve keeps its shape as it grows.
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

// A roundList builds one page of a job's rounds, from the round first up to but not including the round end.
type roundList struct {
	*assayv1.ListRoundsResponse
	first, end, slots uint32
	places            map[string]uint32 // each worker's index in Workers
}

// add appends a round to the page, if the round is in the page's range. slot returns the worker of each slot, and
// whether its task was audited.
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
		s.Workers = append(s.Workers, list.places[worker])
		if audited {
			s.Audited = append(s.Audited, i)
		}
	}
	list.Rounds = append(list.Rounds, s)
}

// Rounds returns one page of a job's rounds. It reads the sealed rounds from the job's transcript, and the later rounds
// from memory.
func (l *Leader) Rounds(ctx context.Context, r *assayv1.ListRoundsRequest) (*assayv1.ListRoundsResponse, error) {
	const maxRounds, maxCells = 200, 8192
	var (
		list = &roundList{
			ListRoundsResponse: &assayv1.ListRoundsResponse{Names: map[string]string{}},
			places:             map[string]uint32{},
		}
		record *replicapb.Job
		heads  = [][]byte{nil} // the transcript's hash before each piece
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
	var unsealed []jobrun.RoundView
	l.viewMachine(r.GetId(), func(m *jobrun.Machine) { unsealed = m.UnsealedRounds(status) })
	list.end = min(list.end+uint32(len(unsealed)), status.GetRounds())
	if r.Before != nil {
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
			if s == nil || s.GetFirstRound() >= list.end { // the job may have been rewound meanwhile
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
				worker := identity.PublicKey(t.GetReceipt().GetPublicKey()).ID()
				return worker, t.GetAuditCause() != assayv1.AuditCause_AUDIT_CAUSE_UNSPECIFIED
			})
		}); err != nil {
			return nil, err
		}
	}
	for _, rd := range unsealed {
		list.add(rd.Record, false, func(slot int) (string, bool) { return rd.Workers[slot], rd.Audited[slot] })
	}
	return list.ListRoundsResponse, l.Node.State.View(func(tx *state.Tx) {
		for _, worker := range list.GetWorkers() {
			nameOf(tx, list.Names, worker)
		}
	})
}
