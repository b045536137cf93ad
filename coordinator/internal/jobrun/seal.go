package jobrun

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/coordinator/internal/pricing"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/job/transcript"
	"github.com/assay/assay/internal/wire/jobinfo"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// These constants decide when a segment closes. It stays open for segmentTime, or for a large model for storeFactor
// times as long as its checkpoint takes to store. It has at most maxSegmentRounds rounds, which keeps rewinds short
// when rounds are quick.
const (
	segmentTime      = 2 * time.Second
	storeFactor      = 10
	maxSegmentRounds = 100
)

// A segment is a series of finished rounds on its way to being sealed. Its checkpoint is copied, its audits are
// awaited, its blobs are stored, and then one command commits it and pays for it. One segment is on its way at a time.
type segment struct {
	*replicapb.Segment
	rounds  []*round
	outcome *assayv1.Outcome // nil unless the seal ends the job

	checkpoint Tensor // nil until it is copied, and for a segment without rounds
	copied     bool
	// covered is set once coverLastTasks has run. awaited are the last tasks that must be refereed before the seal.
	covered bool
	awaited []*Task

	store  *Store
	stored bool
	commit *Commit
	unpaid unpaid
}

// segmentIsDue reports whether the finished rounds should be closed into a segment now.
func (m *Machine) segmentIsDue(r *run) bool {
	// The last rounds stay open until every worker's last task has been audited.
	if r.sealing != nil || len(r.open) == 0 || !m.trains(r) {
		return false
	}
	return len(r.open) >= maxSegmentRounds || m.now.Sub(r.openedAt) >= max(segmentTime, storeFactor*r.storeTime)
}

// closeSegment turns the finished rounds into a segment. If there are none, the segment repeats the end of the previous
// segment.
func (m *Machine) closeSegment(r *run, outcome *assayv1.Outcome) {
	from, first := r.sealedTo, max(r.sealedTo.GetEndRound(), jobinfo.FirstRound(m.status()))
	s := &segment{rounds: r.open, outcome: outcome, copied: len(r.open) == 0}
	s.Segment = &replicapb.Segment{FirstRound: first, Rewinds: r.rewinds}
	if len(r.open) == 0 {
		s.EndRound, s.ModelHash = first, from.GetModelHash()
		s.Loss, s.Checkpoint = from.GetLoss(), from.GetCheckpoint()
		s.ValidationLoss, s.ValidationAccuracy = from.GetValidationLoss(), from.GetValidationAccuracy()
	} else {
		p, last := r.progress, r.open[len(r.open)-1]
		s.EndRound, s.ModelHash, s.Loss = uint32(p.Round), m.plan.ModelHash(last.modelHash).Bytes(), p.Loss
		if outcome != nil {
			outcome.KeptRound = uint32(last.keptRound)
		}
		s.ValidationLoss, s.ValidationAccuracy = p.Validation.Loss, p.Validation.Accuracy
		m.trainee = r
		m.emit(Checkpoint{})
	}
	if outcome != nil {
		outcome.AuditKey = r.record.GetAuditKey()
	}
	r.sealing, r.open, r.openedAt = s, nil, m.now
	if r.stop != nil || m.auditRate() == 0 {
		m.coverLastTasks(r, s)
	}
}

func (e Checkpointed) apply(m *Machine) {
	r := m.trained(e.Err)
	if r == nil {
		m.release(e.Checkpoint)
		return
	}
	s := r.sealing
	s.checkpoint, s.Checkpoint, s.copied = e.Checkpoint, e.Hash.Bytes(), true
}

// advanceSeal takes the closed segment a step toward its seal, and reports whether it has.
func (m *Machine) advanceSeal(r *run) bool {
	s := r.sealing
	switch {
	case s == nil:
		return false
	case !s.covered:
		// The next round would tell which workers are still there, but a stalled job must leave no work unpaid.
		if m.now.Sub(r.postedAt) < m.stallTime(r) {
			return false
		}
		m.coverLastTasks(r, s)
	case !s.copied || s.commit != nil || s.store != nil && !s.stored || s.awaitsAudits():
		return false
	case s.store == nil:
		m.store(r, s)
	default:
		m.commitSeal(r, s)
	}
	return true
}

func (s *segment) awaitsAudits() bool {
	s.awaited = slices.DeleteFunc(s.awaited, func(t *Task) bool { return !t.open })
	return len(s.awaited) > 0 || slices.ContainsFunc(s.rounds, func(rd *round) bool { return rd.openAudits > 0 })
}

