package training_test

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/testkit/idxtest"
	"github.com/assay/assay/internal/testkit/jobtest"
)

// line returns a job that fits y = 2x + 1. The model's weights are the slope and the intercept.
func line(t *testing.T, rows int, settings string) *jobtest.Job {
	t.Helper()
	const head = "dataset: {source: %q, standardize_labels: false}\nmodel: {linear: {}}\n"
	return jobtest.Load(t, fmt.Sprintf(head, idxtest.Line(t, rows, 10))+settings)
}

func TestLearnsALine(t *testing.T) {
	for _, c := range []struct{ rows, slots int }{{100, 1}, {4097, 4}, {10, 1}, {10, 7}} {
		const settings = "slots: %d\nbatch_size: 32\noptimizer: {sgd: {lr: 0.2}}\naggregation: {mean: {}}"
		got := line(t, c.rows, fmt.Sprintf(settings, c.slots)).Train(t)
		if math.Abs(float64(got.Weights[0]-2)) > 1e-3 ||
			math.Abs(float64(got.Weights[1]-1)) > 1e-3 || got.Test.Loss > 1e-6 {
			t.Errorf("%+v: learned %v with a test loss of %g, want 2 and 1", c, got.Weights, got.Test.Loss)
		}
	}
}

func TestMetricsCountNoPadding(t *testing.T) {
	for _, batch := range []int{1, 3, 10, 32} {
		got := line(t, 20, fmt.Sprintf("slots: 1\nrounds: 1\nbatch_size: %d", batch)).Train(t)
		var want float64
		for i := range 10 {
			x := float64(2*i-9) / 10
			miss := float64(got.Weights[0])*x + float64(got.Weights[1]) - (2*x + 1)
			want += miss * miss / 10
		}
		if math.Abs(got.Test.Loss-want) > 1e-5*want {
			t.Errorf("batch %d: test loss %g, want %g", batch, got.Test.Loss, want)
		}
	}
}

func TestResumingEqualsNotStopping(t *testing.T) {
	job := jobtest.Load(t, "dataset: {name: mnist-small}\nmodel: {mlp: {hidden: [16]}}\n"+
		"rounds: 20\nschedule: {cosine: {}}")
	solo := job.NewSolo(job.Initial(), jobtest.CPU(t), job.Fetch)
	defer solo.Close()
	for range 10 {
		jobtest.Check(t, solo.Round())
	}
	checkpoint := solo.State.Checkpoint()
	restored, err := job.Restore(checkpoint)
	jobtest.Check(t, err)
	got, want := job.Finish(restored, jobtest.CPU(t)), job.Train(t)
	if !slices.Equal(got.Checkpoint(), want.Checkpoint()) {
		t.Errorf("10 + 10 rounds gave %s, and 20 gave %s", got.Hash, want.Hash)
	}

	newer := slices.Clone(checkpoint)
	newer[8]++
	for want, bad := range map[string][]byte{
		"not a checkpoint": []byte("<html>"),
		"cut off":          checkpoint[:len(checkpoint)-1],
		"has format 2":     newer,
		"another model":    line(t, 10, "").Initial().Checkpoint(),
	} {
		if _, err := job.Restore(bad); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error that says %q", err, want)
		}
	}
}

func TestAnAbsurdRateDiverges(t *testing.T) {
	for _, optimizer := range []string{"sgd", "adam", "adamw"} {
		const head = "dataset: {name: mnist-small}\nmodel: {mlp: {hidden: [16]}}\n"
		got := jobtest.Load(t, head+"optimizer: {"+optimizer+": {lr: 1e9}}").Train(t)
		diverged, ok := errors.AsType[*training.DivergedError](got.Diverged)
		if !ok || diverged.Round != 1 || !strings.Contains(diverged.Error(), "round 1") {
			t.Errorf("%s: got %v, want divergence in round 1", optimizer, got.Diverged)
		}
		if !jobtest.Engine(t).Finite(got.Weights) {
			t.Errorf("%s: the weights that are kept are not finite", optimizer)
		}
	}
}

