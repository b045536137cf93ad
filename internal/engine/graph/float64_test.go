package graph

import (
	"math"
	"slices"
)

// Evaluate runs the graph node by node in float64, with no plan and no kernels, and
// returns every value.
func Evaluate(g *Graph, ports ...[]float64) [][]float64 {
	values := make([][]float64, len(g.nodes))
	for v, n := range g.nodes {
		in := make([][]float64, len(n.inputs), len(n.inputs)+3)
		for k, x := range n.inputs {
			in[k] = values[x]
		}
		out := make([]float64, n.shape.Size())
		switch element := g.element(n, in); {
		case n.op == opInput:
			copy(out, ports[n.place.Space][n.place.Offset:])
		case element == nil:
			g.accumulate(n, out, in[:3])
		default:
			for i := range out {
				out[i] = element(i)
			}
		}
		values[v] = out
	}
	return values
}

func sum(terms int, term func(k int) float64) (total float64) {
	for k := range terms {
		total += term(k)
	}
	return total
}

// element returns a function that computes value i of a node's result, or nil for an operator that accumulate handles.
func (g *Graph) element(n node, in [][]float64) func(i int) float64 {
	if element := g.exactly(n, in); element != nil {
		return element
	}
	a, b, bias := in[:3][0], in[:3][1], in[:3][2]
	if f := map[Op]func(float64) float64{
		Relu: func(x float64) float64 { return max(x, 0) }, Sigmoid: func(x float64) float64 {
			return 1 / (1 + math.Exp(-x))
		},
		Exp: math.Exp, Log: math.Log, Tanh: math.Tanh, Erf: math.Erf, Sin: math.Sin, Cos: math.Cos,
	}[n.op]; f != nil {
		return func(i int) float64 { return f(a[i]) }
	}
	cols := n.shape[max(len(n.shape)-1, 0):].Size()
	reduced := func(i int) (terms []float64) {
		count, inner := len(a)/n.shape.Size(), n.shape[n.attr.To:].Size()
		for k := range count {
			terms = append(terms, a[(i/inner*count+k)*inner+i%inner])
		}
		return terms
	}
	return map[Op]func(i int) float64{
		Constant: func(i int) float64 { return n.attr.Values[i] },
		ReluGrad: func(i int) float64 { return choose(b[i] > 0, a[i], 0) },
		ReduceSum: func(i int) float64 {
			terms := reduced(i)
			return sum(len(terms), func(k int) float64 { return terms[k] })
		},
		ReduceMax: func(i int) float64 { return slices.Max(reduced(i)) },
		Gemm: func(i int) float64 {
			rows := n.shape[len(n.shape)-2]
			matrix, row, col, depth := i/cols/rows, i/cols%rows, i%cols, len(a)*cols/n.shape.Size()
			a, b := a[matrix*rows*depth:], b[matrix*depth*cols:]
			product := sum(depth, func(k int) float64 {
				left := choose(n.attr.TransA, a[k*rows+row], a[row*depth+k])
				return left * choose(n.attr.TransB, b[col*depth+k], b[k*cols+col])
			})
			if bias != nil {
				product += bias[col]
			}
			return product
		},
		LogSoftmax: func(i int) float64 {
			return a[i] - math.Log(sum(cols, func(k int) float64 { return math.Exp(a[i-i%cols+k]) }))
		},
		LogSoftmaxGrad: func(i int) float64 {
			return a[i] - math.Exp(b[i])*sum(cols, func(k int) float64 { return a[i-i%cols+k] })
		},
		NegativeLogLikelihoodLoss:     func(i int) float64 { return -a[i*len(a)/len(b)+int(b[i])] },
		NegativeLogLikelihoodLossGrad: func(i int) float64 { return choose(int(b[i/cols]) == i%cols, -a[i/cols], 0) },
	}[n.op]
}

// eachTap visits every product of a convolution from x to y, as places in x, the weights
// and y. A pooling has a group for each channel.
func eachTap(n node, x, y Shape, visit func(x, w, y int)) {
	groups, w := n.attr.Groups, n.attr.Window
	if groups == 0 {
		groups = x[1]
	}
	channels, taps := x[1]/groups, w.Kernel[0]*w.Kernel[1]
	for i := range y.Size() {
		image, filter := i/y[1:].Size(), i/y[2:].Size()%y[1]
		for k := range channels * taps {
			row := i/y[3]%y[2]*w.Stride[0] + k%taps/w.Kernel[1]*w.Dilation[0] - w.Pad[0]
			col := i%y[3]*w.Stride[1] + k%w.Kernel[1]*w.Dilation[1] - w.Pad[1]
			if channel := filter/(y[1]/groups)*channels + k/taps; row >= 0 && row < x[2] && col >= 0 && col < x[3] {
				visit(((image*x[1]+channel)*x[2]+row)*x[3]+col, filter*channels*taps+k, i)
			}
		}
	}
}

// accumulate computes the result of an operator that is defined by the terms that it adds up.
func (g *Graph) accumulate(n node, out []float64, in [][]float64) {
	a, b, first := in[0], in[1], g.Shape(n.inputs[0])
	switch n.op {
	case SliceGrad:
		to := n.attr.view(n.shape, first)
		for i, v := range a {
			out[to.Offset+to.walk.At(i)] = v
		}
	case GatherGrad:
		entries, inner := n.shape[n.attr.From], n.shape[n.attr.From+1:].Size()
		for i, v := range a {
			out[(i/inner/len(b)*entries+Entry(b[i/inner%len(b)], entries))*inner+i%inner] += v
		}
	case Conv:
		eachTap(n, first, n.shape, func(x, w, y int) { out[y] += a[x] * b[w] })
		for i := 0; in[2] != nil && i < len(out); i++ {
			out[i] += in[2][i/n.shape[2:].Size()%n.shape[1]]
		}
	case ConvInputGrad:
		eachTap(n, n.shape, first, func(x, w, y int) { out[x] += a[y] * b[w] })
	case ConvWeightGrad:
		eachTap(n, g.Shape(n.inputs[1]), first, func(x, w, y int) { out[w] += a[y] * b[x] })
	case SumPool:
		eachTap(n, first, n.shape, func(x, _, y int) { out[y] += a[x] })
	case SumPoolGrad:
		eachTap(n, n.shape, first, func(x, _, y int) { out[x] += a[y] })
	case MaxPool:
		copy(out, slices.Repeat([]float64{math.Inf(-1)}, len(out)))
		eachTap(n, first, n.shape, func(x, _, y int) { out[y] = max(out[y], a[x]) })
	case MaxPoolGrad:
		left := slices.Clone(a)
		eachTap(n, n.shape, first, func(x, _, y int) {
			if b[x] == in[2][y] {
				out[x], left[y] = out[x]+left[y], 0
			}
		})
	default:
		panic("no float64 form of " + n.op)
	}
}

// Undifferentiated lists the operators that have a gradient rule but occur in none of the graphs.
func Undifferentiated(graphs []*Graph) (missing []Op) {
	seen := map[Op]bool{}
	for _, g := range graphs {
		for _, n := range g.nodes {
			seen[n.op] = true
		}
	}
	for op := range rules {
		if !seen[op] {
			missing = append(missing, op)
		}
	}
	return missing
}