// store works out a segment's pay and its piece of the transcript, and has the piece and the checkpoint stored.
func (m *Machine) store(r *run, s *segment) {
	piece := transcript.After(r.sealedTo.GetTranscriptHead())
	if r.segments == 0 {
		piece.Add(&assayv1.TranscriptEntry{Kind: &assayv1.TranscriptEntry_Start{Start: m.start()}})
	}
	pay := payroll{run: r, segment: s.Segment, audited: m.auditRate() > 0, shares: map[string]*replicapb.Share{}}
	for _, rd := range s.rounds {
		record := &assayv1.RoundRecord{
			Round: uint32(rd.number), Exponent: int32(rd.exponent),
			Kept: rd.kept, Loss: rd.loss, ModelHash: rd.modelHash.Bytes(),
		}
		for _, t := range rd.tasks {
			record.Tasks = append(record.Tasks, pay.enter(t))
		}
		piece.Add(&assayv1.TranscriptEntry{Kind: &assayv1.TranscriptEntry_Round{Round: record}})
	}
	if s.checkpoint != nil {
		piece.Add(&assayv1.TranscriptEntry{Kind: &assayv1.TranscriptEntry_Checkpoint{Checkpoint: s.GetCheckpoint()}})
	}
	if s.outcome != nil {
		piece.Add(&assayv1.TranscriptEntry{Kind: &assayv1.TranscriptEntry_Outcome{Outcome: s.outcome}})
		m.payDropped(pay, r.stop.dropped)
	}
	pay.close()
	s.Transcript, s.TranscriptHead = blob.Sum(piece.Bytes).Bytes(), piece.Head.Bytes()
	s.store = &Store{Checkpoint: s.checkpoint, Piece: piece.Bytes}
	began := m.now
	m.attempt(s.store, "store a checkpoint", func() {
		s.stored = true
		if s.store.err == nil {
			r.storeTime = m.now.Sub(began)
		}
	})
}

func (m *Machine) commitSeal(r *run, s *segment) {
	s.unpaid, m.unpaid = m.unpaid, unpaid{}
	seal := &replicapb.Seal{
		JobId: m.status().GetId(), After: r.segments, Segment: s.Segment, Outcome: s.outcome,
		Curve: m.curveOf(s.rounds), Totals: proto.CloneOf(m.totals), Unpaid: s.unpaid,
	}
	if m.plan != nil && r.record.GetEffort() == nil && m.record.StoresEffort {
		seal.Effort = pricing.EffortOf(m.plan.Job)
	}
	// The caller and the state write to the command, so it shares nothing with the machine.
	s.commit = &Commit{Command: &replicapb.Command{Kind: &replicapb.Command_Seal{Seal: proto.CloneOf(seal)}}}
	// The record that comes before the answer shows the seal, unless something else has overtaken it.
	m.attempt(s.commit, "commit a segment", m.abandon)
}

// sealed is called when the job's record shows the seal that was on its way.
func (m *Machine) sealed(r *run) {
	s := r.sealing
	for _, rd := range s.rounds {
		for _, t := range rd.tasks {
			r.workers[t.accepted.Peer].unsealed -= t.price
		}
	}
	s.unpaid = nil
	m.dropSegment(r)
	r.segments, r.sealedTo, m.setback = r.segments+1, s.Segment, backoff{}
}

// dropSegment lets go of the segment that is on its way, if there is one.
func (m *Machine) dropSegment(r *run) {
	s := r.sealing
	if s == nil {
		return
	}
	r.sealing = nil
	if s.store != nil {
		m.giveUp(s.store)
	}
	if s.commit != nil {
		m.giveUp(s.commit)
	}
	m.unpaid.add(s.unpaid)
	m.release(s.checkpoint)
}

// curveOf returns the training losses and validation scores of some rounds. The final evaluation has no training loss.
func (m *Machine) curveOf(rounds []*round) *replicapb.Curve {
	c := new(replicapb.Curve)
	for i, rd := range rounds {
		if i == 0 {
			c.FirstRound = uint32(rd.number)
		}
		if uint32(rd.number) < m.status().GetRounds() {
			c.Losses = append(c.Losses, rd.loss)
		}
		if rd.validation != nil {
			c.Validations = append(c.Validations, proto.CloneOf(rd.validation))
		}
	}
	return c
}
