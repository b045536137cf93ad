package onnx

import (
	"github.com/assay/assay/internal/engine/graph"
)

// classesLast returns the scores of a loss, whose classes are on axis 1, with the classes on the last axis.
func (n *node) classesLast() graph.Value {
	if n.workAlong(1) == nil {
		return graph.None
	}
	return n.moveAxis(n.x, 1, len(n.shape)-1)
}

func negativeLogLikelihoodLoss(n *node) graph.Value { return n.likelihoodLoss(n.classesLast()) }

func softmaxCrossEntropyLoss(n *node) graph.Value {
	logProb := n.LogSoftmax(n.classesLast())
	n.more = []value{{Value: n.moveAxis(logProb, len(n.shape)-1, 1), kind: n.out.kind}}
	return n.likelihoodLoss(logProb)
}

// likelihoodLoss returns the weighted and reduced loss of the node's labels, given logarithms of probabilities with
// the classes last. A label that is neither a class nor the ignored one gives a loss of NaN.
func (n *node) likelihoodLoss(logProb graph.Value) graph.Value {
	if n.failed() {
		return graph.None
	}
	labels, classes, zero := n.in(1), n.shape[1], n.Constant(0)
	if classes > maxEntries {
		return n.fail("the node has %d classes, and the limit is 2^24", classes)
	}
	ignored := n.Expand(zero, n.Shape(labels))
	if n.attribute("ignore_index") != nil {
		ignored = n.Map(graph.Equal, labels, n.Constant(float64(n.attribute("ignore_index").GetI())))
	}
	class, weights := n.where(ignored, zero, labels), n.not(ignored)
	n.lookups = append(n.lookups, Lookup{Table: n.source.GetInput()[0], Entries: classes, Indices: class})
	if n.in(2) != graph.None {
		weights = n.where(ignored, zero, n.Gather(n.shaped(2, classes), 0, class))
	}
	// The graph's operator gives no loss and no gradient for the label -1, even beside an infinite score.
	losses := n.NegativeLogLikelihoodLoss(logProb, n.where(ignored, n.Constant(-1), labels))
	losses = n.Mul(losses, n.nanUnless(n.within(class, 0, classes), weights))
	sum := func(x graph.Value) graph.Value { return n.Reshape(n.Sum(x, graph.Axes(0, len(n.shape)-1)), nil) }
	reduction := n.stringAttr("reduction", "mean")
	if reduction == "none" {
		return losses
	}
	n.along = graph.Axes(0, len(n.shape))
	switch reduction {
	case "sum":
		return sum(losses)
	case "mean":
		return n.Div(sum(losses), sum(weights))
	}
	return n.fail("the node has the unknown reduction %.40q", reduction)
}
