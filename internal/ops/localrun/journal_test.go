package localrun

import (
	"os"
	"testing"

	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/ops/rundir"
	"github.com/assay/assay/internal/testkit/jobtest"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

func TestMetricsCanBeReadBeforeTheNextCheckpoint(t *testing.T) {
	dir := rundir.Dir(t.TempDir())
	j, err := openJournal(dir, new(assayv1.JobSpec), &startingPoint{state: new(training.State)})
	jobtest.Check(t, err)
	defer j.close()
	jobtest.Check(t, j.record(&training.State{Round: 1, Loss: 2.5}, false))
	if got, err := os.ReadFile(dir.Path(rundir.MetricsFile)); string(got) != rundir.MetricsHeader+"1,2.5,,\n" {
		t.Errorf("the file holds %q: %v", got, err)
	}
}
