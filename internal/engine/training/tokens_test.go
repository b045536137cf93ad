package training_test

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/assay/assay/internal/engine/aggregate"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/kernel"
	"github.com/assay/assay/internal/engine/pretrained"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/golden"
	"github.com/assay/assay/internal/testkit/jobtest"
)

// A tuned is the result of a synthetic tuning.
type tuned struct {
	*training.State
	training.Metrics
	hash string
}

// tune trains a synthetic tuning on a machine. prepare, unless nil, sets the Solo up.
func tune(t *testing.T, s training.SyntheticTuning, m training.Machine, prepare func(*training.Solo)) tuned {
	t.Helper()
	job, fetch, err := s.Job()
	jobtest.Check(t, err)
	state, err := job.Start(fetch)
	jobtest.Check(t, err)
	solo := job.NewSolo(state, m, fetch)
	defer solo.Close()
	if prepare != nil {
		prepare(solo)
	}
	for state.Round < job.Rounds {
		jobtest.Check(t, solo.Round())
	}
	metrics, err := solo.Evaluate()
	jobtest.Check(t, err)
	return tuned{state, metrics, job.ModelHash(training.Hash(state.Weights)).String()}
}

func TestGoldenHashesOfPretrainedModels(t *testing.T) {
	for _, s := range training.SmallTunings {
		var scores []training.Score
		for _, path := range kernel.Paths() {
			for threads, recompute := range map[int]training.Recompute{1: training.Never, 2: training.Always} {
				if path == kernel.Portable && threads > 1 && len(kernel.Paths()) > 1 {
					continue // The portable kernels are slow, and the others have tried both plans.
				}
				t.Run(fmt.Sprintf("%s/%s/%d", s.Name, path, threads), func(t *testing.T) {
					e, err := kernel.New(path, threads)
					jobtest.Check(t, err)
					got := tune(t, s, training.CPU(e), func(solo *training.Solo) { solo.SetRecompute(recompute) })
					scores = append(scores, got.Test)
					if got.hash != golden.Tunings[s.Name] || got.Test != scores[0] {
						t.Errorf("hash %s, want %s; the scores are %v", got.hash, golden.Tunings[s.Name], scores)
					}
				})
			}
		}
	}
}

// A cramped device is a CPU that records the arenas of the plans that it loads, and refuses those over a limit.
type cramped struct {
	training.Machine
	limit  int
	arenas []int
}

func (c *cramped) Load(plan *graph.Plan) (graph.Program, error) {
	if plan.ArenaSize > c.limit {
		return nil, errors.New("out of memory")
	}
	c.arenas = append(c.arenas, plan.ArenaSize)
	return c.Machine.Load(plan)
}

func (*cramped) SelfTest() error { return nil }

func TestADeviceWithoutRoomRecomputes(t *testing.T) {
	s, cpu := training.SmallTunings[0], jobtest.CPU(t)
	roomy := &cramped{Machine: cpu, limit: 1 << 30}
	tune(t, s, training.Machine{Engine: cpu.Engine, Device: roomy}, nil)
	small := &cramped{Machine: cpu, limit: slices.Max(roomy.arenas) - 1}
	if got := tune(t, s, training.Machine{Engine: cpu.Engine, Device: small}, nil); got.hash != golden.Tunings[s.Name] {
		t.Errorf("recomputing gives the hash %s", got.hash)
	}
}

// outlined plans LoRA at a context of 512 on a model of which only the config is known.
func outlined(t *testing.T, config string) *training.Job {
	base, err := pretrained.Outline([]byte(config))
	jobtest.Check(t, err)
	job, _, err := training.SyntheticTuning{
		Tuning: pretrained.Tuning{LoRA: &pretrained.LoRA{Rank: 16, Alpha: 32}}, Context: 512, Rows: 2, HeldOut: 5,
		Config: training.Config{Rounds: 1, Slots: 2, BatchSize: 1, Optimizer: training.SGD{}, Rule: aggregate.Mean{}},
	}.JobOn(base, nil)
	jobtest.Check(t, err)
	return job
}

func TestLargeModelsArePlannedFromTheirConfigs(t *testing.T) {
	for config, mostBytes := range map[string]int{pretrained.Llama1BConfig: 1e9, pretrained.Llama8BConfig: 2e9} {
		job := outlined(t, config)
		parameters := job.Model.Pretrained.Base.Parameters()
		t.Logf("%d parameters: a task takes %d MB", parameters, job.TaskBytes()/1e6)
		if job.TaskBytes() > mostBytes || job.BaseBytes() != 2*parameters {
			t.Errorf("a task takes %d bytes beside a base of %d", job.TaskBytes(), job.BaseBytes())
		}
		// Each token meets each weight in one product forward and one backward. Recomputing would add a third.
		task := float64(job.Operations(job.Round(0, 0)[0]))
		if perWeight := task / 512 / float64(parameters); perWeight < 3.7 || perWeight > 4.3 {
			t.Errorf("a task is paid for %.2f operations for each token and weight, want about 4", perWeight)
		}
		if piece := float64(job.Operations(job.Evaluation()[0])); piece < 0.8*task || piece > 1.2*task {
			t.Errorf("a piece of an evaluation takes %g operations, and a training task %g", piece, task)
		}
	}
}

