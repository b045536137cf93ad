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

// ErrCorrected marks a result that cannot be checked, since an operator has been corrected after it was computed.
var ErrCorrected = errors.New("the difference shows no fault of any worker")

// corrected explains why a task of this job may give another result today than it did, or returns nil if it cannot.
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
	return fmt.Errorf("it gives another result today, and %s been corrected since the job was submitted, so %w; "+
		"train the job again to get the right model", subject, ErrCorrected)
}