func TestANonFiniteResultIsTheEmptyUpdate(t *testing.T) {
	job := line(t, 10, "slots: 1")
	executor := job.NewExecutor(jobtest.CPU(t), job.Fetch)
	defer executor.Close()
	for _, slope := range []float32{3e38, float32(math.NaN()), float32(math.Inf(-1))} {
		if update, err := executor.Run([]float32{slope, 0}, training.Task{}, nil); err != nil || len(update) != 0 {
			t.Errorf("slope %g: got %v, %v", slope, update, err)
		}
	}
	if _, err := executor.Run([]float32{0, 0}, training.Task{Index: 1}, nil); err == nil {
		t.Error("a slot that the job lacks was computed")
	}
}

// step applies one round in which every value of each slot's update is the one given.
func step(t *testing.T, job *jobtest.Job, s *training.State, bySlot ...float32) {
	t.Helper()
	var updates []training.Update
	for _, v := range bySlot {
		updates = append(updates, slices.Repeat([]float32{v}, len(s.Weights)+1))
	}
	job.NewStepper(jobtest.Engine(t)).Step(s, updates, make([]float32, len(s.Weights)))
	jobtest.Check(t, s.Err())
}

func TestTheRuleAskedForIsTheRuleThatRuns(t *testing.T) {
	for rule, want := range map[string]float32{
		"{}":                             1006.0 / 7,
		"{krum: {byzantine: 1}}":         1,
		"{multi_krum: {byzantine: 1}}":   1,
		"{bulyan: {}}":                   1,
		"{median: {}}":                   1,
		"{trimmed_mean: {}}":             1,
		"{trimmed_mean: {}, mixing: {}}": 1,
		"{krum: {}, mixing: {}, clipping: {norm: 5}}": 1,
		"{mean: {}}": 1006.0 / 7,
	} {
		job := line(t, 10, "optimizer: {sgd: {lr: 1}}\naggregation: "+rule)
		s := job.Initial()
		clear(s.Weights)
		step(t, job, s, 1, 1, 1, 1000, 1, 1, 1)
		if s.Weights[0] != -want || s.Loss != want {
			t.Errorf("%s: a step of %g and a loss of %g, want %g", rule, -s.Weights[0], s.Loss, want)
		}
	}
}

func TestClippingAndMixingRunAheadOfTheRule(t *testing.T) {
	// An update here is two equal values, so its norm is √2 times one of them.
	for rule, want := range map[string]float64{
		"{mean: {}, clipping: {}}":                           1,
		"{mean: {}, clipping: {norm: 11.313708}}":            (6 + 8) / 7.0,
		"{mean: {}, mixing: {}}":                             (6 + 1004/5.0) / 7,
		"{mean: {}, mixing: {}, clipping: {norm: 8.485281}}": (6 + (4+6)/5.0) / 7,
	} {
		job := line(t, 10, "optimizer: {sgd: {lr: 1}}\naggregation: "+rule)
		s := job.Initial()
		clear(s.Weights)
		step(t, job, s, 1, 1, 1, 1000, 1, 1, 1)
		if math.Abs(float64(s.Weights[0])+want) > 1e-5*want {
			t.Errorf("%s: a step of %g, want %g", rule, -s.Weights[0], want)
		}
	}
}

func TestGradientNoiseIsFreshEachRound(t *testing.T) {
	job := jobtest.Load(t, "dataset: {name: mnist-small}\nmodel: {linear: {}}\nslots: 1\n"+
		"optimizer: {sgd: {lr: 1}}\ngradient_noise: 0.5")
	s := job.Initial()
	clear(s.Weights)
	for round := 1.0; round <= 4; round++ {
		step(t, job, s, 0)
		got, want := jobtest.Engine(t).SquaredNorm(s.Weights)/float64(len(s.Weights)), 0.25*round
		if math.Abs(got-want) > 0.06*want {
			t.Errorf("a variance of %g after %g rounds, want %g", got, round, want)
		}
	}
}

