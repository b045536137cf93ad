package leader

import (
	"encoding/hex"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/assay/assay/coordinator/internal/pricing"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/job/transcript"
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

// A chain describes the end of a job's sealed segments, which is where the next segment goes.
type chain struct {
	length    uint32
	head      []byte        // the hash at the end of the transcript
	storeTime time.Duration // how long the last segment took to store
}

// A segment is a series of finished rounds that wait to be sealed together, with the checkpoint that follows them.
type segment struct {
	*replicapb.Segment
	rounds     []*round
	checkpoint *pendingCheckpoint // nil if the segment has no rounds
}

// takeSealer waits until no segment is being sealed, and takes the run's sealing token. Sealing one segment at a time
// keeps the segments in order, and holds only one checkpoint.
func (r *run) takeSealer() error {
	select {
	case r.sealing <- struct{}{}:
		return nil
	case <-r.ctx.Done():
		return r.ctx.Err()
	}
}

// sealIfDue begins to seal the finished rounds if their segment has been open for long enough and no other seal is in
// progress.
func (r *run) sealIfDue() {
	// The last rounds stay open until every worker's last task has been audited.
	if len(r.open) == 0 || time.Since(r.openedAt) < segmentTime || r.state.Round == r.work.Rounds {
		return
	}
	select {
	case r.sealing <- struct{}{}:
		if time.Since(r.openedAt) < storeFactor*r.chain.storeTime {
			<-r.sealing
		} else {
			r.sealInBackground()
		}
	default:
	}
}

// sealInBackground closes the open segment, and seals it on another goroutine. The caller must hold the sealing token,
// which that goroutine gives back.
func (r *run) sealInBackground() {
	s := r.closeSegment()
	go func() {
		if err := r.seal(s, nil); err != nil {
			r.stop(err)
		}
		<-r.sealing
	}()
}

// sealNow seals the finished rounds, and waits until that is done. If outcome is not nil, the seal also ends the job.
func (r *run) sealNow(outcome *assayv1.Outcome) error {
	if err := r.takeSealer(); err != nil {
		return err
	}
	defer func() { <-r.sealing }()
	if err := r.ctx.Err(); err != nil { // the seal before this one may have failed
		return err
	} else if len(r.open) == 0 && outcome == nil {
		return nil
	}
	s := r.closeSegment()
	err := r.seal(s, outcome)
	if err == nil && outcome != nil {
		r.log.Info("the job has ended", "state", outcome.GetState(), "round", s.GetEndRound(),
			"model_hash", hex.EncodeToString(s.GetModelHash()))
	}
	return err
}

// closeSegment turns the finished rounds into a segment. If there are none, the segment repeats the end of the previous
// segment. The caller must hold the sealing token.
func (r *run) closeSegment() *segment {
	s := &segment{rounds: r.open, Segment: &replicapb.Segment{FirstRound: r.from.GetEndRound(), Rewinds: r.rewinds()}}
	if len(r.open) == 0 {
		s.EndRound, s.ModelHash = r.from.GetEndRound(), r.from.GetModelHash()
		s.Loss, s.Checkpoint = r.from.GetLoss(), r.from.GetCheckpoint()
		s.ValidationLoss, s.ValidationAccuracy = r.from.GetValidationLoss(), r.from.GetValidationAccuracy()
	} else {
		s.EndRound, s.ModelHash = uint32(r.state.Round), r.work.ModelHash(r.weights.Hash).Bytes()
		s.Loss, s.checkpoint = r.state.Loss, newPendingCheckpoint(r.state, r.leader.SpillDir)
		s.ValidationLoss, s.ValidationAccuracy = r.state.Validation.Loss, r.state.Validation.Accuracy
	}
	r.open, r.openedAt, r.from = nil, time.Now(), s.Segment
	return s
}

// store makes a segment's checkpoint and its piece of the transcript durable, as blobs.
func (r *run) store(s *segment, outcome *assayv1.Outcome) error {
	piece, blobs := transcript.After(r.chain.head), r.leader.Node.Blobs
	var stored []blob.Hash
	if r.chain.length == 0 {
		piece.Add(&assayv1.TranscriptEntry{Kind: &assayv1.TranscriptEntry_Start{Start: r.start(r.record)}})
	}
	for _, rd := range s.rounds {
		piece.Add(&assayv1.TranscriptEntry{Kind: &assayv1.TranscriptEntry_Round{Round: rd.record}})
	}
	if s.checkpoint != nil {
		hash, err := s.checkpoint.putIn(blobs.Local)
		if err != nil {
			return err
		}
		s.Checkpoint, stored = hash.Bytes(), append(stored, hash)
		piece.Add(&assayv1.TranscriptEntry{Kind: &assayv1.TranscriptEntry_Checkpoint{Checkpoint: s.GetCheckpoint()}})
	}
	if outcome != nil {
		piece.Add(&assayv1.TranscriptEntry{Kind: &assayv1.TranscriptEntry_Outcome{Outcome: outcome}})
	}
	hash, err := blobs.Local.Put(piece.Bytes)
	if err != nil {
		return err
	}
	s.Transcript, s.TranscriptHead = hash.Bytes(), piece.Head.Bytes()
	return blobs.Replicate(r.ctx, append(stored, hash)...)
}

// seal waits for a segment's audits, and then commits its checkpoint, its piece of the transcript and its pay in one
// Raft entry.
func (r *run) seal(s *segment, outcome *assayv1.Outcome) error {
	defer s.checkpoint.discard()
	if err := r.changed.Until(r.ctx, func() bool { return r.endAudits(s.rounds) }); err != nil {
		return err
	}
	shares := map[string]*replicapb.Share{}
	for _, rd := range s.rounds {
		for _, rc := range rd.accepted {
			if rc.audited() && (rc.verdict == nil || !rc.Agrees(rc.verdict.Truth)) {
				return errRewound
			}
			rd.record.Tasks = append(rd.record.Tasks, rc.enter(s, shares))
		}
	}
	s.Shares = slices.SortedFunc(maps.Values(shares), func(a, b *replicapb.Share) int {
		return strings.Compare(a.GetPeer(), b.GetPeer())
	})
	began := time.Now()
	if err := r.store(s, outcome); err != nil {
		return err
	}
	c := &replicapb.Seal{
		JobId:   r.id,
		After:   r.chain.length,
		Segment: s.Segment,
		Outcome: outcome,
		Curve:   r.curveOf(s.rounds),
	}
	if r.work != nil {
		c.ToleratedWorkers = uint32(r.leader.Fleet.Tolerated(r.work))
	}
	if r.work != nil && r.record.GetEffort() == nil && r.leader.clusterVersion() >= 2 {
		c.Effort = pricing.EffortOf(r.work.Job)
	}
	r.chain = chain{length: r.chain.length + 1, head: s.GetTranscriptHead(), storeTime: time.Since(began)}
	if err := r.ctx.Err(); err != nil {
		return err
	}
	r.mu.Lock()
	c.Totals, c.Unpaid = r.snapshotTotals(), r.takeUnpaid(s, outcome != nil)
	r.mu.Unlock()
	_, err := r.leader.Node.Apply(&replicapb.Command{Kind: &replicapb.Command_Seal{Seal: c}})

	r.mu.Lock()
	defer r.mu.Unlock()
	if err != nil {
		r.returnUnpaid(s, c.GetUnpaid())
		return err
	}
	for _, rd := range s.rounds {
		for _, rc := range rd.accepted {
			r.standings[rc.Peer].unsealed -= rc.price
		}
	}
	r.unsealed = slices.Clone(r.unsealed[len(s.rounds):])
	clear(r.bonds)
	return nil
}

// endAudits reports whether all audits of these rounds are over. If so, it closes the rounds, so that their receipts no
// longer change.
func (r *run) endAudits(rounds []*round) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if slices.ContainsFunc(rounds, func(rd *round) bool { return rd.openAudits > 0 }) {
		return false
	}
	for _, rd := range rounds {
		rd.closed = true
	}
	return true
}

