package replay

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/jobproto"
	"github.com/assay/assay/internal/job/jobspec"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// Evidence recomputes a conviction's task, and returns nil if the peer did sign a wrong
// hash or tag for it. It fetches the task's model, and no more of the data than the task reads.
func Evidence(e *assayv1.Evidence, m training.Machine, fetch dataset.Fetch) error {
	job, err := jobspec.Open(e.GetJob().GetJobId(), e.GetJob().GetSpec(), fetch)
	if err != nil {
		return err
	}
	modelHash, err := blob.HashFrom(e.GetTask().GetModelHash())
	if err != nil || e.GetTask().GetJobId() != job.ID {
		return errors.New("the task is not of the job")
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
	if copy(codec.Bytes(weights), model); len(model) != 4*len(weights) {
		return errors.New("the task's model does not fit the job")
	}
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
	if falsehood(job.Job, e.GetWrong(), update, truth) == "" {
		return fmt.Errorf("%s signed the right hash, and no wrong tag, so the conviction is unsound", signer(e.GetWrong()))
	} else if !bytes.Equal(e.GetTrueHash(), truth[:]) {
		return fmt.Errorf("the task gives %s, which neither the peer nor the leader claims", truth)
	}
	for _, witness := range e.GetWitnesses() {
		if what := falsehood(job.Job, witness, update, truth); what != "" {
			return fmt.Errorf("the witness %s signed a wrong %s", signer(witness), what)
		}
	}
	return nil
}
