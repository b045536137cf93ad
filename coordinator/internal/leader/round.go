package leader

import (
	"context"
	"errors"
	"slices"

	"github.com/assay/assay/coordinator/internal/audit"
	"github.com/assay/assay/coordinator/internal/fleet"
	"github.com/assay/assay/coordinator/internal/schedule"
	"github.com/assay/assay/internal/engine/training"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A round is the tasks of one round, or of the evaluation. The job's lock guards it.
type round struct {
	accepted []*receipt // by task
	updates  []training.Update
	missing  int
	complete chan struct{}
	over     bool     // it takes no more updates
	withdraw []func() // its orders, once it is over

	record     *assayv1.RoundRecord // all but the tasks, once it is finished
	validation *assayv1.Validation  // if it has one
	openAudits int
	closed     bool // it is being sealed, or has been, and its receipts never change again
}

// A receipt is one worker's claim about one task, and what became of it.
type receipt struct {
	audit.Receipt
	round      *round
	attempt    *assayv1.Attempt
	rate       float64
	price, fee uint64
	norm       float64 // of its gradient, squared

	cause    assayv1.AuditCause
	refereed bool           // its audit is not over until the referee has spoken
	verdict  *audit.Verdict // once its audit is over
}

func (rc *receipt) audited() bool { return rc.cause != assayv1.AuditCause_AUDIT_CAUSE_UNSPECIFIED }

// claims returns the receipt's own, and those that have confirmed it.
func (rc *receipt) claims() []audit.Receipt {
	if rc.verdict != nil && rc.Agrees(rc.verdict.Truth) {
		return slices.Clone(rc.verdict.Right)
	}
	return []audit.Receipt{rc.Receipt}
}

// compute has workers compute tasks from the present weights.
func (r *run) compute(tasks []training.Task) (*round, []training.Update, error) {
	rd := &round{
		accepted: make([]*receipt, len(tasks)), updates: make([]training.Update, len(tasks)),
		missing: len(tasks), complete: make(chan struct{}), record: &assayv1.RoundRecord{Round: uint32(r.state.Round), Exponent: int32(r.state.Exponent)},
	}
	if len(tasks) == 0 {
		return rd, nil, nil
	}
	if err := r.afford(tasks); err != nil {
		return nil, nil, err
	}
	orders := make([]*fleet.Task, len(tasks))
	for i, t := range tasks {
		order := &fleet.Task{Job: r.work, Task: t, ID: t.ID(r.work.Key, r.weights.Hash), Weights: r.weights}
		order.Receive = func(s fleet.Result) schedule.Answer { return r.receive(rd, i, order, s) }
		orders[i] = order
	}
	wanted, over := context.WithCancel(r.leader.Term)
	defer over()
	if r.work.Buckets(tasks[0]) {
		for bucket := range slices.Chunk(orders[:r.work.Slots], r.work.BucketSize) {
			r.relay(wanted, rd, bucket)
		}
	}
	posted := r.leader.Fleet.Post(orders)
	err := r.await(rd.complete)
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, withdraw := range append(rd.withdraw, posted) {
		withdraw()
	}
	if err == nil {
		r.last = r.last[:0]
		for i, rc := range rd.accepted {
			r.last = append(r.last, heldTask{rc, orders[i]})
		}
	}
	updates := rd.updates
	rd.updates, rd.withdraw, rd.over = nil, nil, true
	return rd, updates, err
}

// finishRound adds a round to those that the next segment will hold.
func (r *run) finishRound(rd *round, kept []int) {
	rd.record.Loss, rd.record.ModelHash = r.state.Loss, r.weights.Hash.Bytes()
	for _, slot := range kept {
		rd.record.Kept = append(rd.record.Kept, uint32(slot))
	}
	if v := r.state.Validation; r.work.Validates(int(rd.record.GetRound())) && r.state.Err() == nil {
		rd.validation = &assayv1.Validation{Round: rd.record.GetRound(), Loss: v.Loss, Accuracy: v.Accuracy}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.open, r.unsealed = append(r.open, rd), append(r.unsealed, rd)
}

// receive judges a worker's submission for the round's task i. The first usable one
// counts.
func (r *run) receive(rd *round, i int, order *fleet.Task, s fleet.Result) (answer schedule.Answer) {
	r.mu.Lock()
	defer r.mu.Unlock()
	defer func() {
		switch {
		case answer == schedule.Failed:
			r.unpaidOf(s.Peer).Unusable++
		case answer == schedule.Late && rd.accepted[i] != nil:
			r.unpaidOf(s.Peer).Late++
		case answer == schedule.Late:
			r.unpaidOf(s.Peer).Abandoned++
		}
	}()
	if r.beaten(rd, i, order, s.Receipt) {
		return schedule.Late
	}
	// The worker is now bound to a hash, so this is the moment to draw.
	rc := r.draw(rd, order, s)
	if rd.over {
		return schedule.Late
	}

	r.mu.Unlock()
	update, norm, err := r.upload(order, s)
	r.mu.Lock()

	if err == nil && gone(s) {
		err = errors.New("its worker has left")
	}
	if errors.Is(err, fleet.ErrUnwanted) {
		return schedule.Late
	} else if err != nil {
		r.log.Warn("an update is unusable", "peer", s.Peer, "round", order.Task.Round, "error", err)
		r.audit(rc, order, assayv1.AuditCause_AUDIT_CAUSE_SUSPICION, true)
		return schedule.Failed
	}
	if r.beaten(rd, i, order, s.Receipt) || rd.over {
		return schedule.Late
	}
	r.accept(i, order, rc, update, norm)
	return schedule.Delivered
}

// accept makes a receipt the one that counts for its round's task i. It needs the job's lock.
func (r *run) accept(i int, order *fleet.Task, rc *receipt, update training.Update, norm float64) {
	rd := rc.round
	rd.accepted[i], rd.updates[i], rc.norm = rc, update, norm
	r.credit(rc, order)
	if rd.missing--; rd.missing == 0 {
		close(rd.complete)
	}
}

// beaten reports whether another worker's result came first. If the two differ, one of
// them is wrong, and that is too good a lead to drop.
func (r *run) beaten(rd *round, i int, order *fleet.Task, late audit.Receipt) bool {
	first := rd.accepted[i]
	if first != nil && first.Hash != late.Hash {
		r.beginAudit(rd, order, append(first.claims(), late), true, func(audit.Verdict) {})
	}
	return first != nil
}

// upload returns an update that the step can take, and its gradient's squared norm.
func (r *run) upload(order *fleet.Task, s fleet.Result) (update training.Update, norm float64, err error) {
	if update, err = s.Upload(); err != nil {
		return nil, 0, err
	}
	switch norm, err = order.Job.Check(r.leader.Engine, order.Task, update, 1); {
	case err != nil:
	case s.TagSignature != nil && s.Tag != order.Job.Tag(update, s.Tag.Challenge):
		err = errors.New("it does not have the tag that was signed")
	case len(update) == 0:
		// This would end the job, so no worker's word is taken for it, nor a GPU's.
		var truth audit.Digest
		p := panel{r.leader, order, nil}
		if truth, err = p.Referee(r.leader.Term, p.OnDevice()); err == nil && truth.Hash != s.Hash {
			err = errors.New("it claims that a finite result is not finite")
		}
	}
	return update, norm, err
}
