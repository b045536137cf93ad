package training

import (
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/kernel"
)

// The methods in this file express the optimizers' kernels in graph operators, and give the same bits as the kernels.

func (o SGD) factors(_ int, factor float64) []float32 { return []float32{float32(o.Rate * factor)} }

func (o SGD) describe(
	g *graph.Graph, factors []graph.Value, w, gradient graph.Value, moments []graph.Value,
) graph.Value {
	step := decayed(g, gradient, w, o.WeightDecay)
	if o.Momentum != 0 {
		moments[0] = flushed(g, g.Add(g.Scale(moments[0], o.Momentum), step))
		if o.Nesterov {
			step = g.Add(step, g.Scale(moments[0], o.Momentum))
		} else {
			step = moments[0]
		}
	}
	return g.Sub(w, g.Mul(step, factors[0]))
}

func (o Adam) factors(t int, factor float64) []float32 {
	c := o.coefficients(t, factor)
	return []float32{c.Rate, c.RootCorrection, c.Shrink}
}

func (o Adam) describe(
	g *graph.Graph, factors []graph.Value, w, gradient graph.Value, moments []graph.Value,
) graph.Value {
	c, rate, rootCorrection := o.coefficients(1, 1), factors[0], factors[1]
	gradient = decayed(g, gradient, w, float64(c.WeightDecay))
	moments[0] = flushed(g, g.Add(g.Scale(moments[0], float64(c.Beta1)), g.Scale(gradient, float64(c.Rest1))))
	moments[1] = flushed(g, g.Add(
		g.Scale(moments[1], float64(c.Beta2)), g.Scale(g.Mul(gradient, gradient), float64(c.Rest2))))
	root := g.Mul(g.Map(graph.Sqrt, moments[1]), rootCorrection)
	step := g.Div(moments[0], g.Add(root, g.Constant(float64(c.Epsilon))))
	if o.Decoupled && o.WeightDecay != 0 {
		w = g.Mul(w, factors[2])
	}
	return g.Sub(w, g.Mul(step, rate))
}

func decayed(g *graph.Graph, gradient, w graph.Value, decay float64) graph.Value {
	if decay == 0 {
		return gradient
	}
	return g.Add(gradient, g.Scale(w, decay))
}

func flushed(g *graph.Graph, x graph.Value) graph.Value {
	below := g.Map(graph.Less, x, g.Constant(kernel.LeastMoment))
	above := g.Map(graph.Less, g.Constant(-kernel.LeastMoment), x)
	tiny := g.Mul(below, above)
	return g.Map(graph.Where, tiny, g.Constant(0), x)
}

// declareFactors declares the coefficients that an optimizer takes at each step, as inputs on a port.
func declareFactors(g *graph.Graph, port graph.Port, o Optimizer) (factors []graph.Value) {
	for range o.factors(1, 1) {
		factors = append(factors, g.Input(port, graph.Shape{}))
	}
	return factors
}
