package training_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/testkit/jobtest"
)

// mixed describes a small network with BatchNorm, a frozen layer, and augmentation.
const mixed = "dataset: {name: mnist-small, flip: true}\nmodel: {resnet: {depth: 18, width: 1}, freeze: [layer2]}\n" +
	"batch_size: 4\nvalidate_every: 0\n"

func rounds(t *testing.T, job *jobtest.Job, s *training.State, until int) *training.State {
	solo := job.NewSolo(s, jobtest.CPU(t), job.Fetch)
	defer solo.Close()
	for s.Round < until {
		jobtest.Check(t, solo.Round())
	}
	return s
}

// watched is a Device that runs on the CPU and counts the values that are copied in and out.
type watched struct {
	graph.Program
	cpu     training.Machine
	in, out *int
}

func (watched) String() string { return "a watched CPU" }

func (watched) SelfTest() error { return nil }

func (w watched) Load(plan *graph.Plan) (_ graph.Program, err error) {
	w.Program, err = w.cpu.Load(plan)
	return w, err
}

func (w watched) Set(port graph.Port, data []float32) error {
	*w.in += len(data)
	return w.Program.Set(port, data)
}

func (w watched) Run(result []float32) error {
	*w.out += len(result)
	return w.Program.Run(result)
}

func TestLocalStepsAreThePlainOnes(t *testing.T) {
	for _, optimizer := range []string{
		"{sgd: {lr: 0.01}}", "{sgd: {lr: 0.01, momentum: 0.9, weight_decay: 0.1}}",
		"{sgd: {lr: 0.01, momentum: 0.5, nesterov: true}}",
		"{adam: {weight_decay: 0.1}}", "{adamw: {}}",
	} {
		plain := jobtest.Load(t, mixed+"slots: 1\noptimizer: "+optimizer)
		local := jobtest.Load(t, mixed+"slots: 1\nlocal: {steps: 5, optimizer: "+optimizer+"}")
		executor, start := local.NewExecutor(jobtest.CPU(t), local.Fetch), plain.Initial()
		defer executor.Close()
		for _, round := range []int{1, 0} {
			start.Round = 5 * round
			first := slices.Clone(start.Weights)
			update, err := executor.Run(first, training.Task{Round: round}, nil)
			jobtest.Check(t, err)
			if round > 0 && strings.Contains(optimizer, "adam") { // a plain job's Adam would count its steps from 6
				continue
			}
			var want []float32
			before, after := plain.Model.Split(first), plain.Model.Split(rounds(t, plain, start, start.Round+5).Weights)
			for i, tensor := range plain.Model.Tensors {
				for k := 0; k < len(before[i]) && !tensor.Statistic && !plain.Frozen[i]; k++ {
					want = append(want, before[i][k]-after[i][k])
				}
			}
			if !slices.Equal(local.Gradient(update), want) || codec.Largest(want) == 0 {
				t.Errorf("%s: the change in round %d is not that of five plain rounds", optimizer, round)
			}
			start = plain.Initial()
		}
	}
}

func TestLocalStepsStayOnTheDevice(t *testing.T) {
	traffic := func(steps int) (in, out int) {
		const settings = "dataset: {name: mnist-small}\nmodel: {mlp: {}}\nbatch_size: 1\nlocal: {steps: %d}"
		job := jobtest.Load(t, fmt.Sprintf(settings, steps))
		device := watched{cpu: jobtest.CPU(t), in: &in, out: &out}
		executor := job.NewExecutor(training.Machine{Engine: jobtest.Engine(t), Device: device}, job.Fetch)
		defer executor.Close()
		_, err := executor.Run(job.Initial().Weights, training.Task{}, nil)
		jobtest.Check(t, err)
		return in, out
	}
	in, out := traffic(1)
	if moreIn, moreOut := traffic(11); moreOut != out || moreIn-in > 10*(784+10) {
		t.Errorf("ten more steps take %d values in, and %d out", moreIn-in, moreOut-out)
	}
}

