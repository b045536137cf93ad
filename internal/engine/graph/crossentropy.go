package graph

import "slices"

// A CrossEntropy holds the results of LinearCrossEntropy. Only Sum has a gradient.
type CrossEntropy struct {
	Sum    Value // the sum of the rows' losses, as a scalar
	Losses Value // each row's loss
	Hits   Value // 1 for each row whose label has the largest logit, and 0 for the others
}

// chunkRows returns the number of rows whose logits are stored at once. The weights' gradient adds up the chunks in
// order, so the arithmetic version fixes this number.
func chunkRows(classes int) int {
	const logits, step = 1 << 24, 256
	return max(logits/classes/step, 1) * step
}

// LinearCrossEntropy returns the cross-entropy of the logits hidden · weightsᵀ, without ever storing all the logits.
// hidden has the shape [rows, width], weights [classes, width], and labels [rows]. A row whose label is out of range
// has a loss of zero and no gradient.
//
// The logits are computed for a chunk of rows at a time. The chunk's gradients are computed at once, so that the
// backward pass needs neither to keep the logits nor to compute them again.
func (g *Graph) LinearCrossEntropy(hidden, weights, labels Value) CrossEntropy {
	if len(g.Shape(hidden)) != 2 || len(g.Shape(weights)) != 2 || !slices.Equal(g.Shape(labels), g.Shape(hidden)[:1]) {
		g.fail("LinearCrossEntropy: rows %v, weights %v and labels %v do not fit each other",
			g.Shape(hidden), g.Shape(weights), g.Shape(labels))
		return CrossEntropy{None, None, None}
	}
	var losses, hits, hiddenGrads []Value
	rows, most, weightGrad := g.Shape(hidden)[0], chunkRows(g.Shape(weights)[0]), None
	for first := 0; first < rows; first += most {
		count := min(most, rows-first)
		chunk := g.Slice(hidden, 0, first, count, 1)
		logits := g.Gemm(chunk, weights, None, false, true)
		grad := g.add(SoftmaxLoss, Attributes{}, g.Shape(logits), logits, g.Slice(labels, 0, first, count, 1))
		losses, hits = append(losses, g.extra(grad, 0, Shape{count})), append(hits, g.extra(grad, 1, Shape{count}))
		hiddenGrads = append(hiddenGrads, g.Gemm(grad, weights, None, false, false))
		if share := g.Gemm(grad, chunk, None, true, false); weightGrad == None {
			weightGrad = share
		} else {
			weightGrad = g.Add(weightGrad, share)
		}
	}
	result := CrossEntropy{Losses: g.Concat(0, losses...), Hits: g.Concat(0, hits...)}
	known := Attributes{Gradients: []Value{g.Concat(0, hiddenGrads...), weightGrad}}
	sum := g.Reshape(g.ReduceSum(result.Losses, 0, 1), Shape{})
	result.Sum = g.add(opKnownGradients, known, Shape{}, sum, hidden, g.stored(weights))
	return result
}
