package jobspec

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/assay/assay/internal/engine/aggregate"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/money/xmr"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// Each method in this file resolves one choice in a spec, such as the optimizer. The method fills in the choice's
// defaults, checks its values, and returns the engine's value for it.

const (
	// largest bounds every real-valued setting. The bound is far inside the range of float32, and far past any use.
	largest = 1e30
	// defaultRate is the default learning rate of every optimizer.
	defaultRate = 0.001
)

// outerOptimizer resolves the optimizer that the leader applies once a round. In a job with local steps, that optimizer
// is given the distance that the steps moved the weights instead of a gradient. The usual default learning rate would
// then discard nearly all of their progress, so such a job has other defaults.
func (r *resolver) outerOptimizer(job *assayv1.JobSpec) training.Optimizer {
	s := ensure(&job.Optimizer)
	if job.GetLocal() == nil {
		return r.optimizer("optimizer", s)
	}
	if s.GetKind() == nil {
		s.Kind = new(assayv1.OptimizerSpec_Sgd_)
	}
	const needsRate = "is required beside local, since Adam moves a weight by about lr in a round however far " +
		"the local steps went; give one, or leave out optimizer to average the slots' models"
	switch kind := s.GetKind().(type) {
	case *assayv1.OptimizerSpec_Sgd_:
		fill(&ensure(&kind.Sgd).Lr, 1)
	case *assayv1.OptimizerSpec_Adam_:
		r.require(ensure(&kind.Adam).Lr != nil, "optimizer.adam.lr", needsRate)
	case *assayv1.OptimizerSpec_Adamw:
		r.require(ensure(&kind.Adamw).Lr != nil, "optimizer.adamw.lr", needsRate)
	}
	return r.optimizer("optimizer", s)
}

func (r *resolver) optimizer(path string, s *assayv1.OptimizerSpec) training.Optimizer {
	switch kind := s.GetKind().(type) {
	case *assayv1.OptimizerSpec_Sgd_:
		sgd := ensure(&kind.Sgd)
		o := training.SGD{
			Rate:        r.number(path+".sgd.lr", fill(&sgd.Lr, defaultRate), 0, largest),
			Momentum:    r.fraction(path+".sgd.momentum", fill(&sgd.Momentum, 0)),
			WeightDecay: r.number(path+".sgd.weight_decay", fill(&sgd.WeightDecay, 0), 0, largest),
			Nesterov:    fill(&sgd.Nesterov, false),
		}
		r.require(!o.Nesterov || o.Momentum > 0, path+".sgd.nesterov", "needs a momentum above 0")
		return o
	case *assayv1.OptimizerSpec_Adam_:
		return r.adam(path+".adam", ensure(&kind.Adam), 0)
	case *assayv1.OptimizerSpec_Adamw:
		o := r.adam(path+".adamw", ensure(&kind.Adamw), 0.01)
		o.Decoupled = true
		return o
	}
	s.Kind = &assayv1.OptimizerSpec_Adam_{}
	return r.optimizer(path, s)
}

func (r *resolver) adam(path string, s *assayv1.OptimizerSpec_Adam, weightDecay float64) training.Adam {
	r.require(len(s.GetBetas()) == 0 || len(s.GetBetas()) == 2, path+".betas",
		"must be two numbers, such as [0.9, 0.999]")
	if len(s.GetBetas()) != 2 {
		s.Betas = []float64{0.9, 0.999}
	}
	return training.Adam{
		Rate:        r.number(path+".lr", fill(&s.Lr, defaultRate), 0, largest),
		Beta1:       r.fraction(path+".betas", s.GetBetas()[0]),
		Beta2:       r.fraction(path+".betas", s.GetBetas()[1]),
		Epsilon:     r.number(path+".eps", fill(&s.Eps, 1e-8), 1/largest, largest),
		WeightDecay: r.number(path+".weight_decay", fill(&s.WeightDecay, weightDecay), 0, largest),
	}
}

func (r *resolver) fraction(field string, value float64) float64 {
	r.require(value >= 0 && value < 1, field, "is %g, and must be at least 0 and below 1", value)
	return value
}

