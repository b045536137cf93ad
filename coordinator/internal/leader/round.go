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

// A round collects the results of one training round's tasks, or of the final evaluation's. The job's lock guards it.
type round struct {
	accepted []*receipt // the receipt that counts for each task
	updates  []training.Update
	missing  int
	complete chan struct{}
	over     bool     // set when the round takes no more updates
	withdraw []func() // withdraws the tasks that were posted again, when the round is over

	record     *assayv1.RoundRecord // complete once the round is finished, apart from its task records
	validation *assayv1.Validation  // nil unless the round was validated
	openAudits int
	closed     bool // set when sealing begins, after which the round's receipts never change
}

// A receipt is a worker's signed receipt for one task, together with the task's pay and the state of its audit.
type receipt struct {
	audit.Receipt
	round      *round
	attempt    *assayv1.Attempt
	rate       float64
	price, fee uint64
	norm       float64 // the squared norm of the update's gradient

	cause    assayv1.AuditCause
	refereed bool           // set if the audit must go to the referee
	verdict  *audit.Verdict // nil until the audit is over
}

func (rc *receipt) audited() bool { return rc.cause != assayv1.AuditCause_AUDIT_CAUSE_UNSPECIFIED }

// claims returns the worker's signed receipt, and the receipts of the peers that have confirmed it.
func (rc *receipt) claims() []audit.Receipt {
	if rc.verdict != nil && rc.Agrees(rc.verdict.Truth) {
		return slices.Clone(rc.verdict.Right)
	}
	return []audit.Receipt{rc.Receipt}
}

// compute hands tasks to the workers with the run's present weights, and waits until it has an update for each task.
func (r *run) compute(tasks []training.Task) (*round, []training.Update, error) {
	rd := &round{
		accepted: make([]*receipt, len(tasks)),
		updates:  make([]training.Update, len(tasks)),
		missing:  len(tasks),
		complete: make(chan struct{}),
		record:   &assayv1.RoundRecord{Round: uint32(r.state.Round), Exponent: int32(r.state.Exponent)},
	}
	if len(tasks) == 0 {
		return rd, nil, nil
	}
	if err := r.afford(tasks); err != nil {
		return nil, nil, err
	}
	fleetTasks := make([]*fleet.Task, len(tasks))
	for i, t := range tasks {
		task := &fleet.Task{Job: r.work, Task: t, ID: t.ID(r.work.Key, r.weights.Hash), Weights: r.weights}
		task.Receive = func(s fleet.Result) schedule.Answer { return r.receive(rd, i, task, s) }
		fleetTasks[i] = task
	}
	wanted, over := context.WithCancel(r.leader.Term)
	defer over()
	if r.work.Buckets(tasks[0]) {
		for bucket := range slices.Chunk(fleetTasks[:r.work.Slots], r.work.BucketSize) {
			r.relay(wanted, rd, bucket)
		}
	}
	posted := r.leader.Fleet.Post(fleetTasks)
	err := r.await(rd.complete)
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, withdraw := range append(rd.withdraw, posted) {
		withdraw()
	}
	if err == nil {
		r.last = r.last[:0]
		for i, rc := range rd.accepted {
			r.last = append(r.last, heldTask{rc, fleetTasks[i]})
		}
	}
	updates := rd.updates
	rd.updates, rd.withdraw, rd.over = nil, nil, true
	return rd, updates, err
}

// finishRound records a round's loss, model hash and kept slots, and queues the round for the next segment.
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

// receive judges a worker's result for task i of a round. The first usable result of a task is the one that counts.
func (r *run) receive(rd *round, i int, task *fleet.Task, s fleet.Result) (answer schedule.Answer) {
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
	if r.beaten(rd, i, task, s.Receipt) {
		return schedule.Late
	}
	// The worker is now bound to a hash, so this is the moment to draw for an audit.
	rc := r.draw(rd, task, s)
	if rd.over {
		return schedule.Late
	}

	r.mu.Unlock()
	update, norm, err := r.upload(task, s)
	r.mu.Lock()

	if err == nil && gone(s) {
		err = errors.New("the worker left before its update was accepted")
	}
	if errors.Is(err, fleet.ErrUnwanted) {
		return schedule.Late
	} else if err != nil {
		r.log.Warn("an update is unusable", "peer", s.Peer, "round", task.Task.Round, "error", err)
		r.audit(rc, task, assayv1.AuditCause_AUDIT_CAUSE_SUSPICION, true)
		return schedule.Failed
	}
	if r.beaten(rd, i, task, s.Receipt) || rd.over {
		return schedule.Late
	}
	r.accept(i, task, rc, update, norm)
	return schedule.Delivered
}

// accept makes a receipt and its update the ones that count for task i of their round. The caller must hold the job's
// lock.
func (r *run) accept(i int, task *fleet.Task, rc *receipt, update training.Update, norm float64) {
	rd := rc.round
	rd.accepted[i], rd.updates[i], rc.norm = rc, update, norm
	r.credit(rc, task)
	rd.missing--
	if rd.missing == 0 {
		close(rd.complete)
	}
}

// beaten reports whether another worker's result for task i was accepted before this late one. If the two results
// differ, one of them is wrong, so beaten begins an audit of both.
func (r *run) beaten(rd *round, i int, task *fleet.Task, late audit.Receipt) bool {
	first := rd.accepted[i]
	if first != nil && first.Hash != late.Hash {
		r.beginAudit(rd, task, append(first.claims(), late), true, func(audit.Verdict) {})
	}
	return first != nil
}

// upload reads a result's update from its worker, and checks that the optimizer step can use it. It also returns the
// squared norm of the update's gradient.
func (r *run) upload(task *fleet.Task, s fleet.Result) (update training.Update, norm float64, err error) {
	update, err = s.Upload()
	if err != nil {
		return nil, 0, err
	}
	norm, err = task.Job.Check(r.leader.Engine, task.Task, update, 1)
	switch {
	case err != nil:
	case s.TagSignature != nil && s.Tag != task.Job.Tag(update, s.Tag.Challenge):
		err = errors.New("the update does not have the tag that its worker signed")
	case len(update) == 0:
		// An empty update says that the result is not finite, which would end the job. So the referee checks it on
		// the CPU, and trusts neither the worker nor a GPU.
		var truth audit.Digest
		p := panel{leader: r.leader, task: task}
		truth, err = p.Referee(r.leader.Term, p.OnDevice())
		if err == nil && truth.Hash != s.Hash {
			err = errors.New("the worker reported a result that is not finite, and the referee got another")
		}
	}
	return update, norm, err
}
