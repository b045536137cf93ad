package forge

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/testkit/idxtest"
	"github.com/assay/assay/internal/testkit/jobtest"
)

func TestEachKindDoesWhatItsNameSays(t *testing.T) {
	// The labels are not standardized, since centring them would keep negated labels from negating the gradient.
	const spec = "dataset: {source: %q, standardize_labels: false}\nmodel: {linear: {}}\nslots: 2\nbatch_size: 5"
	job := jobtest.Load(t, fmt.Sprintf(spec, idxtest.Line(t, 10, 1)))
	weights, executor := []float32{0, 0}, job.NewExecutor(jobtest.CPU(t), job.Fetch)
	defer executor.Close()
	var round []training.Update
	for _, task := range job.Round(0, 0) {
		update, err := executor.Run(weights, task, nil)
		jobtest.Check(t, err)
		round = append(round, update)
	}
	// The test compares the second value of each update, which is the intercept's gradient.
	own, other := float64(round[0][1]), float64(round[1][1])
	mean := (own + other) / 2
	for kind, want := range map[string]float64{
		"sign_flip": -3 * own, "zero": 0, "copy": other, "ipm": -3 * mean, "alie": mean - 3*math.Abs(own-mean),
		"label_flip": -3 * own, // at weights of zero, the gradient is linear in the labels
		"bit_flip":   own,
	} {
		for _, known := range [][]training.Update{nil, round} {
			f, got := New(job.Job, jobtest.Engine(t), job.Fetch, kind, 3), slices.Clone(round[0])
			jobtest.Check(t, f.Spoil(got, weights, training.Task{}, known))
			f.Close()
			if math.Abs(float64(got[1])-want) > 1e-5 || slices.Equal(got, round[0]) || got[2] != round[0][2] {
				t.Errorf("%s made %v of %v, want %g", kind, got, round[0], want)
			}
		}
	}

	stale := New(job.Job, jobtest.Engine(t), job.Fetch, "stale", 2)
	defer stale.Close()
	for i, want := range []float32{0, 0, 0, 1, 2} {
		update := training.Update{float32(i), 0, 0}
		jobtest.Check(t, stale.Spoil(update, weights, training.Task{}, nil))
		if update[0] != want {
			t.Errorf("task %d sent the update of %g, want %g", i, update[0], want)
		}
	}
}