func (r *resolver) schedule(s *assayv1.ScheduleSpec) training.Schedule {
	schedule := training.Schedule{Warmup: r.count("schedule.warmup", fill(&s.Warmup, 0), 0, maxRounds)}
	switch kind := s.GetKind().(type) {
	case *assayv1.ScheduleSpec_Linear_:
		schedule.Decay = training.LinearDecay
	case *assayv1.ScheduleSpec_Cosine_:
		floor := r.number("schedule.cosine.floor", fill(&ensure(&kind.Cosine).Floor, 0), 0, 1)
		schedule.Decay = training.CosineDecay(floor)
	case *assayv1.ScheduleSpec_Step_:
		const maxSteps = 1000
		var at []int
		for _, round := range kind.Step.GetAt() {
			at = append(at, int(round))
		}
		r.require(len(at) > 0 && len(at) <= maxSteps, "schedule.step.at",
			"must list 1 to %d rounds, such as [80, 100]", maxSteps)
		factor := r.number("schedule.step.factor", fill(&ensure(&kind.Step).Factor, 0.1), 0, 1)
		schedule.Decay = training.StepDecay(at, factor)
	default:
		s.Kind = &assayv1.ScheduleSpec_Constant_{Constant: new(assayv1.ScheduleSpec_Constant)}
	}
	return schedule
}

// aggregation resolves the aggregation rule, with any mixing and clipping ahead of it. The rule combines n aggregation
// buckets of bucketSize slots each; with a bucketSize of 1, n is the number of slots.
func (r *resolver) aggregation(s *assayv1.AggregationSpec, n, bucketSize int) aggregate.Rule {
	rule := r.rule(s, n, bucketSize)
	if m := s.GetMixing(); m != nil {
		f := r.byzantine("aggregation.mixing", &m.Byzantine, cmp.Or(rule.Tolerates(), (n-1)/3), n, 4, bucketSize)
		rule = r.withinBound("aggregation.mixing", aggregate.Mixed{Rule: rule, Byzantine: f}, f, n, bucketSize)
	}
	if c := s.GetClipping(); c != nil {
		rule = aggregate.Clipped{Rule: rule, Norm: r.number("aggregation.clipping.norm", fill(&c.Norm, 0), 0, largest)}
	}
	return rule
}

// rule resolves the aggregation rule itself, without mixing or clipping.
func (r *resolver) rule(s *assayv1.AggregationSpec, n, bucketSize int) aggregate.Rule {
	var (
		path string
		rule aggregate.Rule
	)
	switch kind := s.GetKind().(type) {
	case *assayv1.AggregationSpec_Mean_:
		path, rule = "aggregation.mean", aggregate.Mean{}
	case *assayv1.AggregationSpec_Krum_:
		path = "aggregation.krum"
		rule = aggregate.Krum{Byzantine: r.byzantine(path, &ensure(&kind.Krum).Byzantine, (n-3)/2, n, 5, bucketSize)}
	case *assayv1.AggregationSpec_MultiKrum:
		path = "aggregation.multi_krum"
		f := r.byzantine(path, &ensure(&kind.MultiKrum).Byzantine, (n-3)/2, n, 5, bucketSize)
		rule = aggregate.Krum{Byzantine: f, Multi: true}
	case *assayv1.AggregationSpec_Bulyan_:
		path = "aggregation.bulyan"
		f := r.byzantine(path, &ensure(&kind.Bulyan).Byzantine, (n-3)/4, n, 7, bucketSize)
		rule = aggregate.Bulyan{Byzantine: f}
	case *assayv1.AggregationSpec_Median_:
		path, rule = "aggregation.median", aggregate.Median(n)
		asked := ensure(&kind.Median).Byzantine // A default is not recorded, since it never changes the median.
		f := r.byzantine(path, &asked, rule.Tolerates(), n, 3, bucketSize)
		r.withinBound(path, aggregate.TrimmedMean{Byzantine: f}, f, n, bucketSize)
	case *assayv1.AggregationSpec_TrimmedMean_:
		path = "aggregation.trimmed_mean"
		f := r.byzantine(path, &ensure(&kind.TrimmedMean).Byzantine, (n-1)/3, n, 4, bucketSize)
		rule = aggregate.TrimmedMean{Byzantine: f}
	default:
		s.Kind = &assayv1.AggregationSpec_Mean_{Mean: new(assayv1.AggregationSpec_Mean)}
		return r.rule(s, n, bucketSize)
	}
	return r.withinBound(path, rule, rule.Tolerates(), n, bucketSize)
}

