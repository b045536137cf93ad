package lead

import (
	"errors"
	"math"
	"slices"

	"github.com/assay/assay/coordinator/internal/audit"
	"github.com/assay/assay/coordinator/internal/fleet"
	"github.com/assay/assay/coordinator/internal/schedule"
	"github.com/assay/assay/internal/blob"
	"github.com/assay/assay/internal/training"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A round is the tasks of one round, or of the evaluation. The job's lock guards it.
type round struct {
	accepted []*receipt // by task
	updates  []training.Update
	missing  int
	complete chan struct{}
	over     bool // it takes no more updates

	record     *assayv1.RoundRecord // all but the tasks, once it is finished
	openAudits int
	closed     bool // it is being sealed, or has been, and its receipts never change again
}

// A receipt is one worker's claim about one task, and what became of it.
type receipt struct {
	audit.Claim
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
func (rc *receipt) claims() []audit.Claim {
	if rc.verdict != nil && rc.verdict.Truth == rc.Hash {
		return slices.Clone(rc.verdict.Right)
	}
	return []audit.Claim{rc.Claim}
}

// compute has workers compute tasks from the present weights.
func (r *run) compute(tasks []training.Task) (*round, []training.Update, error) {
	rd := &round{
		accepted: make([]*receipt, len(tasks)), updates: make([]training.Update, len(tasks)),
		missing: len(tasks), complete: make(chan struct{}), record: &assayv1.RoundRecord{Round: uint32(r.state.Round)},
	}
	if len(tasks) == 0 {
		return rd, nil, nil
	}
	if err := r.afford(tasks); err != nil {
		return nil, nil, err
	}
	orders := make([]*fleet.Order, len(tasks))
	for i, t := range tasks {
		order := &fleet.Order{Job: r.work, Task: t, ID: t.ID(r.work.Key, r.weights.Hash), Weights: r.weights}
		order.Receive = func(s fleet.Submission) schedule.Answer { return r.receive(rd, i, order, s) }
		orders[i] = order
	}
	withdraw := r.leader.Fleet.Post(orders)
	err := r.await(rd.complete)
	withdraw()
	r.mu.Lock()
	defer r.mu.Unlock()
	if err == nil {
		r.last = r.last[:0]
		for i, rc := range rd.accepted {
			r.last = append(r.last, heldTask{rc, orders[i]})
		}
	}
	updates := rd.updates
	rd.updates, rd.over = nil, true
	return rd, updates, err
}

// finishRound adds a round to those that the next segment will hold.
func (r *run) finishRound(rd *round, kept []int) {
	rd.record.Loss, rd.record.ModelHash = r.state.Loss, r.weights.Hash.Bytes()
	for _, slot := range kept {
		rd.record.Kept = append(rd.record.Kept, uint32(slot))
	}
	r.open = append(r.open, rd)
}

// receive judges a worker's submission for the round's task i. The first usable one
// counts.
func (r *run) receive(rd *round, i int, order *fleet.Order, s fleet.Submission) (answer schedule.Answer) {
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
	if r.beaten(rd, i, order, s.Claim) {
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

	if err != nil {
		r.log.Warn("an update is unusable", "peer", s.Peer, "round", order.Task.Round, "error", err)
		r.audit(rc, order, assayv1.AuditCause_AUDIT_CAUSE_SUSPICION, true)
		return schedule.Failed
	}
	if r.beaten(rd, i, order, s.Claim) || rd.over {
		return schedule.Late
	}
	rd.accepted[i], rd.updates[i], rc.norm = rc, update, norm
	r.credit(rc, order)
	if rd.missing--; rd.missing == 0 {
		close(rd.complete)
	}
	return schedule.Delivered
}

// beaten reports whether another worker's result came first. If the two differ, one of
// them is wrong, and that is too good a lead to drop.
func (r *run) beaten(rd *round, i int, order *fleet.Order, late audit.Claim) bool {
	first := rd.accepted[i]
	if first != nil && first.Hash != late.Hash {
		r.beginAudit(rd, order, append(first.claims(), late), true, func(audit.Verdict) {})
	}
	return first != nil
}

// upload returns an update that the step can take, and its gradient's squared norm.
func (r *run) upload(order *fleet.Order, s fleet.Submission) (update training.Update, norm float64, err error) {
	if update, err = s.Upload(); err != nil {
		return nil, 0, err
	}
	gradient, unchecked := order.Job.Gradient(update), update
	if norm = r.leader.Engine.SquaredNorm(gradient); norm <= math.MaxFloat64 { // only finite values have a finite norm
		unchecked = update[len(gradient):]
	}
	switch {
	case !r.leader.Engine.Finite(unchecked):
		return nil, 0, errors.New("it holds a NaN or an infinity")
	case len(update) == 0:
		// This would end the job, so no worker's word is taken for it, nor a GPU's.
		var truth blob.Hash
		p := panel{r.leader, order}
		if truth, err = p.Referee(r.leader.Term, p.OnDevice()); err == nil && truth != s.Hash {
			err = errors.New("it claims that a finite result is not finite")
		}
	}
	return update, norm, err
}
