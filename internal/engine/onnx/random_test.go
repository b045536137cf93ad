package onnx_test

import (
	"math"
	"slices"
	"testing"

	"github.com/assay/assay/internal/engine/onnx"
	"github.com/assay/assay/internal/testkit/jobtest"
)

func TestRandomOperatorsHaveTheirMeansAndVariances(t *testing.T) {
	const count = 1 << 16
	shape := []int{1, count}
	for _, c := range []struct {
		op             string
		attributes     onnx.Attributes
		inputs         []string
		mean, variance float64
	}{
		{"RandomUniform", onnx.Attributes{"shape", shape}, nil, 0.5, 1.0 / 12},
		{"RandomUniformLike", onnx.Attributes{"low", -1.0, "high", 5.0}, []string{onnx.Input}, 2, 3},
		{"RandomNormal", onnx.Attributes{"shape", shape, "mean", 3.0, "scale", 2.0}, nil, 3, 4},
		{"RandomNormalLike", nil, []string{onnx.Input}, 0, 1},
		{"Bernoulli", nil, []string{onnx.Input}, 0.25, 0.25 * 0.75},
	} {
		values, err := onRow(t, slices.Repeat([]float32{0.25}, count), func(b *onnx.Builder) {
			b.Node(c.op, c.attributes, c.inputs...)
		})
		jobtest.Check(t, err)
		var mean, variance float64
		for _, v := range values {
			mean += float64(v) / count
			variance += (float64(v) - c.mean) * (float64(v) - c.mean) / count
		}
		if !(math.Abs(mean-c.mean) < 0.02*math.Sqrt(c.variance) && math.Abs(variance/c.variance-1) < 0.03) {
			t.Errorf("%s has the mean %g and the variance %g, want %g and %g", c.op, mean, variance, c.mean, c.variance)
		}
	}
}
