package training

import (
	"fmt"
	"slices"

	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/kernel"
	"github.com/assay/assay/internal/engine/onnx"
)

// These are the kinds of loss, as a job file names them. All but InGraph match PyTorch's definitions.
const (
	CrossEntropy       = "cross_entropy"
	BinaryCrossEntropy = "binary_cross_entropy"
	MSE                = "mse"
	L1                 = "l1"
	InGraph            = "graph" // the model computes the loss of a whole batch itself; see model.Card.LossOutput
)

// A Loss is the function that training minimises.
type Loss struct {
	Kind         string
	Smoothing    float64
	ClassWeights []float64 // nil if all classes weigh the same
}

// Outputs returns the number of outputs that a model needs for each label under this loss.
func (l Loss) Outputs(data *dataset.Layout) int {
	if l.Kind == CrossEntropy {
		return data.ClassCount()
	}
	return 1
}

// Scores returns the values that a loss of this kind is computed from. They are the model's outputs, or the logits
// before a final Softmax or Sigmoid that the loss already includes.
func Scores(kind string, r onnx.Result) graph.Value {
	if kind == CrossEntropy && r.Activation == "Softmax" || kind == BinaryCrossEntropy && r.Activation == "Sigmoid" {
		return r.Logits
	}
	return r.Y
}

// fit reshapes a model's scores to [rows, labels, outputs], or explains why they do not fit the data.
func (l Loss) fit(g *graph.Graph, scores graph.Value, batch int, data *dataset.Layout) (graph.Value, error) {
	shape, want := g.Shape(scores), graph.Shape{batch, data.Targets, l.Outputs(data)}
	outputs := shape.Size() / (batch * data.Targets)
	last := slices.DeleteFunc(slices.Clone(shape), func(length int) bool { return length == 1 })
	fits := shape.Size() == want.Size()
	if l.Kind == CrossEntropy { // a model may know more classes than the data has
		fits = outputs >= max(want[2], 2) && shape.Size() == batch*data.Targets*outputs && last[len(last)-1] == outputs
	}
	if fits && (len(shape) > 0 && shape[0]%batch == 0 || batch == 1) {
		return g.Reshape(scores, graph.Shape{batch, data.Targets, outputs}), nil
	}
	hint := ""
	if outputs == 1 && data.ClassCount() == 2 {
		hint = "; for one output and two classes, set loss to {binary_cross_entropy: {}}"
	}
	return graph.None, fmt.Errorf("for a batch of %d it gives the shape %v, and %s on these labels takes %v%s",
		batch, shape, l.Kind, slices.DeleteFunc(want, func(length int) bool { return length == 1 }), hint)
}

// byRow returns each row's loss and weight. The loss of several rows is the sum of their losses divided by the sum of
// their weights.
func (l Loss) byRow(g *graph.Graph, scores, labels graph.Value) (losses, weights graph.Value) {
	weights = g.Expand(g.Constant(1), g.Shape(labels))
	if l.Kind != CrossEntropy {
		scores = g.Reshape(scores, g.Shape(labels))
	}
	switch l.Kind {
	case CrossEntropy:
		logProb, classes := g.LogSoftmax(scores), g.Shape(scores)[2]
		if l.ClassWeights != nil {
			ones := slices.Repeat([]float64{1}, classes-len(l.ClassWeights))
			byClass := g.Constants(graph.Shape{classes}, append(slices.Clone(l.ClassWeights), ones...))
			logProb, weights = g.Mul(logProb, byClass), g.Gather(byClass, 0, labels)
		}
		losses = g.NegativeLogLikelihoodLoss(logProb, labels)
		if l.Smoothing > 0 {
			sharp := g.Scale(losses, 1-l.Smoothing)
			losses = g.Sub(sharp, g.Scale(g.Reshape(g.Mean(logProb, []int{2}), g.Shape(labels)), l.Smoothing))
		}
	case BinaryCrossEntropy:
		no, yes := g.Sub(g.Constant(1), labels), labels
		if l.ClassWeights != nil {
			no, yes = g.Scale(no, l.ClassWeights[0]), g.Scale(yes, l.ClassWeights[1])
		}
		losses = g.Add(g.Mul(no, g.Softplus(scores)), g.Mul(yes, g.Softplus(g.Scale(scores, -1))))
	case MSE:
		miss := g.Sub(scores, labels)
		losses = g.Mul(miss, miss)
	case L1:
		losses = g.Abs(g.Sub(scores, labels))
	}
	return g.Mean(losses, []int{1}), g.Mean(weights, []int{1})
}

// predict returns the class that one label's scores select, or -1 if the loss is a regression.
func (l Loss) predict(scores []float32) int {
	switch {
	case l.Kind == CrossEntropy:
		return kernel.ArgMax(scores)
	case l.Kind != BinaryCrossEntropy:
		return -1
	case scores[0] > 0:
		return 1
	}
	return 0
}

// IsRegression reports whether a loss of this kind is a distance from real labels, which have no accuracy.
func IsRegression(kind string) bool { return kind == MSE || kind == L1 }