// enter adds a task's pay to the shares of its worker and its verifier, and its fee to the segment. It returns the task
// record for the transcript.
func (rc *receipt) enter(s *segment, shares map[string]*replicapb.Share) *assayv1.TaskRecord {
	share := func(peer string, role assayv1.Role) *replicapb.Share {
		if shares[peer] == nil {
			shares[peer] = &replicapb.Share{Peer: peer, Role: role, Vouched: map[string]uint32{}}
		}
		return shares[peer]
	}
	record := &assayv1.TaskRecord{Receipt: rc.Proto(), Attempt: rc.attempt, AuditRate: rc.rate, AuditCause: rc.cause}
	worker := share(rc.Peer, rc.Role)
	worker.Tasks++
	worker.Pay += rc.price
	s.Fee += rc.fee
	if rc.verdict == nil {
		worker.Unaudited++
		return record
	}
	record.Refereed = rc.verdict.Refereed
	// The worker's own receipt comes first. Since it was right, at most one other peer has computed the task.
	for _, c := range rc.verdict.Right[1:] {
		record.Confirmations = append(record.Confirmations, c.Proto())
		verifier := share(c.Peer, c.Role)
		verifier.Verified++
		verifier.Pay += rc.price
		s.Fee += rc.fee
		if !rc.verdict.Refereed {
			worker.Vouched[c.Peer]++
		}
	}
	return record
}