func TestChangesLeadToTheModelAndSurviveACheckpoint(t *testing.T) {
	for _, settings := range []string{
		"encoding: {bfloat16: {}}", "encoding: {one_bit: {}}\nlocal: {steps: 2}",
		"encoding: {int8: {}}\nbucket_size: 2",
	} {
		job := jobtest.Load(t, mixed+"slots: 2\n"+settings)
		e, s, followed := jobtest.Engine(t), job.Initial(), job.Initial().Weights
		executor := job.NewExecutor(jobtest.CPU(t), job.Fetch)
		defer executor.Close()
		for round := range 4 {
			var updates []training.Update
			for _, task := range job.Round(round, s.Exponent) {
				update, err := executor.Run(followed, task, nil)
				jobtest.Check(t, err)
				updates = append(updates, update)
			}
			stepper := job.NewStepper(e)
			stepper.Step(s, updates, make([]float32, len(followed)))
			job.Apply(e, round, followed, stepper.Change, nil)
			restored, err := job.Restore(s.Checkpoint())
			jobtest.Check(t, err)
			if training.Hash(followed) != training.Hash(s.Weights) || len(stepper.Change) != job.ChangeSize() {
				t.Fatalf("%s: the change of round %d leads elsewhere", settings, round)
			}
			s = restored
		}
		if !slices.Equal(s.Checkpoint(), rounds(t, job, job.Initial(), 4).Checkpoint()) {
			t.Errorf("%s: restoring after each round gives another state", settings)
		}
	}
}

// The one-bit encoding loses a third of each change. Without error feedback, a run of equal changes would lose a third
// of its sum.
func TestWhatAChangeLosesIsMadeUpLater(t *testing.T) {
	job := jobtest.Load(t, "dataset: {name: mnist-small}\nmodel: {linear: {}}\nslots: 2\nbucket_size: 2\n"+
		"encoding: {one_bit: {}}\noptimizer: {sgd: {lr: 1}}")
	e, s, first := jobtest.Engine(t), job.Initial(), job.Initial().Weights
	for round := range 40 {
		updates := []training.Update{make(training.Update, len(first)+1), make(training.Update, len(first)+1)}
		for slot, task := range job.Round(round, s.Exponent)[:2] {
			job.Encode(e, task, updates[slot], first)
		}
		if job.Validates(round) {
			updates = append(updates, training.Update{0, 0, 0})
		}
		job.NewStepper(e).Step(s, updates, make([]float32, len(first)))
	}
	off := make([]float32, len(first))
	for i := range off {
		off[i] = s.Weights[i] + 39*first[i]
	}
	if got := math.Sqrt(e.SquaredNorm(off) / e.SquaredNorm(first)); got > 1.5 {
		t.Errorf("after 40 changes it lags by %.2f of one", got)
	}
}

func TestEverySettingLearnsALine(t *testing.T) {
	const sgd = "optimizer: {sgd: {lr: 0.2}}\n"
	for _, settings := range []string{
		sgd + "encoding: {bfloat16: {}}", sgd + "encoding: {int8: {}}",
		sgd + "encoding: {one_bit: {}}", sgd + "bucket_size: 2",
		"optimizer: {sgd: {lr: 1}}\nlocal: {steps: 10, optimizer: {sgd: {lr: 0.2}}}\nrounds: 30",
	} {
		got := line(t, 100, "slots: 10\n"+settings).Train(t)
		if math.Hypot(float64(got.Weights[0]-2), float64(got.Weights[1]-1)) > 1e-3 {
			t.Errorf("%s: learned %v, want 2 and 1", settings, got.Weights)
		}
	}
}

func TestFixedPointFollowsTheGradientsSize(t *testing.T) {
	for _, slope := range []float32{1e-12, 1e12} {
		job := line(t, 100, "slots: 4\nbucket_size: 4\noptimizer: {sgd: {lr: 1}}")
		e, s := jobtest.Engine(t), job.Initial()
		for round := range 60 {
			var updates []training.Update
			for _, task := range job.Round(round, s.Exponent) {
				updates = append(updates, make(training.Update, 3))
				job.Encode(e, task, updates[task.Index], []float32{slope, 0})
			}
			clear(s.Weights)
			job.NewStepper(e).Step(s, updates, make([]float32, 2))
		}
		if math.Abs(float64(s.Weights[0]/slope)+1) > 1e-5 {
			t.Errorf("a gradient of %g comes through as %g", slope, -s.Weights[0])
		}
	}
}

func TestLocalStepsCanBeInterrupted(t *testing.T) {
	job, looks := line(t, 100, "local: {steps: 100000}"), 0
	executor := job.NewExecutor(jobtest.CPU(t), job.Fetch)
	defer executor.Close()
	executor.Interrupt = func() error {
		looks++
		if looks > 3 {
			return context.Canceled
		}
		return nil
	}
	_, err := executor.Run(job.Initial().Weights, training.Task{}, nil)
	if !errors.Is(err, context.Canceled) || looks > 5 {
		t.Errorf("got %v after %d looks", err, looks)
	}
}

func TestLocalStepsThatRunAwayDiverge(t *testing.T) {
	got := line(t, 100, "local: {steps: 20, optimizer: {sgd: {lr: 1e9}}}\nencoding: {one_bit: {}}").Train(t)
	if got.Diverged == nil || !strings.Contains(got.Diverged.Error(), "round 0") {
		t.Errorf("got %v", got.Diverged)
	}
}
