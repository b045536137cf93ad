package training

import (
	"fmt"
	"math"
	"slices"

	"github.com/assay/assay/internal/engine/aggregate"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/kernel"
	"github.com/assay/assay/internal/engine/random"
)

// State holds everything that training carries from one round to the next.
type State struct {
	Round   int // the rounds completed
	Weights []float32
	// Loss is the loss of the last round, and FirstLoss the loss of round 0.
	Loss, FirstLoss float32
	// Validation is the most recent score on the validation split.
	Validation Score
	// Exponent is the fixed-point exponent of the next round's updates, in a job with aggregation buckets.
	Exponent int

	moments []float32 // the optimizer's moment vectors, concatenated, and then the Encoding's accumulated error
	fault   fault
	buckets bool

	// standing is nil unless validations decide the model, and best is empty unless the job keeps its best weights.
	standing *standing
	best     []float32
}

// A fault is the reason why training cannot continue. Its number is stored in checkpoints.
type fault uint32

const (
	sound fault = iota
	nonFiniteUpdate
	explodedLoss
	nonFiniteWeights
)

// explosion is the factor by which the loss may exceed its first value (or lossUnit, if that is larger) before the job
// counts as diverged. Adam's steps are bounded by its rate, so under an absurd rate the loss explodes long before
// anything overflows.
const explosion = 1e6

// A DivergedError reports that a job's loss exploded, or that its values stopped being finite.
type DivergedError struct {
	Round int
	Cause string
}

func (e *DivergedError) Error() string {
	return fmt.Sprintf("diverged in round %d: %s; try a lower learning rate", e.Round, e.Cause)
}

// Err returns a *DivergedError if the last round diverged. The state then holds
// the weights from before that round, and must take no more steps.
func (s *State) Err() error {
	switch s.fault {
	case sound:
		return nil
	case nonFiniteUpdate:
		return &DivergedError{s.Round - 1, "a gradient or loss is not finite"}
	case explodedLoss:
		return &DivergedError{s.Round - 1, fmt.Sprintf("the loss went from %.3g to %.3g", s.FirstLoss, s.Loss)}
	default:
		return &DivergedError{s.Round - 1, "the weights are not finite"}
	}
}

// Initial returns the state before round 0, for a job whose model is not pretrained.
func (j *Job) Initial() *State { return j.stateWith(j.Model.Initial(j.Seed)) }

// Start returns the state before the job's first round. For an extension it fetches the parent's checkpoint, and
// otherwise for a pretrained model the chunks of the tensors that are trained.
func (j *Job) Start(fetch dataset.Fetch) (*State, error) {
	if j.First > 0 {
		return j.restoreParent(fetch)
	}
	weights, err := j.Model.Start(j.Seed, fetch)
	if err != nil {
		return nil, err
	}
	return j.stateWith(weights), nil
}

func (j *Job) stateWith(weights []float32) *State {
	s := &State{
		Weights: kernel.NewValues(j.Model.Size()),
		moments: kernel.NewValues(j.momentsSize()), buckets: j.BucketSize > 1,
	}
	kernel.Copy(s.Weights, weights)
	if j.Chooses() {
		s.standing, s.best = new(standing), make([]float32, j.bestSize())
	}
	if s.buckets {
		s.Exponent = j.fixedPoint(0).Fit(1)
	}
	return s
}

func (j *Job) bestSize() int {
	if j.KeepBest {
		return j.Model.Size()
	}
	return 0
}

func (j *Job) momentsSize() int {
	vectors := j.Optimizer.vectors()
	if j.Encoding != nil {
		vectors++
	}
	return vectors * j.gradientSize
}

// A Stepper advances a job's State by one round at a time. It is not safe for concurrent use.
type Stepper struct {
	// Change is the Change that the last step produced, or nil if it produced none. Later steps never modify its
	// contents.
	Change Change
	// Observe, unless nil, sees what the rule is about to combine: each slot's decoded gradient, or each aggregation
	// bucket's mean, and each slot's tail. Observe is not called if an update or the loss has diverged.
	Observe func(gradients aggregate.Updates, tails []Update)

	job      *Job
	engine   *kernel.Engine
	scratch  []float32
	buffers  [][]float32 // for each input of the rule, its decoded values or a window of them
	words    []float32   // a window of an update that is not in memory
	failure  error       // the first error from reading an update
	reported []float32   // the values that combine is working on
}

// NewStepper returns a Stepper that advances the job on the engine e.
func (j *Job) NewStepper(e *kernel.Engine) *Stepper {
	return &Stepper{
		job: j, engine: e, scratch: make([]float32, j.gradientSize), buffers: make([][]float32, j.Slots/j.BucketSize),
	}
}

// Step advances s by one round, given the updates of the round's tasks, and returns the slots that the rule kept. Step
// may overwrite the updates. If an aggregation bucket arrives already summed, its first update holds the sum as its
// gradient, and its other updates hold only their tails.
//
// The new weights are written to next, which becomes s.Weights. The old weights are left untouched, because other
// goroutines may still read them.
func (p *Stepper) Step(s *State, updates []Update, next []float32) (kept []int) {
	sources := make([]Source, len(updates))
	for i, u := range updates {
		sources[i] = u
	}
	kept, _ = p.StepFrom(s, sources, next) // reading an Update never fails
	return kept
}