// The values are torch.optim's, from a weight of 1 through the gradients below.
func TestOptimizersMatchPyTorch(t *testing.T) {
	for settings, want := range map[string]float64{
		"optimizer: {sgd: {}}":                                                          0.99787500,
		"optimizer: {sgd: {lr: 0.1, weight_decay: 0.5}}":                                0.55400925,
		"optimizer: {sgd: {lr: 0.1, momentum: 0.9}}":                                    0.26142300,
		"optimizer: {sgd: {lr: 0.1, momentum: 0.9, nesterov: true, weight_decay: 0.1}}": -0.03130567,
		"": 0.99694018,
		"optimizer: {adam: {lr: 0.1, betas: [0.5, 0.9], eps: 0.01, weight_decay: 0.2}}": 0.67076590,
		"optimizer: {adamw: {lr: 0.1}}":                                 0.68897673,
		"optimizer: {adamw: {lr: 0.1}}\nschedule: {linear: {}}":         0.78832799,
		"optimizer: {sgd: {lr: 0.1}}\nschedule: {cosine: {floor: 0.2}}": 0.82714102,
		"optimizer: {sgd: {lr: 0.1}}\nschedule: {step: {at: [2, 4]}}":   0.95400000,
	} {
		job := line(t, 10, "slots: 1\nrounds: 6\n"+settings)
		s := job.Initial()
		s.Weights[0] = 1
		for _, gradient := range []float32{0.5, -0.25, 2, 0.125, -1, 0.75} {
			step(t, job, s, gradient)
		}
		if got := float64(s.Weights[0]); math.Abs(got-want) > 1e-6 {
			t.Errorf("%q: %.8f, want %.8f", settings, got, want)
		}
	}
}

func TestBatchNormTracksTheDataUnderAdam(t *testing.T) {
	job := jobtest.Load(t, "dataset: {name: mnist-small}\nmodel: {resnet: {width: 2}, freeze: [conv1]}\n"+
		"rounds: 60\nslots: 5\nbatch_size: 8\noptimizer: {adamw: {lr: 0.05, weight_decay: 1}}")
	solo := job.NewSolo(job.Initial(), jobtest.CPU(t), job.Fetch)
	defer solo.Close()
	var seen float64 // the mean variance of the first channel, whose filter never changes
	solo.Inspect = func(_ []training.Task, updates []training.Update) error {
		for _, u := range updates[:job.Slots] {
			seen += float64(u[len(job.Gradient(u))+2]) / float64(job.Slots*job.Rounds)
		}
		return nil
	}
	for range job.Rounds {
		jobtest.Check(t, solo.Round())
	}
	for i, values := range job.Model.Split(solo.State.Weights) {
		if name := job.Model.Tensors[i].Name; strings.HasSuffix(name, "running_var") && slices.Min(values) <= 0 {
			t.Errorf("%s is %v", name, values)
		} else if name == "bn1.running_var" && math.Abs(float64(values[0])/seen-1) > 0.15 {
			t.Errorf("the running variance is %g, and the data's %g", values[0], seen)
		}
	}
}

func TestWarmupClimbsToTheFullRate(t *testing.T) {
	schedule := training.Schedule{Warmup: 4, Decay: training.LinearDecay}
	for round, want := range []float64{0.25, 0.5, 0.75, 1, 1, 0.75, 0.5, 0.25} {
		if got := schedule.Factor(round, 8); got != want {
			t.Errorf("round %d: %g, want %g", round, got, want)
		}
	}
}

func TestOnlyTheSeedAmongLabelsReachesTheNumbers(t *testing.T) {
	want := line(t, 50, "rounds: 5").Train(t).Hash
	const labels = "name: other\naudit_rate: 1\nheal_window: 3\nmin_workers: 4\nbudget: 9"
	if got := line(t, 50, "rounds: 5\n"+labels).Train(t).Hash; got != want {
		t.Error("a name, a budget or an audit setting changed the model")
	}
	if got := line(t, 50, "rounds: 5\nseed: 0").Train(t).Hash; got == want {
		t.Error("seed 0 gave the model of the default seed")
	}
}

func TestATaskIDCoversAllThatDecidesTheResult(t *testing.T) {
	a, b := blob.Sum([]byte("a")), blob.Sum([]byte("b"))
	seen := map[blob.Hash]bool{}
	for i, id := range []blob.Hash{
		training.Task{}.ID(a, a), training.Task{}.ID(a, b), training.Task{}.ID(b, a),
		training.Task{Round: 1}.ID(a, a), training.Task{Index: 1}.ID(a, a),
		training.Task{Split: dataset.Validation}.ID(a, a),
	} {
		if seen[id] {
			t.Errorf("id %d repeats an earlier one", i)
		}
		seen[id] = true
	}
}
