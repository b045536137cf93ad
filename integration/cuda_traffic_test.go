//go:build unix

package integration

import (
	"fmt"
	"slices"
	"testing"

	"github.com/assay/assay/internal/testkit/fakecuda"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/testkit/modeltest"
)

func totalOf(sizes []int) (sum int) {
	for _, size := range sizes {
		sum += size
	}
	return sum
}

func copiesOf(size int, sizes []int) int {
	return len(slices.DeleteFunc(slices.Clone(sizes), func(other int) bool { return other != size }))
}

// The job has the default rule and the default optimizer. Two runs that differ only in their rounds show what a round
// copies.
func TestTrainingOnCUDACopiesOnlyBatchesAndLosses(t *testing.T) {
	const text = "dataset: {name: mnist-small}\nmodel: {mlp: {hidden: [40]}}\nslots: 4\nbatch_size: 3"
	const slots, batch = 4, 3
	const few, many = 2, 7
	var traffic []fakecuda.Traffic
	for _, rounds := range []int{few, many} {
		m := newGPUMachine(t)
		m.run("train", jobtest.File(t, fmt.Sprint(text, "\nrounds: ", rounds)), "--out", t.TempDir(), "--cuda")
		traffic = append(traffic, m.Traffic())
	}
	up := (totalOf(traffic[1].Up) - totalOf(traffic[0].Up)) / (many - few)
	down := (totalOf(traffic[1].Down) - totalOf(traffic[0].Down)) / (many - few)
	// The other bytes are RNG counters, the optimizer's factors, and the sums that show the weights to be finite.
	const others = 128
	batches, losses := 4*slots*batch*(jobtest.Load(t, text).Data.Inputs()+1), 4*slots
	if up < batches || up > batches+others || down < losses || down > losses+others {
		t.Errorf("a round copies %d bytes up and %d down, with %d in its batches and %d in its losses",
			up, down, batches, losses)
	}
}

func TestACUDAWorkerCopiesTheWeightsOnceARoundAndTheBaseOnce(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	m, d := newGPUMachine(t), startDev(t, t.TempDir(), "--coordinators", "1", "--workers", "0", "--verifiers", "0")
	m.start(d.on("worker", "--cuda", "--cuda.dev-id", "0")...).await("connected to")
	const rounds, slots, schedule = 2, 3, "\nrounds: 2\nslots: 3\n"
	// run has the worker compute a job, and returns the copies that it made for the job.
	run := func(text string, j *jobtest.Job) (up, down []int) {
		before := m.Traffic()
		d.finish(d.job("submit", jobtest.File(t, text)).ID, j.Train(t).Hash)
		after := m.Traffic()
		up, down = after.Up[len(before.Up):], after.Down[len(before.Down):]
		evaluations := min(len(j.Evaluation()), 1) // all the tasks of an evaluation share one more copy
		if got := copiesOf(4*j.Model.Size(), up); got != rounds+evaluations {
			t.Errorf("%s\nthe weights were copied %d times", text, got)
		}
		return up, down
	}

	text := "dataset: {name: mnist-small}\nmodel: {mlp: {hidden: [20]}}\nbatch_size: 5\nencoding: int8" + schedule +
		"local: {steps: 2, optimizer: {adamw: {}}}"
	j := jobtest.Load(t, text)
	up, down := run(text, j)
	if slices.Max(up) != 4*j.Model.Size() || slices.Max(down) != 4*j.GradientWords() ||
		copiesOf(4*j.GradientWords(), down) != rounds*slots {
		t.Errorf("with local steps and an encoding, the largest copies have %d bytes up and %d down",
			slices.Max(up), slices.Max(down))
	}

	text = fmt.Sprintf("model: {pretrained: {source: %q}, lora: {rank: 3}}\ndataset: {source: %q}\nbatch_size: 1%s",
		modeltest.Folder(t, "llama"), modeltest.Chats(t, 30), schedule)
	j = modeltest.Load(t, text)
	base, err := j.Model.BaseManifest().Load(j.Fetch)
	jobtest.Check(t, err)
	var tensors []int
	for _, tensor := range base.Tensors {
		tensors = append(tensors, len(tensor))
	}
	up, _ = run(text, j)
	if largest := slices.Max(tensors); copiesOf(largest, up) != copiesOf(largest, tensors) {
		t.Errorf("the base has %d tensors of %d bytes, and there were %d such copies",
			copiesOf(largest, tensors), largest, copiesOf(largest, up))
	}
}
