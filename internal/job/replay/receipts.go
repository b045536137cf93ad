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

func signer(r *assayv1.Receipt) string { return identity.PublicKey(r.GetPublicKey()).ID() }

func checkSignature(cluster string, task blob.Hash, r *assayv1.Receipt) error {
	hash, err := blob.HashFrom(r.GetUpdateHash())
	if err != nil || !identity.PublicKey(r.GetPublicKey()).Signed(identity.Receipt(cluster, task, hash), r.GetSignature()) {
		return fmt.Errorf("the signature of %s is not for this task and hash", signer(r))
	} else if _, signed := jobproto.TagFrom(r.GetTag(), r.GetPublicKey(), cluster, task, hash); r.GetTag() != nil && !signed {
		return fmt.Errorf("the signature of %s is not for this tag", signer(r))
	}
	return nil
}

// falsehood names what a receipt with sound signatures gets wrong about an update that has this hash, or is empty.
func falsehood(job *training.Job, r *assayv1.Receipt, update training.Update, hash blob.Hash) string {
	if !bytes.Equal(r.GetUpdateHash(), hash[:]) {
		return "update"
	} else if signed := r.GetTag(); signed != nil {
		if tag := job.Tag(update, codec.Challenge(signed.GetChallenge())); tag.Product != signed.GetProduct() || !bytes.Equal(tag.Tail[:], signed.GetTailHash()) {
			return "tag"
		}
	}
	return ""
}

// receipts checks what needs no recomputing: the signatures, and that the leader
// audited what it had to.
type receipts struct {
	job       *jobspec.Brief
	cluster   string
	auditRate float64
	key       *auditdraw.Key // nil while it is secret
	succeeded bool

	tasks              map[string]int // so far, by worker
	signatures, audits int
}

func newReceipts(job *jobspec.Brief, spec *assayv1.JobSpec, o outline) (*receipts, error) {
	c := &receipts{
		job: job, cluster: o.start.GetClusterId(), auditRate: spec.GetAuditRate(),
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

// check takes the records of one round, whose input model has this hash.
func (c *receipts) check(tasks []training.Task, model blob.Hash, records []*assayv1.TaskRecord) error {
	if len(records) != len(tasks) {
		return fmt.Errorf("it has %d tasks, and %d are recorded", len(tasks), len(records))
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
		if err == nil && c.succeeded && c.auditRate > 0 && task.Round == c.job.Rounds-1 && task.Split == dataset.Train && !refereed[worker] {
			err = fmt.Errorf("the last task of %s was not refereed", worker)
		}
		if err != nil {
			return fmt.Errorf("task %d: %w", i, err)
		}
	}
	return nil
}

func (c *receipts) checkSignatures(id blob.Hash, record *assayv1.TaskRecord) error {
	own := record.GetReceipt()
	for i, r := range append([]*assayv1.Receipt{own}, record.GetConfirmations()...) {
		if err := checkSignature(c.cluster, id, r); err != nil {
			return err
		}
		if i > 0 && (signer(r) == signer(own) || !bytes.Equal(r.GetUpdateHash(), own.GetUpdateHash())) {
			return fmt.Errorf("the receipt of %s confirms nothing", signer(r))
		}
		c.signatures++
	}
	return nil
}

func (c *receipts) checkDraw(task training.Task, id blob.Hash, record *assayv1.TaskRecord) error {
	// Abandoned tasks count toward probation too, and the transcript has none of them.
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
		return fmt.Errorf("its audit rate is %g, and had to be at least %g", rate, least)
	case audited != (record.GetAuditCause() != assayv1.AuditCause_AUDIT_CAUSE_UNSPECIFIED):
		return errors.New("its audit lacks a cause, or a result")
	case c.key == nil:
		return nil
	}
	switch drawn, spotCheck := c.key.Draw(id, record.GetAttempt(), rate); {
	case drawn != (record.GetAuditCause() == assayv1.AuditCause_AUDIT_CAUSE_DRAW):
		return errors.New("the audit key gives another draw than the one recorded")
	case drawn && spotCheck && !record.GetRefereed():
		return errors.New("the audit key draws it for a spot check, and it was not refereed")
	}
	return nil
}