// StepFrom is Step for updates that need not be in memory. If it cannot read one, s is spoiled and must be dropped.
func (p *Stepper) StepFrom(s *State, updates []Source, next []float32) (kept []int, err error) {
	j, round := p.job, s.Round
	p.Change, p.failure = nil, nil
	s.Round++
	if slices.ContainsFunc(updates, func(u Source) bool { return u.Len() == 0 }) {
		s.fault = nonFiniteUpdate
		return nil, nil
	}
	if j.Validates(round) {
		pieces, err := ReadAll(updates[j.Slots:])
		if err != nil {
			return nil, err
		}
		s.Validation = j.score(dataset.Validation, pieces)
		if j.Chooses() {
			s.noteValidation(round)
		}
	}
	tails := make([]Update, j.Slots)
	for slot := range tails {
		if tails[slot], err = j.tailOf(updates[slot]); err != nil {
			return nil, err
		}
	}
	if exploded := p.recordLoss(s, round, tails); exploded {
		s.fault = explodedLoss
		return nil, nil
	}
	gradients := p.gradients(s, round, updates[:j.Slots])
	if p.Observe != nil {
		p.Observe(gradients, tails)
	}
	gradient, kept := p.aggregate(s, round, gradients)
	if p.failure != nil {
		return nil, p.failure
	}
	if !p.descend(s, round, gradient, next) || !p.track(tails, next) ||
		j.Encoding != nil && !p.compress(s, round, next) {
		s.fault = nonFiniteWeights
		clear(s.moments) // the moments may hold NaNs, which must never be hashed
		return nil, nil
	}
	s.Weights = next
	return kept, nil
}

// recordLoss sets the state's loss from the slots' updates of a round, and reports whether that loss has exploded.
func (p *Stepper) recordLoss(s *State, round int, updates []Update) (exploded bool) {
	s.Loss = p.combine(updates, p.job.tailSize-1)
	if round == 0 {
		s.FirstLoss = s.Loss
	}
	return s.Loss > explosion*max(s.FirstLoss, p.job.lossUnit())
}

// combine applies the rule's Statistic to the values that the slots report at one index of their tails.
func (p *Stepper) combine(updates []Update, at int) float32 {
	p.reported = p.reported[:0]
	for _, u := range updates {
		p.reported = append(p.reported, p.job.Tail(u)[at])
	}
	return p.job.Rule.Statistic(p.reported)
}

// followBuckets returns the slots of the kept aggregation buckets. It derives the next round's exponent from the rule's
// result, so that a cheat can move the exponent no more easily than the model.
func (p *Stepper) followBuckets(s *State, round int, gradient []float32, buckets []int) (kept []int) {
	j, fixed := p.job, p.job.fixedPoint(s.Exponent)
	for _, bucket := range buckets {
		for i := range j.BucketSize {
			kept = append(kept, bucket*j.BucketSize+i)
		}
	}
	// After round 0, the fixed-point range at most halves in a round, so that a few easy batches do not clip a hard
	// one.
	largest := codec.Largest(gradient)
	s.Exponent = fixed.Fit(largest)
	if round > 0 || largest == 0 {
		s.Exponent = min(s.Exponent, fixed.Exponent+1)
	}
	return kept
}

func (p *Stepper) aggregate(s *State, round int, gradients aggregate.Updates) (gradient []float32, kept []int) {
	j := p.job
	gradient, kept = j.Rule.Combine(p.engine, p.scratch, gradients)
	if j.BucketSize > 1 {
		kept = p.followBuckets(s, round, gradient, kept)
	}
	if j.ClipNorm > 0 {
		if factor := j.clipFactor(p.engine.SquaredNorm(gradient)); factor < 1 {
			p.engine.MulScalar(gradient, gradient, factor)
		}
	}
	if j.Noise > 0 {
		random.Stream{Seed: j.Seed, Round: uint32(round), Purpose: random.GradientNoise}.AddNormal(gradient, j.Noise)
	}
	return gradient, kept
}

// clipFactor returns the factor, at most 1, that scales a gradient down to the norm ClipNorm. The formula is that of
// torch.nn.utils.clip_grad_norm_.
func (j *Job) clipFactor(squaredNorm float64) float32 {
	return float32(min(j.ClipNorm/(math.Sqrt(squaredNorm)+1e-6), 1))
}

// descend writes the next weights: the optimizer updates the trainable ranges, and the other ranges are copied.
func (p *Stepper) descend(s *State, round int, gradient, next []float32) (finite bool) {
	j, copied, at := p.job, 0, 0
	moments := make([][]float32, j.Optimizer.vectors())
	for _, run := range j.trained {
		kernel.Copy(next[copied:run.from], s.Weights[copied:])
		for i := range moments {
			moments[i] = s.moments[i*j.gradientSize+at:]
		}
		factor := j.Schedule.Factor(round, j.Rounds)
		finite = j.Optimizer.step(p.engine, round+1, factor, run.of(next), s.Weights[run.from:], gradient[at:], moments)
		if !finite || !p.engine.Finite(next[copied:run.from]) {
			return false
		}
		copied, at = run.to, at+run.to-run.from
	}
	kernel.Copy(next[copied:], s.Weights[copied:])
	return p.engine.Finite(next[copied:])
}

// A statistic is a running mean or variance of batch normalisation.
type statistic struct {
	span
	rate     float32
	variance bool
}

// track moves the running statistics toward the batch statistics that the slots report.
func (p *Stepper) track(updates []Update, next []float32) (finite bool) {
	at := 0
	for _, s := range p.job.statistics {
		for i := s.from; i < s.to; i, at = i+1, at+1 {
			seen := p.combine(updates, at)
			if s.variance && seen < 0 { // only a cheat reports a negative variance
				seen = 0
			}
			next[i] = float32((1-s.rate)*next[i]) + float32(s.rate*seen)
		}
		if !p.engine.Finite(next[s.from:s.to]) {
			return false
		}
	}
	return true
}
