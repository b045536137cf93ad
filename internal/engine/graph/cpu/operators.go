package cpu

import (
	"math"

	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/kernel"
	"github.com/assay/assay/internal/engine/random"
)

// A call is one step of a plan, together with the program that runs it.
type call struct {
	*graph.Step
	*program
}

var operators = map[graph.Op]func(c call){
	graph.Product: product,
	graph.Fused:   fused,
	graph.Copy: func(c call) {
		to, from := c.Out[0], c.In[0]
		c.e.Copy(kernel.View{Data: c.space(to), Origin: to.Offset, Walk: c.To}, kernel.View{
			Data: c.space(from), Origin: from.Offset, Walk: c.From,
		})
	},
	graph.Clear: func(c call) { clear(c.out(1)) },
	graph.Uniform: func(c call) {
		counter := c.at(c.In[0])
		random.Stream{
			Seed: c.Seed, Round: uint32(counter[0])<<16 | uint32(counter[1]),
			Slot: uint32(counter[2]), Purpose: random.Dropout.Nth(c.Stream),
		}.Uniform(c.out(1), 1)
	},

	graph.ReduceSum: func(c call) {
		if c.Inner > 1 {
			c.eachReduction(c.e.SumRows)
			return
		}
		out, in := c.out(1), c.in(0, c.Length)
		c.e.Spread(c.Outer, 1, kernel.LeastPerThread/c.Length, func(lo, hi int) {
			c.e.SumEachRow(out[lo:hi], in[lo*c.Length:hi*c.Length])
		})
	},
	graph.ReduceMax: func(c call) {
		c.eachReduction(func(out, rows []float32) {
			for rows = rows[copy(out, rows):]; len(rows) > 0; rows = rows[len(out):] {
				for i := range out {
					out[i] = max(out[i], rows[i])
				}
			}
		})
	},
	graph.BlockSquares: func(c call) {
		c.e.BlockSquares(c.at(c.Out[0])[:(c.Outer+graph.SumBlock-1)/graph.SumBlock], c.in(0, 1))
	},
	graph.Widen: func(c call) {
		tensor, _ := c.narrow(c.In[0])
		c.e.Widen(c.out(1), tensor)
	},
	graph.Gather: func(c call) {
		table, isNarrow := c.narrow(c.In[0])
		c.eachPick(c.out(c.Picks*c.Inner), func(entry int, pick []float32) {
			switch {
			case entry < 0:
				c.e.Fill(pick, float32(math.NaN()))
			case isNarrow:
				c.e.Widen(pick, table.From(entry))
			default:
				copy(pick, c.at(c.In[0])[entry:])
			}
		})
	},
	// Each table entry sums its gradients starting from +0, in the order of the indices.
	graph.GatherGrad: func(c call) {
		table := c.out(c.Length * c.Inner)
		clear(table)
		c.eachPick(c.in(0, c.Picks*c.Inner), func(entry int, pick []float32) {
			if entry >= 0 {
				c.e.Add(table[entry:][:c.Inner], table[entry:], pick)
			}
		})
	},

	graph.MaxPool: func(c call) { c.e.MaxPool(c.out(c.image(c.Pooled)), c.in(0, c.image(c.Plane)), c.pooling()) },
	graph.SumPool: func(c call) { c.e.SumPool(c.out(c.image(c.Pooled)), c.in(0, c.image(c.Plane)), c.pooling()) },
	graph.MaxPoolGrad: func(c call) {
		dx, x := c.out(c.image(c.Plane)), c.in(1, c.image(c.Plane))
		dy, y := c.in(0, c.image(c.Pooled)), c.in(2, c.image(c.Pooled))
		c.e.MaxPoolGrad(dx, dy, x, y, c.pooling())
	},
	graph.SumPoolGrad: func(c call) {
		c.e.SumPoolGrad(c.out(c.image(c.Plane)), c.in(0, c.image(c.Pooled)), c.pooling())
	},

	graph.LogSoftmax: func(c call) { c.e.LogSoftmax(c.out(c.Length), c.in(0, c.Length), c.Length) },
	graph.LogSoftmaxGrad: func(c call) {
		c.e.LogSoftmaxGrad(c.out(c.Length), c.in(0, c.Length), c.in(1, c.Length), c.Length)
	},
	graph.NegativeLogLikelihoodLoss: func(c call) {
		out, in := c.out(1), c.in(0, c.Length)
		clear(out)
		c.eachLabel(func(row, entry int) { out[row] = -in[entry] })
	},
	graph.NegativeLogLikelihoodLossGrad: func(c call) {
		out, in := c.out(c.Length), c.in(0, 1)
		clear(out)
		c.eachLabel(func(row, entry int) { out[entry] = -in[row] })
	},
	graph.SoftmaxLoss: func(c call) {
		c.e.SoftmaxLoss(c.out(c.Length), c.at(c.Out[1]), c.at(c.Out[2]), c.in(0, c.Length), c.in(1, 1))
	},

	graph.Attention: func(c call) { c.e.Attend(c.at(c.Out[0]), c.at(c.Out[1]), c.attention()) },
	graph.AttentionGrad: func(c call) {
		c.e.AttendGrad(kernel.AttentionGradients{
			Queries: c.at(c.Out[0]), Keys: c.at(c.Out[1]), Values: c.at(c.Out[2]),
			Result: c.at(c.In[4]), LogSums: c.at(c.In[5]), Overlaps: c.at(c.In[6]),
		}, c.attention())
	},
}

