package jobspec

import (
	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/pretrained"
	"github.com/assay/assay/internal/engine/training"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// This file holds the defaults of a job on a pretrained model, which docs/fine-tuning.md states. They depend on the
// model's width and on the amount of data. All of it is whole-number or correctly rounded arithmetic, so every machine
// resolves a job alike.

// tuningSettings is like settings, for a job on a pretrained model whose spec has passed settings. It also returns the
// model's base, or nil after an error.
func (r *resolver) tuningSettings(spec *assayv1.JobSpec, data *dataset.Manifest, fetch dataset.Fetch,
) (*assayv1.JobSpec, training.Config, *base) {
	s := proto.CloneOf(spec)
	b := r.openBase(s.GetModel().GetPretrained(), fetch)
	if r.err == nil {
		r.checkTokens(b, data)
	}
	if r.err != nil {
		return nil, training.Config{}, nil
	}
	tuningDefaults(s, b.config, data)
	s, c := r.settings(s)
	return s, c, b
}

// tuningDefaults fills in those settings of s whose defaults differ for a pretrained model.
func tuningDefaults(s *assayv1.JobSpec, config *pretrained.Config, data *dataset.Manifest) {
	rate := tuningRate(config, s.GetModel().GetLora() != nil)
	steps := 1 // the optimizer's steps in a round
	if local := s.GetLocal(); local != nil {
		steps = int(fill(&local.Steps, defaultLocalSteps))
		fill(&local.Warmup, uint32(steps/4))
		fillAdamRate(ensure(&local.Optimizer), rate)
	} else {
		fillAdamRate(ensure(&s.Optimizer), rate)
		fill(&s.ClipNorm, 1) // With local steps it would clip the distance that they moved, and not a gradient.
	}
	tuningBatch(s, data, steps)

	share := dataset.Order{Rows: data.Train.Rows, Slots: int(s.GetSlots())}.LargestShare()
	roundsFor := func(epochs int) int { return min(divideUp(epochs*share, int(s.GetBatchSize())*steps), maxRounds) }
	rounds := int(s.GetRounds())
	switch {
	case s.GetEpochs() > 0:
		rounds = roundsFor(int(s.GetEpochs()))
	case rounds > 0:
	case config.Encoder: // A new head needs many steps, however few the rows are.
		rounds = min(max(roundsFor(3), divideUp(200, steps)), roundsFor(30))
	default: // Many rows teach enough in one epoch, and a few need more than three.
		rounds = min(max(roundsFor(3), divideUp(100, steps)), roundsFor(10), max(roundsFor(1), divideUp(1000, steps)))
	}
	if s.GetLength() == nil {
		s.Length = &assayv1.JobSpec_Rounds{Rounds: uint32(rounds)}
	}
	if schedule := ensure(&s.Schedule); schedule.GetKind() == nil && s.GetLocal() == nil {
		schedule.Kind = &assayv1.ScheduleSpec_Cosine_{Cosine: new(assayv1.ScheduleSpec_Cosine)}
		fill(&schedule.Warmup, uint32(min(rounds/10, 100)))
	}
}

func divideUp(a, b int) int { return (a + b - 1) / b }

// tuningRate returns Adam's default learning rate. The rates in common use, 2e-4 for LoRA on a decoder of width 4,096
// and 5e-5 for all of BERT, are too low for narrower models. A whole model takes a tenth of an adapter's rate.
func tuningRate(config *pretrained.Config, isAdapter bool) float64 {
	const perMillion = 1e6
	millionths := min(max(200*4096/config.Width, 100), 1000)
	if config.Encoder {
		millionths = min(max(500*768*768/config.Width/config.Width, 200), 2000)
	}
	if !isAdapter {
		millionths /= 10
	}
	return float64(millionths) / perMillion
}

// fillAdamRate makes Adam the optimizer unless s names one, and gives either kind of Adam this rate unless it has one.
func fillAdamRate(s *assayv1.OptimizerSpec, rate float64) {
	if s.GetKind() == nil {
		s.Kind = new(assayv1.OptimizerSpec_Adam_)
	}
	switch kind := s.GetKind().(type) {
	case *assayv1.OptimizerSpec_Adam_:
		fill(&ensure(&kind.Adam).Lr, rate)
	case *assayv1.OptimizerSpec_Adamw:
		fill(&ensure(&kind.Adamw).Lr, rate)
	}
}

// tuningBatch fills in the slots and the batch size, so that one step of the optimizer reads 8 to 32 examples. steps is
// the number of the optimizer's steps in a round.
func tuningBatch(s *assayv1.JobSpec, data *dataset.Manifest, steps int) {
	// A smaller task would not be worth sending an update for, and a larger one takes much memory.
	const leastTaskTokens, mostTaskTokens = 512, 2048
	context, rows, examples := data.Shape[0], max(data.Train.Rows, 1), max(int(data.Train.Examples), 1)
	wanted := min(max(examples/64, 8), 32)
	stepRows := max((2*wanted*rows+examples)/(2*examples), 1) // the rows that hold that many examples, rounded
	mostRows := max(mostTaskTokens/context, 1)

	rule := s.GetAggregation()
	if rule.GetKind() != nil && rule.GetMean() == nil || rule.GetMixing() != nil || s.GetBucketSize() > 1 {
		fill(&s.Slots, defaultSlots) // Check has held these settings to the usual number.
	}
	slots := min(stepRows*context/leastTaskTokens, stepRows)
	if s.GetLocal() != nil { // Each slot takes whole steps of its own, and should have rows for a whole round.
		slots = rows / (int(fill(&s.BatchSize, uint32(min(stepRows, mostRows)))) * steps)
	} else if s.BatchSize != nil {
		slots = stepRows / int(s.GetBatchSize())
	}
	slots = int(fill(&s.Slots, uint32(min(max(slots, 1), defaultSlots, rows))))
	fill(&s.BatchSize, uint32(min(max((2*stepRows+slots)/(2*slots), 1), mostRows)))
}