func TestATaskFetchesOnlyItsShardsAndAsksForTheBaseOnce(t *testing.T) {
	s := training.SmallTunings[0]
	s.Rows = 1200 // several shards
	job, fetch, base, err := s.JobAndBase()
	jobtest.Check(t, err)
	state, err := job.Start(nil)
	jobtest.Check(t, err)
	task, asked := job.Round(0, 0)[1], 0
	allowed := job.Shards(task)
	x := job.NewExecutor(jobtest.CPU(t), func(hash blob.Hash) ([]byte, error) {
		if !allowed[hash] {
			return nil, blob.ErrMissing
		}
		return fetch(hash)
	})
	defer x.Close()
	x.Base = func() (*graph.Base, error) {
		asked++
		if asked == 1 {
			return nil, blob.ErrMissing
		}
		return base, nil
	}
	for try := range 3 {
		_, err := x.Run(state.Weights, task, nil)
		if errors.Is(err, blob.ErrMissing) != (try == 0) || try > 0 && err != nil {
			t.Errorf("try %d ends with the error %v", try, err)
		}
	}
	if asked != 2 || allowed[job.Data.Train.Shards[0]] {
		t.Errorf("the base was asked for %d times, and the task may read %d blobs", asked, len(allowed))
	}
}

func TestDropoutActsOnlyInTraining(t *testing.T) {
	s := training.SmallTunings[4]
	s.Config.Rounds, s.Config.Optimizer = 1, training.SGD{}
	with := tune(t, s, jobtest.CPU(t), nil)
	s.Settings = pretrained.Small[s.Name]
	if without := tune(t, s, jobtest.CPU(t), nil); with.Loss == without.Loss || with.Test != without.Test {
		t.Errorf("dropout changes the loss from %g to %g, and the score from %v to %v",
			without.Loss, with.Loss, without.Test, with.Test)
	}
}

func TestAdaptersLearnWithLocalStepsAndEveryEncoding(t *testing.T) {
	for _, encoding := range []codec.Encoding{nil, codec.BFloat16{}, codec.Int8{}, codec.OneBit{}} {
		s := training.SmallTunings[0]
		s.Rows, s.Context, s.Config.Rounds = 4, 24, 8
		s.Config.Local = training.Local{Steps: 4, Optimizer: s.Config.Optimizer, Warmup: 1}
		s.Config.Optimizer, s.Config.Encoding, s.Config.ClipNorm = training.SGD{Rate: 1}, encoding, 0
		kept := tune(t, s, jobtest.CPU(t), nil)
		recomputed := tune(t, s, jobtest.CPU(t), func(solo *training.Solo) { solo.SetRecompute(training.Always) })
		if kept.Loss > 0.7*kept.FirstLoss || !bytes.Equal(kept.Checkpoint(), recomputed.Checkpoint()) {
			t.Errorf("with %T, the loss goes from %g to %g, or to %g with recomputing",
				encoding, kept.FirstLoss, kept.Loss, recomputed.Loss)
		}
	}
}

// Each step must read the batch of its own round, and divide by that batch's number of trained tokens.
func TestTheLocalStepsOfOneSlotEqualAsManyRounds(t *testing.T) {
	s := training.SmallTunings[0]
	s.Config.Slots, s.Config.Rounds, s.Config.ClipNorm, s.Config.Optimizer = 1, 6, 0, training.SGD{Rate: 0.1}
	rounds := tune(t, s, jobtest.CPU(t), nil)
	s.Config.Local = training.Local{Steps: 3, Optimizer: s.Config.Optimizer}
	s.Config.Rounds, s.Config.Optimizer = 2, training.SGD{Rate: 1}
	for i, weight := range tune(t, s, jobtest.CPU(t), nil).Weights {
		if !(math.Abs(float64(weight-rounds.Weights[i])) < 1e-6) {
			t.Fatalf("weight %d is %g after local steps, and %g after rounds", i, weight, rounds.Weights[i])
		}
	}
}

func TestALocalWarmupScalesTheFirstStep(t *testing.T) {
	s := training.SmallTunings[0]
	s.Config.Local = training.Local{Steps: 1, Optimizer: training.SGD{Rate: 0.5}, Warmup: 3}
	warmed := tune(t, s, jobtest.CPU(t), nil)
	s.Config.Local = training.Local{Steps: 1, Optimizer: training.SGD{Rate: 0.125}}
	if plain := tune(t, s, jobtest.CPU(t), nil); warmed.hash != plain.hash {
		t.Error("the first of three steps of warm-up does not have a quarter of the rate")
	}
}

func TestDataThatDoesNotFitAPretrainedModelIsRefused(t *testing.T) {
	job, _, err := training.SmallTunings[0].Job()
	jobtest.Check(t, err)
	for want, spoil := range map[string]func(c *training.Config){
		"knows only 96":     func(c *training.Config) { c.Data.Vocabulary = 97 },
		"reads at most 256": func(c *training.Config) { c.Data.Layout = dataset.TokenLayout(257, 96, nil) },
		"has 2 classes":     func(c *training.Config) { c.Data.Classes = []string{"no", "yes"} },
		"stored as text":    func(c *training.Config) { c.Data.Storage = dataset.Text },
		"label smoothing":   func(c *training.Config) { c.Loss.Smoothing = 0.1 },
	} {
		c, data := job.Config, *job.Data
		c.Data = &data
		spoil(&c)
		if _, err := training.NewJob(c); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("the error is %v, and should mention %q", err, want)
		}
	}
}