// in returns the step's ith input, and out its output, as a dense slice of Outer*each values.
func (c call) in(i, each int) []float32 { return c.at(c.In[i])[:c.Outer*each] }
func (c call) out(each int) []float32   { return c.at(c.Out[0])[:c.Outer*each] }

func (c call) image(plane [2]int) int { return plane[0] * plane[1] * c.Inner }

func (c call) pooling() kernel.Pooling {
	return kernel.NewPooling(c.Window, c.Plane, c.Pooled, c.Inner)
}

func (c call) attention() kernel.Attention {
	return kernel.Attention{
		Heads: c.Heads, Q: c.at(c.In[0]), K: c.at(c.In[1]), V: c.at(c.In[2]), Ranges: c.at(c.In[3]),
	}
}

func product(c call) {
	matrices := func(at graph.Place, i int) kernel.Matrices {
		if tensor, isNarrow := c.narrow(at); isNarrow {
			return kernel.Matrices{Narrow: tensor, Origin: at.Offset, Matrices: c.Matrices[i]}
		}
		return kernel.Matrices{Data: c.space(at), Origin: at.Offset, Matrices: c.Matrices[i]}
	}
	var bias []float32
	if len(c.In) == 3 {
		bias = c.at(c.In[2])
	}
	c.e.Product(matrices(c.Out[0], 2), matrices(c.In[0], 0), matrices(c.In[1], 1), bias)
}

// eachReduction calls visit for each row of a reduction's result, with the operand's rows that are reduced into it.
func (c call) eachReduction(visit func(out, rows []float32)) {
	size := c.Length * c.Inner
	out, in := c.out(c.Inner), c.in(0, size)
	c.e.Spread(c.Outer, 1, kernel.LeastPerThread/size, func(lo, hi int) {
		for i := lo; i < hi; i++ {
			visit(out[i*c.Inner:][:c.Inner], in[i*size:][:size])
		}
	})
}

// eachPick visits the picks of a Gather in order, each with the offset of its entry in the table. For an index out of
// range, the offset is -1.
func (c call) eachPick(picks []float32, visit func(entry int, pick []float32)) {
	for table := 0; len(picks) > 0; table += c.Length * c.Inner {
		for _, index := range c.at(c.In[1])[:c.Picks] {
			entry := graph.Entry(float64(index), c.Length)
			if entry >= 0 {
				entry = table + entry*c.Inner
			}
			visit(entry, picks[:c.Inner])
			picks = picks[c.Inner:]
		}
	}
}

// eachLabel visits each row whose label is in range, with the index of the entry that the label picks.
func (c call) eachLabel(visit func(row, entry int)) {
	for row, label := range c.in(1, 1) {
		if label >= 0 && float64(label) < float64(c.Length) {
			visit(row, row*c.Length+int(label))
		}
	}
}
