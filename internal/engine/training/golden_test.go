package training_test

import (
	"fmt"
	"reflect"
	"testing"

	"github.com/assay/assay/internal/engine/kernel"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/golden"
	"github.com/assay/assay/internal/testkit/jobtest"
)

func TestGoldenHashes(t *testing.T) {
	for _, g := range golden.Jobs {
		loaded, fetch, err := g.Load(t.Context())
		jobtest.Check(t, err)
		job := jobtest.Job{Job: loaded, Fetch: fetch}
		var first *jobtest.Result
		for _, path := range kernel.Paths() {
			for threads := 1; threads <= 2; threads++ {
				t.Run(fmt.Sprintf("%s/%s/%d", g.Name, path, threads), func(t *testing.T) {
					e, err := kernel.New(path, threads)
					jobtest.Check(t, err)
					got := job.Finish(job.Initial(), training.CPU(e))
					if first == nil {
						first = &got
					}
					if got.Hash != g.Hash || got.Diverged != nil {
						t.Errorf("hash %s (%v), want %s", got.Hash, got.Diverged, g.Hash)
					}
					if !reflect.DeepEqual(got.Metrics, first.Metrics) || got.Loss != first.Loss {
						t.Errorf("metrics %+v and loss %v, but on another path %+v and %v",
							got.Metrics, got.Loss, first.Metrics, first.Loss)
					}
				})
			}
		}
	}
}
