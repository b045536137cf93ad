package training

import (
	"math"

	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/kernel"
)

// An Optimizer updates weights from gradients, by PyTorch's formulas.
type Optimizer interface {
	// vectors returns the number of moment vectors that the optimizer keeps.
	vectors() int
	// step takes optimizer step t, counted from 1, with the learning rate multiplied by factor.
	step(e *kernel.Engine, t int, factor float64, next, weights, gradient []float32, moments [][]float32) (finite bool)
	// describe adds one optimizer step to a graph. It returns the next weights, and replaces the entries of moments by
	// the next moments. Coefficients that change from step to step come in through factors.
	describe(g *graph.Graph, factors []graph.Value, weights, gradient graph.Value, moments []graph.Value) graph.Value
	// factors returns those coefficients for step t, with the learning rate multiplied by factor.
	factors(t int, factor float64) []float32
}

// SGD is stochastic gradient descent.
type SGD struct {
	Rate, Momentum, WeightDecay float64
	Nesterov                    bool
}

func (o SGD) vectors() int {
	if o.Momentum == 0 {
		return 0
	}
	return 1
}

func (o SGD) step(
	e *kernel.Engine, _ int, factor float64, next, weights, gradient []float32, moments [][]float32,
) (finite bool) {
	c := &kernel.SGD{
		Rate:         float32(o.Rate * factor),
		WeightDecay:  float32(o.WeightDecay),
		Momentum:     float32(o.Momentum),
		FromVelocity: 1,
	}
	if o.Nesterov {
		c.FromGrad, c.FromVelocity = 1, c.Momentum
	}
	if o.Momentum == 0 {
		return e.Descend(next, weights, gradient, c)
	}
	return e.Momentum(next, weights, gradient, moments[0], c)
}

// Adam is the Adam optimizer, or AdamW if Decoupled is set.
type Adam struct {
	Rate, Beta1, Beta2, Epsilon, WeightDecay float64
	Decoupled                                bool
}

func (Adam) vectors() int { return 2 }

func (o Adam) step(
	e *kernel.Engine, t int, factor float64, next, weights, gradient []float32, moments [][]float32,
) (finite bool) {
	return e.Adam(next, weights, gradient, moments[0], moments[1], o.coefficients(t, factor))
}

func (o Adam) coefficients(t int, factor float64) *kernel.Adam {
	rate := float64(o.Rate * factor)
	c := &kernel.Adam{
		Rate:           float32(rate / (1 - kernel.Pow(o.Beta1, t))),
		WeightDecay:    float32(o.WeightDecay),
		Shrink:         1,
		Beta1:          float32(o.Beta1),
		Rest1:          float32(1 - o.Beta1),
		Beta2:          float32(o.Beta2),
		Rest2:          float32(1 - o.Beta2),
		RootCorrection: float32(1 / math.Sqrt(1-kernel.Pow(o.Beta2, t))),
		Epsilon:        float32(o.Epsilon),
	}
	if o.Decoupled {
		c.WeightDecay, c.Shrink = 0, float32(1-float64(rate*o.WeightDecay))
	}
	return c
}
