// Package jobinfo answers simple questions about the API's messages for a job. It plans no job, so the state machine
// and the client can use it without importing a kernel or a reader.
package jobinfo

import (
	"cmp"

	"github.com/assay/assay/internal/engine/blob"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// Ended reports whether a job has succeeded, failed or been cancelled, so that its model will never change again.
func Ended(job *assayv1.Job) bool {
	switch job.GetState() {
	case assayv1.JobState_JOB_STATE_SUCCEEDED, assayv1.JobState_JOB_STATE_FAILED, assayv1.JobState_JOB_STATE_CANCELLED:
		return true
	default:
		return false
	}
}

// ShowOutcome copies a job's outcome into the job's status. A job that has not succeeded keeps the scores of its latest
// validation.
func ShowOutcome(job *assayv1.Job, o *assayv1.Outcome) {
	job.State, job.Reason = o.GetState(), o.GetReason()
	job.KeptRound = o.GetKeptRound()
	if o.GetState() == assayv1.JobState_JOB_STATE_SUCCEEDED {
		job.ValidationLoss, job.ValidationAccuracy = o.GetValidationLoss(), o.GetValidationAccuracy()
		job.TestLoss, job.TestAccuracy, job.Confusion = o.GetTestLoss(), o.GetTestAccuracy(), o.GetConfusion()
	}
}

// ModelFiles returns the hashes of the uploaded files that a spec's model needs: its ONNX file, and the weights or the
// adapter that it starts from. The blobs of a pretrained model are not among them.
func ModelFiles(spec *assayv1.JobSpec) (hashes []blob.Hash) {
	model := spec.GetModel()
	for _, text := range []string{model.GetOnnx().GetHash(), model.GetInit().GetHash(), model.GetLora().GetHash()} {
		if hash, err := blob.ParseHash(text); err == nil {
			hashes = append(hashes, hash)
		}
	}
	return hashes
}

// FirstRound returns how many rounds a job has behind it when it starts, which is 0 unless the job is an extension.
func FirstRound(job *assayv1.Job) uint32 { return job.GetSpec().GetExtends().GetRound() }

// ParentCheckpoint returns the hash of the checkpoint from which an extension starts, or false for any other job.
func ParentCheckpoint(spec *assayv1.JobSpec) (blob.Hash, bool) {
	hash, err := blob.ParseHash(spec.GetExtends().GetCheckpoint())
	return hash, err == nil
}

// PretrainedIndex returns the hash of the index of a spec's pretrained model, or of its ONNX model's base. It reports
// false if the spec has neither, or does not name it by its hash yet.
func PretrainedIndex(spec *assayv1.JobSpec) (blob.Hash, bool) {
	model := spec.GetModel()
	hash, err := blob.ParseHash(cmp.Or(model.GetPretrained().GetHash(), model.GetOnnx().GetBase().GetHash()))
	return hash, err == nil
}

// RoundSeconds returns the mean time that a job's rounds have taken, or 0 if none has been timed.
func RoundSeconds(job *assayv1.Job) float64 {
	if job.GetSamplesPerSecond() <= 0 {
		return 0
	}
	s := job.GetSpec()
	rows := float64(s.GetSlots()) * float64(s.GetBatchSize()) * float64(max(s.GetLocal().GetSteps(), 1))
	return rows / job.GetSamplesPerSecond()
}
