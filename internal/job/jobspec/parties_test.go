package jobspec_test

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/testkit/idxtest"
	"github.com/assay/assay/internal/testkit/jobtest"
)

func TestPartiesDecideTheSlots(t *testing.T) {
	files := map[string][]byte{}
	for party := range 9 {
		files[fmt.Sprint("site", party, ".csv")] = []byte("x,y\n" + strings.Repeat("1,2.5\n3,4.5\n", 5+party))
	}
	text := fmt.Sprintf("dataset: {source: %q, slots_by: file, test: 0}\nmodel: linear\n", idxtest.Folder(t, files))
	job := jobtest.Load(t, text+"aggregation: {multi_krum: {byzantine: 3}}\nbatch_size: 2\nepochs: 1")
	if job.Spec.GetSlots() != 9 || job.Rounds != 13 {
		t.Errorf("the job has %d slots and %d rounds", job.Spec.GetSlots(), job.Rounds)
	}
	if _, err := jobtest.Try(t, text+"slots: 7"); err == nil || !strings.Contains(err.Error(), "has 9 parties") {
		t.Errorf("a job with other slots gave %v", err)
	}
}

func TestEachSlotAndRoundHasItsOwnNoise(t *testing.T) {
	const text = "dataset: {name: mnist-small}\nmodel: linear\n"
	plain, noisy := jobtest.Load(t, text), jobtest.Load(t, text+"slot_noise: 2")
	gradient := func(job *jobtest.Job, task training.Task) []float32 {
		update, err := job.NewExecutor(jobtest.CPU(t), job.Fetch).Run(job.Initial().Weights, task, nil)
		jobtest.Check(t, err)
		return job.Gradient(update)
	}
	var noises [][]float64
	for _, task := range []training.Task{{}, {Index: 1}, {Round: 1}} {
		with, without := gradient(noisy, task), gradient(plain, task)
		if !slices.Equal(with, gradient(noisy, task)) {
			t.Errorf("the task %+v gives two updates", task)
		}
		noise := make([]float64, len(with))
		for i := range noise {
			noise[i] = float64(with[i] - without[i])
		}
		noises = append(noises, noise)
	}
	for i, a := range noises {
		for k, b := range noises {
			var covariance, want float64
			for n := range a {
				covariance += a[n] * b[n] / float64(len(a))
			}
			if i == k {
				want = 4
			}
			if math.Abs(covariance-want) > 0.25 {
				t.Errorf("the noises %d and %d have the covariance %g, want %g", i, k, covariance, want)
			}
		}
	}
}
