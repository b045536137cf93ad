package training_test

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/golden"
	"github.com/assay/assay/internal/testkit/idxtest"
	"github.com/assay/assay/internal/testkit/jobtest"
)

// A metered device is a CPU that counts the values that cross between the host and its programs. Like a GPU, it copies
// what it is given.
type metered struct {
	cpu    training.Machine
	copied *int
}

type meteredProgram struct {
	graph.Program
	copied *int
}

func (metered) String() string { return "a metered CPU" }

func (metered) SelfTest() error { return nil }

func (m metered) Load(plan *graph.Plan) (graph.Program, error) {
	p, err := m.cpu.Load(plan)
	return meteredProgram{p, m.copied}, err
}

func (p meteredProgram) Set(port graph.Port, data []float32) error {
	*p.copied += len(data)
	return p.Program.Set(port, append([]float32{}, data...))
}

func (p meteredProgram) Run(result []float32) error {
	*p.copied += len(result)
	return p.Program.Run(result)
}

func (p meteredProgram) Read(at graph.Place, part []float32) error {
	*p.copied += len(part)
	return p.Program.Read(at, part)
}

func (p meteredProgram) Take(port graph.Port, from graph.Program, at graph.Place) error {
	return p.Program.Take(port, from.(meteredProgram).Program, at)
}

func onDevice(t *testing.T, job *jobtest.Job) (solo *training.Solo, copied *int) {
	copied = new(int)
	m := training.Machine{Engine: jobtest.CPU(t).Engine, Device: metered{jobtest.CPU(t), copied}}
	solo = job.NewSolo(job.Initial(), m, job.Fetch)
	t.Cleanup(solo.Close)
	solo.StayOnDevice()
	return solo, copied
}

func TestStayingOnTheDeviceChangesNoBit(t *testing.T) {
	for name, settings := range map[string]string{
		"one slot": "model: {linear: {}}\nslots: 1\noptimizer: {sgd: {lr: 0.1}}",
		"momentum": "model: {mlp: {hidden: [9, 5]}, freeze: [fc2]}\nslots: 3\nschedule: {linear: {}}\n" +
			"optimizer: {sgd: {lr: 0.05, momentum: 0.9, nesterov: true, weight_decay: 0.001}}",
		"clipping": "model: {mlp: {hidden: [9]}}\nslots: 1\nclip_norm: 0.5\nschedule: {cosine: {}, warmup: 2}\n" +
			"optimizer: {adamw: {lr: 0.01, weight_decay: 0.1}}",
		"statistics": "model: {resnet: {depth: 18, width: 1}, freeze: [bn1]}\nslots: 2\nbatch_size: 4\nclip_norm: 1",
		"validation": "model: {linear: {}}\nslots: 2\nvalidate_every: 3\nkeep: best",
		"divergence": "model: {mlp: {hidden: [9]}}\nslots: 2\noptimizer: {sgd: {lr: 1.0e+30, momentum: 0.9}}",
	} {
		t.Run(name, func(t *testing.T) {
			data := "{name: mnist-small, flip: true}"
			if name == "validation" {
				data = fmt.Sprintf("{source: %q, validation: 0.2}", idxtest.Line(t, 100, 10))
			}
			job := jobtest.Load(t, "dataset: "+data+"\nrounds: 7\n"+settings)
			want := job.Train(t)
			solo, _ := onDevice(t, job)
			var err error
			for err == nil && solo.State.Round < job.Rounds {
				err = solo.Round()
				if solo.State.Round == 4 {
					jobtest.Check(t, solo.Sync())
				}
			}
			jobtest.Check(t, solo.Sync())
			if (err != nil) != (name == "divergence") || !bytes.Equal(solo.State.Checkpoint(), want.Checkpoint()) {
				t.Errorf("the state after round %d differs from the host's; the error is %v", solo.State.Round, err)
			}
		})
	}
}

func TestAPretrainedModelStaysOnTheDeviceWithTheSameBits(t *testing.T) {
	for _, s := range training.SmallTunings {
		var copied [2]int
		for i, prepare := range []func(*training.Solo){nil, (*training.Solo).StayOnDevice} {
			m := training.Machine{Engine: jobtest.Engine(t), Device: metered{jobtest.CPU(t), &copied[i]}}
			if got := tune(t, s, m, prepare); got.hash != golden.Tunings[s.Name] {
				t.Errorf("%s: the hash on the device is %s", s.Name, got.hash)
			}
		}
		if copied[1] >= copied[0] {
			t.Errorf("%s: staying on the device copies %d values, and leaving it %d", s.Name, copied[1], copied[0])
		}
	}
}

func TestARoundOnTheDeviceCopiesOnlyBatchesAndLosses(t *testing.T) {
	job := jobtest.Load(t,
		"dataset: {name: mnist-small}\nmodel: {mlp: {hidden: [64]}}\nrounds: 5\nslots: 2\nbatch_size: 3")
	solo, copied := onDevice(t, job)
	jobtest.Check(t, solo.Round())
	*copied = 0
	jobtest.Check(t, solo.Round())
	const others = 50 // the counters, the factors, the losses, and the sums that show the weights to be finite
	if batches := 2 * 3 * (job.Data.Inputs() + 1); *copied < batches || *copied > batches+others {
		t.Errorf("a round copied %d values, and its batches have %d", *copied, batches)
	}
}
