package graph

import "math"

// evaluate runs the graph node by node in float64, with no plan and no kernels,
// and returns every value.
func (g *Graph) evaluate(ports ...[]float64) [][]float64 {
	values := make([][]float64, len(g.nodes))
	for v, n := range g.nodes {
		values[v] = make([]float64, n.shape.Size())
		for i := range values[v] {
			if n.op == opInput {
				values[v][i] = ports[n.place.Space][n.place.Offset+i]
			} else {
				values[v][i] = g.element(n, values, i)
			}
		}
	}
	return values
}

// Evaluate is evaluate, for the tests outside the package.
var Evaluate = (*Graph).evaluate

// element defines each operator by one value of its result.
func (g *Graph) element(n node, values [][]float64, i int) float64 {
	var in [3][]float64
	for k, x := range n.inputs {
		in[k] = values[x]
	}
	a, b := in[0], in[1]
	sum := func(terms int, term func(k int) float64) (total float64) {
		for k := range terms {
			total += term(k)
		}
		return total
	}
	where := func(condition bool, x float64) float64 {
		if condition {
			return x
		}
		return 0
	}
	cols := n.shape[max(len(n.shape)-1, 0):].Size()
	row, col := i/cols, i%cols
	switch n.op {
	case Constant:
		return float64(n.attr.Value)
	case opReshape:
		return a[i]
	case Add:
		return a[i] + b[i]
	case Sub:
		return a[i] - b[i]
	case Mul:
		return a[i] * b[i]
	case Div:
		return a[i] / b[i]
	case Relu:
		return max(a[i], 0)
	case ReluGrad:
		return where(b[i] > 0, a[i])
	case Gemm:
		rows := n.shape[0]
		depth := len(a) / rows
		product := sum(depth, func(k int) float64 {
			x, y := a[row*depth+k], b[k*cols+col]
			if n.attr.TransA {
				x = a[k*rows+row]
			}
			if n.attr.TransB {
				y = b[col*depth+k]
			}
			return x * y
		})
		if in[2] != nil {
			product += in[2][col]
		}
		return product
	case Expand:
		inner := n.shape[n.attr.To:].Size()
		return a[i/n.shape[n.attr.From:].Size()*inner+i%inner]
	case ReduceSum:
		terms, inner := len(a)/n.shape.Size(), n.shape[n.attr.To:].Size()
		return sum(terms, func(k int) float64 { return a[(i/inner*terms+k)*inner+i%inner] })
	case LogSoftmax:
		return a[i] - math.Log(sum(cols, func(k int) float64 { return math.Exp(a[row*cols+k]) }))
	case LogSoftmaxGrad:
		return a[i] - math.Exp(b[i])*sum(cols, func(k int) float64 { return a[row*cols+k] })
	case NegativeLogLikelihoodLoss:
		return -a[i*len(a)/len(b)+int(b[i])]
	case NegativeLogLikelihoodLossGrad:
		return where(int(b[row]) == col, -a[row])
	}
	panic("no float64 form of " + n.op)
}

// Undifferentiated lists the operators that have a rule but are in none of the graphs.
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
