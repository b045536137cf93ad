package replay

import (
	"errors"
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/internal/engine/onnx"
	"github.com/assay/assay/internal/job/jobspec"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// ErrCorrected marks a task whose result cannot be checked, because one of the model's ONNX operators was corrected
// after the task was computed.
var ErrCorrected = errors.New("the difference shows no fault of any worker")

// corrected returns an error that wraps ErrCorrected if the job's model uses an ONNX operator that has been corrected
// since the job was submitted. Otherwise a task must give the same result today, and corrected returns nil.
func corrected(job *jobspec.Brief) error {
	var spec assayv1.JobSpec
	if err := proto.Unmarshal(job.Spec, &spec); err != nil {
		return err
	}
	if file := spec.GetModel().GetOnnx(); file == nil || file.GetRevision() == onnx.Revision {
		return nil
	}
	trial, err := job.Model.Trial(job.BatchSize)
	if err != nil || len(trial.Corrected) == 0 {
		return err
	}
	subject := "the operator " + trial.Corrected[0] + " has"
	if len(trial.Corrected) > 1 {
		subject = "the operators " + strings.Join(trial.Corrected, ", ") + " have"
	}
	return fmt.Errorf("the task gives another result today, and %s been corrected since the job was submitted, "+
		"so %w; train the job again to get the right model", subject, ErrCorrected)
}
