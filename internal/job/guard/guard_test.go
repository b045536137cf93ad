package guard_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/assay/assay/internal/engine/aggregate"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/auditdraw"
	"github.com/assay/assay/internal/job/guard"
	"github.com/assay/assay/internal/testkit/jobtest"
)

const digits = "dataset: {name: mnist-small}\nmodel: {mlp: {hidden: [128]}}\noptimizer: {adam: {lr: 0.003}}\n"

func gradients(job *jobtest.Job, updates []training.Update) (all [][]float32) {
	for _, u := range updates[:job.Slots] {
		all = append(all, job.Gradient(u))
	}
	return all
}

func measure(t *testing.T, job *jobtest.Job, updates []training.Update) guard.Measures {
	return guard.Measure(job.Job, jobtest.Engine(t), aggregate.InMemory(gradients(job, updates)), updates)
}

// trainHonestly trains a job without any cheat, and counts the audits that only the guard asked for.
func trainHonestly(t *testing.T, job *jobtest.Job, auditRate float64) (added int) {
	g, dice := new(guard.Guard), rand.New(rand.NewPCG(job.Seed, 0))
	solo := job.NewSolo(job.Initial(), jobtest.CPU(t), job.Fetch)
	defer solo.Close()
	solo.Inspect = func(_ []training.Task, updates []training.Update) error {
		calibrated := g.Calibrated()
		findings := g.Inspect(measure(t, job, updates))
		g.Note(findings)
		for _, f := range findings {
			drawn := solo.State.Round < auditdraw.Probation || dice.Float64() < auditRate
			if drawn || !calibrated {
				g.Learn(f.Norms)
			}
			if !drawn && (f.Outsized || !calibrated) {
				added++
			}
		}
		return nil
	}
	for solo.State.Round < job.Rounds {
		jobtest.Check(t, solo.Round())
	}
	return added
}

func TestTheGuardAddsFewAuditsOnTheDigits(t *testing.T) {
	for seed := range jobtest.Size(2, 10) {
		for _, auditRate := range []float64{0.1, 0.01} {
			job := jobtest.Load(t, fmt.Sprint(digits, "seed: ", 1+seed))
			added := 100 * float64(trainHonestly(t, job, auditRate)) / float64(job.Rounds*job.Slots)
			t.Logf("seed %d, audit rate %g: %.1f audits for 100 tasks", job.Seed, auditRate, added)
			if added > 3 {
				t.Error("want at most 3")
			}
		}
	}
}

// A scene is one honest round of a job, and a guard that has learnt from the rounds before it.
type scene struct {
	job     *jobtest.Job
	guard   *guard.Guard
	updates []training.Update
}

func newScene(t *testing.T, settings string) scene {
	job := jobtest.Load(t, "dataset: {name: mnist-small}\noptimizer: {sgd: {lr: 0}}\n"+settings)
	s := scene{job: job, guard: new(guard.Guard)}
	solo := job.NewSolo(job.Initial(), jobtest.CPU(t), job.Fetch)
	defer solo.Close()
	solo.Inspect = func(_ []training.Task, updates []training.Update) error {
		s.updates = nil
		for slot, f := range s.guard.Inspect(measure(t, job, updates)) {
			s.guard.Learn(f.Norms)
			s.updates = append(s.updates, slices.Clone(updates[slot]))
		}
		return nil
	}
	for !s.guard.Calibrated() {
		jobtest.Check(t, solo.Round())
	}
	return s
}

// outsized returns the slots that the guard picks.
func (s scene) outsized(t *testing.T) (slots []int) {
	for slot, f := range s.guard.Inspect(measure(t, s.job, s.updates)) {
		if f.Outsized {
			slots = append(slots, slot)
		}
	}
	return slots
}

func (s scene) want(t *testing.T, what string, slots ...int) {
	t.Helper()
	if got := s.outsized(t); !slices.Equal(got, slots) {
		t.Errorf("%s: the guard picks the slots %v, want %v", what, got, slots)
	}
}

func scale(values []float32, factor float32) {
	for i := range values {
		values[i] *= factor
	}
}

func TestALargeUpdateIsPickedWithoutAnHonestMajority(t *testing.T) {
	for _, slots := range []int{1, 7} {
		s := newScene(t, fmt.Sprint("model: {linear: {}}\nbatch_size: 256\nslots: ", slots))
		s.want(t, "an honest round")
		var all []int
		for slot, gradient := range gradients(s.job, s.updates) {
			scale(gradient, 4)
			all = append(all, slot)
		}
		s.want(t, "four times the norm", all...)
	}
}

func TestKrumPicksAnUpdateOfTheUsualNormThatIsFarFromTheOthers(t *testing.T) {
	s := newScene(t, "model: {linear: {}}")
	for _, u := range s.updates[1:] { // the slots now mostly agree
		for i := range u {
			u[i] = 0.9*s.updates[0][i] + 0.1*u[i]
		}
	}
	scale(s.job.Gradient(s.updates[2]), -1)
	scale(s.job.Gradient(s.updates[5]), -1)
	s.want(t, "two flipped signs", 2, 5)
}

func TestKrumPicksNoUpdateAmongNearlyEqualOnes(t *testing.T) {
	s := newScene(t, "model: {linear: {}}")
	for _, u := range s.updates[1:] {
		copy(u, s.updates[0])
	}
	scale(s.updates[3], 1.01)
	s.want(t, "a difference of 1%")
}

func TestTheLossAndEachStatisticHaveTheirOwnScale(t *testing.T) {
	s := newScene(t, "model: {resnet: {width: 4}}\nbatch_size: 16\nslots: 2")
	s.want(t, "an honest round")
	parts := s.job.SplitTail(s.job.Tail(s.updates[1]))
	for _, p := range []int{0, 1, 2, len(parts) - 1} {
		scale(parts[p], 8)
		s.want(t, fmt.Sprint("part ", p, " of the tail"), 1)
		scale(parts[p], 1.0/8)
	}
}

func TestAStaleSampleIsDropped(t *testing.T) {
	for _, factor := range []float32{10, 0.01} {
		s := newScene(t, "model: {linear: {}}")
		for _, u := range s.updates {
			scale(u, factor)
		}
		for range 3 {
			s.guard.Note(s.guard.Inspect(measure(t, s.job, s.updates)))
		}
		if s.guard.Calibrated() {
			t.Errorf("the guard keeps its sample after three rounds of %g times its norm", factor)
		}
	}
}