// byzantine resolves how many of a rule's n inputs may be hostile. usual is the default, and enough is the least n for
// which the default is 1. A default of 0 is refused, because the rule would only seem to be safe; the job must then set
// byzantine to 0 itself.
func (r *resolver) byzantine(path string, field **uint32, usual, n, enough, bucketSize int) int {
	r.require(*field != nil || usual > 0 || r.stored, path,
		"withstands no hostile worker with %d slots; raise slots to %d, leave out aggregation to have the mean under "+
			"the audits' guard, or accept that with {byzantine: 0}", n*bucketSize, enough*bucketSize)
	return int(fill(field, uint32(max(usual, 0))))
}

// withinBound checks that n inputs are enough for an aggregation rule to withstand the given number of hostile ones,
// and returns the rule.
func (r *resolver) withinBound(path string, rule aggregate.Rule, hostile, n, bucketSize int) aggregate.Rule {
	r.require(n >= rule.LeastSlots() || bucketSize == 1, path,
		"needs at least %d buckets to withstand %d hostile slots, and %d slots make %d of %d; "+
			"raise slots, lower bucket_size, or ask for less",
		rule.LeastSlots(), hostile, n*bucketSize, n, bucketSize)
	r.require(n >= rule.LeastSlots(), path,
		"needs at least %d slots to withstand %d hostile ones, and the job has %d; raise slots, or ask for less",
		rule.LeastSlots(), hostile, n)
	return rule
}

func (r *resolver) local(s *assayv1.LocalSpec) training.Local {
	if s == nil {
		return training.Local{}
	}
	steps := r.count("local.steps", fill(&s.Steps, defaultLocalSteps), 1, maxLocalSteps)
	return training.Local{
		Steps:     steps,
		Warmup:    r.count("local.warmup", s.GetWarmup(), 0, steps),
		Optimizer: r.optimizer("local.optimizer", ensure(&s.Optimizer)),
	}
}

// resolveEncoding returns the encoding in which updates and model deltas travel, or nil for plain float32.
func resolveEncoding(s *assayv1.EncodingSpec) codec.Encoding {
	switch s.GetKind().(type) {
	case *assayv1.EncodingSpec_Bfloat16_:
		return codec.BFloat16{}
	case *assayv1.EncodingSpec_Int8_:
		return codec.Int8{}
	case *assayv1.EncodingSpec_OneBit_:
		return codec.OneBit{}
	}
	s.Kind = &assayv1.EncodingSpec_Float32_{Float32: new(assayv1.EncodingSpec_Float32)}
	return nil
}

// Warnings returns a message for each way in which a valid job may not do what its owner expects.
func Warnings(job *training.Job) []string {
	warnings := slices.Clone(job.Model.Warnings)
	if outputs := job.Model.Outputs(); len(outputs) > 1 && job.Loss.Kind != training.InGraph && !job.Model.Captured() {
		warnings = append(warnings,
			fmt.Sprintf("of its %d outputs, only the first, %.100q, is trained on", len(outputs), outputs[0]))
	}
	if job.BucketSize > 1 && job.Encoding != nil {
		warnings = append(warnings,
			"encoding: with a bucket_size it applies only to the way down; updates take 32 bits a value")
	}
	if warning := choiceWarning(job); warning != "" {
		warnings = append(warnings, warning)
	}
	return warnings
}

func (r *resolver) budget(s *assayv1.JobSpec) {
	if s.Budget != nil {
		_, err := xmr.Parse(s.GetBudget())
		r.require(err == nil, "budget", "%v", err)
	}
}
