package pricing

import (
	"fmt"
	"testing"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/internal/testkit/idxtest"
	"github.com/assay/assay/internal/testkit/jobtest"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

func TestOnlyNewJobsAtAPricePayAPiconeroForATinyTask(t *testing.T) {
	job := jobtest.Load(t, fmt.Sprintf("dataset: {source: %q}\nmodel: {linear: {}}\nbatch_size: 8\nrounds: 5",
		idxtest.Noise(t, 200, 10, 12))).Job
	for name, c := range map[string]struct {
		price, want uint64
		effort      *replicapb.Effort
	}{
		"a new job":                   {1, 1, EffortOfNewJob(job)},
		"a new job that is free":      {0, 0, EffortOfNewJob(job)},
		"a job of an earlier release": {1, 0, EffortOf(job)},
		"a job of the first release":  {1, 0, nil},
	} {
		stored := &replicapb.Job{Status: &assayv1.Job{Price: c.price}, Effort: c.effort}
		if pay, _ := TariffOf(stored).TaskCost(job, job.Round(0, 0)[0]); pay != c.want {
			t.Errorf("%s pays %d for a task, want %d", name, pay, c.want)
		}
	}
}
