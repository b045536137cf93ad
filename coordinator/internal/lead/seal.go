package lead

import (
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/internal/blob"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A segment closes after segmentTime, or for a big model, after storeFactor times as
// long as its checkpoint takes to store. maxSegmentRounds keeps rewinds fine-grained
// when rounds are quick.
const (
	segmentTime      = 2 * time.Second
	storeFactor      = 10
	maxSegmentRounds = 100
)

// A chain is where the next segment goes.
type chain struct {
	length    uint32
	head      blob.Hash // of the transcript
	storeTime time.Duration
}

// A segment is rounds that have been closed, and wait to be sealed.
type segment struct {
	*replicapb.Segment
	rounds     []*round
	checkpoint []byte
}

// takeSealer waits until no segment is being sealed. One is sealed at a time, which
// keeps them in order and holds one checkpoint in memory.
func (r *run) takeSealer() error {
	select {
	case r.sealing <- struct{}{}:
		return nil
	case <-r.ctx.Done():
		return r.ctx.Err()
	}
}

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

// sealInBackground needs the sealer, and gives it back when done.
func (r *run) sealInBackground() {
	s := r.closeSegment()
	go func() {
		if err := r.seal(s, nil); err != nil {
			r.stop(err)
		}
		<-r.sealing
	}()
}

// sealLast seals what is finished, and ends the job.
func (r *run) sealLast(outcome *replicapb.Outcome) error {
	if err := r.takeSealer(); err != nil {
		return err
	}
	defer func() { <-r.sealing }()
	err := r.seal(r.closeSegment(), outcome)
	if err == nil {
		r.log.Info("the job has ended", "state", outcome.GetState(), "round", r.state.Round, "model_hash", r.weights.Hash)
	}
	return err
}

func (r *run) closeSegment() *segment {
	s := &segment{rounds: r.open, checkpoint: r.state.Checkpoint(), Segment: &replicapb.Segment{
		FirstRound: r.first, EndRound: uint32(r.state.Round), ModelHash: r.weights.Hash.Bytes(), Loss: r.state.Loss, Rewinds: r.rewinds(),
	}}
	r.open, r.openedAt, r.first = nil, time.Now(), s.GetEndRound()
	return s
}

// seal waits for the segment's audits, and then commits its checkpoint, its transcript
// and its pay in one entry.
func (r *run) seal(s *segment, outcome *replicapb.Outcome) error {
	node := r.leader.Node
	if err := r.changed.Until(r.ctx, func() bool { return r.endAudits(s.rounds) }); err != nil {
		return err
	}
	transcript := &assayv1.TranscriptSegment{Previous: r.chain.head.Bytes()}
	shares := map[string]*replicapb.Share{}
	for _, rd := range s.rounds {
		for _, rc := range rd.accepted {
			if rc.audited && (rc.verdict == nil || rc.verdict.Truth != rc.Hash) {
				return errRewound
			}
			rd.record.Tasks = append(rd.record.Tasks, rc.enter(shares))
		}
		transcript.Rounds = append(transcript.Rounds, rd.record)
	}
	s.Shares = slices.SortedFunc(maps.Values(shares), func(a, b *replicapb.Share) int { return strings.Compare(a.GetPeer(), b.GetPeer()) })
	encoded, err := proto.Marshal(transcript)
	if err != nil {
		return err
	}
	began := time.Now()
	hashes, err := node.Blobs.Store(r.ctx, s.checkpoint, encoded)
	if err != nil {
		return err
	}
	s.Checkpoint, s.Transcript = hashes[0].Bytes(), hashes[1].Bytes()
	c := &replicapb.Seal{
		JobId: r.id, After: r.chain.length, Segment: s.Segment, Outcome: outcome,
		ToleratedWorkers: uint32(r.leader.Fleet.Tolerated(r.work)),
	}
	r.chain = chain{r.chain.length + 1, hashes[1], time.Since(began)}
	r.mu.Lock()
	c.Totals = r.snapshotTotals()
	r.mu.Unlock()
	if err := r.ctx.Err(); err != nil {
		return err
	}
	if _, err := node.Apply(&replicapb.Command{Kind: &replicapb.Command_Seal{Seal: c}}); err != nil {
		return err
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	for _, rd := range s.rounds {
		for _, rc := range rd.accepted {
			r.standings[rc.Peer].unsealed -= rc.price
		}
	}
	return node.State.View(r.readBonds)
}

// endAudits reports whether the rounds have no open audit. If so, their receipts will
// get none, and never change again.
func (r *run) endAudits(rounds []*round) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if slices.ContainsFunc(rounds, func(rd *round) bool { return rd.openAudits > 0 }) {
		return false
	}
	for _, s := range r.standings {
		if s.latest != nil && slices.Contains(rounds, s.latest.receipt.round) {
			s.latest = nil
		}
	}
	return true
}

// enter adds a receipt to the shares of its worker and its verifier, and returns its
// line of the transcript.
func (rc *receipt) enter(shares map[string]*replicapb.Share) *assayv1.TaskRecord {
	share := func(peer string, role assayv1.Role) *replicapb.Share {
		if shares[peer] == nil {
			shares[peer] = &replicapb.Share{Peer: peer, Role: role, Vouched: map[string]uint32{}}
		}
		return shares[peer]
	}
	record := &assayv1.TaskRecord{Receipt: rc.Receipt(), Attempt: rc.attempt, AuditRate: rc.rate}
	worker := share(rc.Peer, rc.Role)
	worker.Tasks++
	worker.Pay += rc.price
	if rc.verdict == nil {
		worker.Unaudited++
		return record
	}
	record.Refereed = rc.verdict.Refereed
	// The worker's own claim comes first, and a right one leaves room for one more.
	for _, c := range rc.verdict.Right[1:] {
		record.Confirmations = append(record.Confirmations, c.Receipt())
		verifier := share(c.Peer, c.Role)
		verifier.Verified++
		verifier.Pay += rc.price
		if !rc.verdict.Refereed {
			worker.Vouched[c.Peer]++
		}
	}
	return record
}
