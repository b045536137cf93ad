package replay

import (
	"bytes"
	"fmt"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/jobproto"
	"github.com/assay/assay/internal/job/jobspec"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// Evidence checks a conviction by recomputing its task. It returns nil if the convicted peer did sign a wrong update
// hash or tag for that task. Evidence fetches the task's weights, and only the shards that the task reads.
func Evidence(e *assayv1.Evidence, m training.Machine, fetch dataset.Fetch) error {
	job, err := jobspec.Open(e.GetJob().GetJobId(), e.GetJob().GetSpec(), fetch)
	if err != nil {
		return err
	}
	modelHash, err := blob.HashFrom(e.GetTask().GetModelHash())
	if err != nil || e.GetTask().GetJobId() != job.ID {
		return fmt.Errorf("the task is not of the job %s, or has no valid model hash", job.ID)
	}
	task := jobproto.TaskFrom(e.GetTask())
	id := task.ID(job.Key, modelHash)
	for _, r := range append([]*assayv1.Receipt{e.GetWrong()}, e.GetWitnesses()...) {
		if err := checkSignature(e.GetJob().GetClusterId(), id, r); err != nil {
			return err
		}
	}

	model, err := fetch(modelHash)
	if err != nil {
		return err
	}
	weights := make([]float32, job.Model.Size())
	if len(model) != 4*len(weights) {
		return fmt.Errorf("the task's weights have %d bytes, and the job's model needs %d", len(model), 4*len(weights))
	}
	copy(codec.Bytes(weights), model)
	executor := job.NewExecutor(m, fetch)
	defer executor.Close()
	update, err := executor.Run(weights, task, nil)
	if err != nil {
		return err
	}
	truth := training.Hash(update)
	if !bytes.Equal(e.GetTrueHash(), truth[:]) {
		if err := corrected(job); err != nil {
			return err
		}
	}
	if wrongPart(job.Job, e.GetWrong(), update, truth) == "" {
		return fmt.Errorf("%s signed the right hash, and no wrong tag, so the conviction is unsound",
			signer(e.GetWrong()))
	} else if !bytes.Equal(e.GetTrueHash(), truth[:]) {
		return fmt.Errorf("the task gives %s, which neither the peer nor the leader claims", truth)
	}
	for _, witness := range e.GetWitnesses() {
		if what := wrongPart(job.Job, witness, update, truth); what != "" {
			return fmt.Errorf("the witness %s signed a wrong %s", signer(witness), what)
		}
	}
	return nil
}
