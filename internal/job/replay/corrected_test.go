package replay

import (
	"errors"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/onnx"
	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/wire/jobinfo"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// testdata/corrected is what a real cluster wrote under revision 1 of the operators. Its job raises negative numbers
// to the powers 2 and 3, which gave NaN.
func TestACorrectedOperatorAccusesNobody(t *testing.T) {
	_, err := run(t, copyOf(t, "corrected"), 0, math.MaxInt)
	if !errors.Is(err, ErrCorrected) || !strings.Contains(err.Error(), "the operator Pow has been corrected") ||
		strings.Contains(err.Error(), "signed") {
		t.Errorf("got %v", err)
	}
}

func TestACorrectionExcusesNoLaterJob(t *testing.T) {
	dir := copyOf(t, "corrected")
	end, err := ReadEnd(dir)
	jobtest.Check(t, err)
	end.Spec.GetModel().GetOnnx().Revision = new(uint32(onnx.Revision))
	spec, err := proto.Marshal(end.Spec)
	jobtest.Check(t, err)
	job, err := jobspec.Open(end.JobID, spec, func(hash blob.Hash) ([]byte, error) {
		if slices.Contains(jobinfo.ModelFiles(end.Spec), hash) {
			return Blobs(filepath.Join(dir, SourceDir))(hash)
		}
		return Blobs(filepath.Join(dir, DataDir))(hash)
	})
	jobtest.Check(t, err)
	if err := corrected(job); err != nil {
		t.Error(err)
	}
}

func TestAJobThatPausedBeforeItsEvaluationReplays(t *testing.T) {
	dir, all := copyOf(t, "job"), readEntries(t)
	// The evaluation, and the outcome after the last checkpoint, are yet to come.
	all = slices.DeleteFunc(all, func(e *assayv1.TranscriptEntry) bool {
		return e.GetRound().GetRound() == 110 || e.GetOutcome() != nil
	})
	all.write(t, dir)
	report, err := run(t, dir, 0, math.MaxInt)
	jobtest.Check(t, err)
	if report.Outcome != nil || report.Last != 109 {
		t.Errorf("%+v", report)
	}
}
