package replay

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/auditdraw"
	"github.com/assay/assay/internal/job/jobproto"
	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/wire/identity"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// signer returns the id of the peer that signed a receipt.
func signer(r *assayv1.Receipt) string { return identity.PublicKey(r.GetPublicKey()).ID() }

// checkSignature verifies that a receipt, and its tag if it has one, were signed for this cluster and task id.
func checkSignature(cluster string, task blob.Hash, r *assayv1.Receipt) error {
	hash, err := blob.HashFrom(r.GetUpdateHash())
	key := identity.PublicKey(r.GetPublicKey())
	if err != nil || !key.Signed(identity.Receipt(cluster, task, hash), r.GetSignature()) {
		return fmt.Errorf("the signature of %s is not for this task and hash", signer(r))
	}
	if _, signed := jobproto.TagFrom(r.GetTag(), key, cluster, task, hash); r.GetTag() != nil && !signed {
		return fmt.Errorf("the signature of %s is not for this tag", signer(r))
	}
	return nil
}

// wrongPart compares a receipt with the true update and that update's hash. It returns "update" or "tag" for the part
// that the receipt gets wrong, and "" if the receipt is right. The signatures are not checked.
func wrongPart(job *training.Job, r *assayv1.Receipt, update training.Update, hash blob.Hash) string {
	if !bytes.Equal(r.GetUpdateHash(), hash[:]) {
		return "update"
	} else if signed := r.GetTag(); signed != nil {
		tag := job.Tag(update, codec.Challenge(signed.GetChallenge()))
		if tag.Product != signed.GetProduct() || !bytes.Equal(tag.Tail[:], signed.GetTailHash()) {
			return "tag"
		}
	}
	return ""
}

// A receiptChecker makes the checks of a transcript that need no recomputing: that the receipts are signed, and that
// the leader audited every task that it had to.
type receiptChecker struct {
	job       *jobspec.Brief
	cluster   string
	auditRate float64
	key       *auditdraw.Key // the audit key, which is nil until the job has ended
	succeeded bool
	rounds    int // the rounds that were trained

	tasks              map[string]int // the number of tasks seen so far, by worker id
	signatures, audits int            // the numbers of signatures and audits checked so far
}

func newReceiptChecker(job *jobspec.Brief, spec *assayv1.JobSpec, o outline) (*receiptChecker, error) {
	c := &receiptChecker{
		job: job, rounds: o.rounds, cluster: o.start.GetClusterId(), auditRate: spec.GetAuditRate(),
		succeeded: o.outcome.GetState() == assayv1.JobState_JOB_STATE_SUCCEEDED, tasks: map[string]int{},
	}
	if key := o.outcome.GetAuditKey(); o.outcome != nil {
		if len(key) != len(auditdraw.Key{}) || !bytes.Equal(blob.Sum(key).Bytes(), o.start.GetAuditCommitment()) {
			return nil, errors.New("the audit key is not the one that the job committed to")
		}
		c.key = (*auditdraw.Key)(key)
	}
	return c, nil
}

// coverage sums up the audits of the tasks that have been checked so far.
func (c *receiptChecker) coverage() *assayv1.Coverage {
	sum := &assayv1.Coverage{Recomputed: uint64(c.audits)}
	for _, tasks := range c.tasks {
		sum.Tasks += uint64(tasks)
	}
	sum.EscapeChances = auditdraw.EscapeChances(c.auditRate, sum.GetTasks()-sum.GetRecomputed())
	return sum
}

// check checks the task records of one round. model is the hash of the weights that the round started from.
func (c *receiptChecker) check(tasks []training.Task, model blob.Hash, records []*assayv1.TaskRecord) error {
	if len(records) != len(tasks) {
		return fmt.Errorf("the round has %d tasks, and %d are recorded", len(tasks), len(records))
	}
	refereed := map[string]bool{}
	for _, record := range records {
		worker := signer(record.GetReceipt())
		c.tasks[worker]++
		refereed[worker] = refereed[worker] || record.GetRefereed()
	}
	for i, task := range tasks {
		id, worker := task.ID(c.job.Key, model), signer(records[i].GetReceipt())
		err := errors.Join(c.checkSignatures(id, records[i]), c.checkDraw(task, id, records[i]))
		inLastRound := task.Round == c.rounds-1 && task.Split == dataset.Train
		if err == nil && c.succeeded && c.auditRate > 0 && inLastRound && !refereed[worker] {
			err = fmt.Errorf("the last task of worker %s was not recomputed by the leader's referee", worker)
		}
		if err != nil {
			return fmt.Errorf("task %d: %w", i, err)
		}
	}
	return nil
}

// checkSignatures verifies the worker's receipt in a task record, and each receipt that confirms it.
func (c *receiptChecker) checkSignatures(id blob.Hash, record *assayv1.TaskRecord) error {
	own := record.GetReceipt()
	for i, r := range append([]*assayv1.Receipt{own}, record.GetConfirmations()...) {
		if err := checkSignature(c.cluster, id, r); err != nil {
			return err
		}
		if i > 0 && (signer(r) == signer(own) || !bytes.Equal(r.GetUpdateHash(), own.GetUpdateHash())) {
			return fmt.Errorf("the receipt of %s confirms nothing, since it is the worker's own "+
				"or is for another update", signer(r))
		}
		c.signatures++
	}
	return nil
}

// checkDraw checks that a task's audit rate was high enough, and that the task was audited if the audit key drew it.
func (c *receiptChecker) checkDraw(task training.Task, id blob.Hash, record *assayv1.TaskRecord) error {
	// After a rewind, probation cannot be checked: abandoned tasks count toward it, and are not in the transcript.
	onProbation := record.GetAttempt().GetRewinds() == 0 && c.tasks[signer(record.GetReceipt())] <= auditdraw.Probation
	least, rate := c.auditRate, record.GetAuditRate()
	if least > 0 && (onProbation || task.Round == c.job.Rounds) {
		least = 1
	}
	audited := record.GetRefereed() || len(record.GetConfirmations()) > 0
	if audited {
		c.audits++
	}
	switch {
	case !(rate >= least):
		return fmt.Errorf("the task's audit rate is %g, and had to be at least %g", rate, least)
	case c.auditRate > 0 && c.job.Decides(task) && !record.GetRefereed():
		return errors.New("the task is part of a validation that decides the model, and no referee recomputed it")
	case audited != (record.GetAuditCause() != assayv1.AuditCause_AUDIT_CAUSE_UNSPECIFIED):
		return errors.New("the record of the task's audit lacks a cause, or a result")
	case c.key == nil:
		return nil
	}
	switch drawn, spotCheck := c.key.Draw(id, record.GetAttempt(), rate); {
	case drawn != (record.GetAuditCause() == assayv1.AuditCause_AUDIT_CAUSE_DRAW):
		return errors.New("the audit key gives another draw than the one recorded")
	case drawn && spotCheck && !record.GetRefereed():
		return errors.New("the audit key draws the task for a spot check, and the referee did not recompute it")
	}
	return nil
}
