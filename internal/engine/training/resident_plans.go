package training

import (
	"maps"
	"slices"

	"github.com/assay/assay/internal/engine/graph"
)

// These are the ports of the plan that planAverage returns.
const (
	averageTotalPort   graph.Port = iota // the sum of the earlier slots' gradients
	averageTermPort                      // one slot's gradient
	averageFactorsPort                   // whether the slot is the first, and the number to divide the new sum by
)

// planAverage plans one step of the mean of the slots' gradients. Its outputs are the new sum after the division, and
// that sum's BlockSquares.
func (j *Job) planAverage() (*graph.Plan, error) {
	var g graph.Graph
	flat := graph.Shape{j.gradientSize}
	total, term := g.Input(averageTotalPort, flat), g.Input(averageTermPort, flat)
	isFirst, divisor := g.Input(averageFactorsPort, graph.Shape{}), g.Input(averageFactorsPort, graph.Shape{})
	total = g.Div(g.Map(graph.Where, isFirst, term, g.Add(total, term)), divisor)
	return g.Plan(total, g.BlockSquares(total))
}

// These are the ports of the plan that planStep returns.
const (
	stepWeightsPort graph.Port = iota
	stepMomentsPort
	stepGradientPort
	stepFactorsPort // the optimizer's factors, the clipping factor, and then the next running statistics
)

// planStep plans the optimizer's step. Its outputs are the next weights, the next moments, and some sums of squares
// that are all finite only if the next weights are.
func (j *Job) planStep() (*graph.Plan, error) {
	var g graph.Graph
	weights := g.Input(stepWeightsPort, graph.Shape{j.Model.Size()})
	part := func(s span) graph.Value { return g.Slice(weights, 0, s.from, s.to-s.from, 1) }
	factors := declareFactors(&g, stepFactorsPort, j.Optimizer)
	clip := g.Input(stepFactorsPort, graph.Shape{})

	changed := map[span]graph.Value{}
	for _, s := range j.statistics {
		changed[s.span] = g.Input(stepFactorsPort, graph.Shape{s.to - s.from})
	}
	moments := make([][]graph.Value, j.Optimizer.vectors()) // by vector, and then by span
	for k := range moments {
		for _, s := range j.trained {
			moments[k] = append(moments[k], g.Input(stepMomentsPort, graph.Shape{s.to - s.from}))
		}
	}
	var squares []graph.Value
	for i, s := range j.trained {
		gradient, own := g.Input(stepGradientPort, graph.Shape{s.to - s.from}), make([]graph.Value, len(moments))
		if j.ClipNorm > 0 {
			gradient = g.Mul(gradient, clip)
		}
		for k := range own {
			own[k] = moments[k][i]
		}
		changed[s] = j.Optimizer.describe(&g, factors, part(s), gradient, own)
		for k := range own {
			moments[k][i] = own[k]
		}
		squares = append(squares, g.BlockSquares(changed[s]))
	}

	var next []graph.Value
	done := 0
	for _, s := range slices.SortedFunc(maps.Keys(changed), func(a, b span) int { return a.from - b.from }) {
		if done < s.from {
			next = append(next, part(span{done, s.from}))
		}
		next, done = append(next, changed[s]), s.to
	}
	if done < j.Model.Size() {
		next = append(next, part(span{done, j.Model.Size()}))
	}
	return g.Plan(slices.Concat(next, slices.Concat(moments...), squares)...)
}
