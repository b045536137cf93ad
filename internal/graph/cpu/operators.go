package cpu

import (
	"github.com/assay/assay/internal/graph"
	"github.com/assay/assay/internal/kernel"
)

type operator func(e *kernel.Engine, s *graph.Step, out []float32, in [][]float32)

var operators = map[graph.Op]operator{
	graph.Constant:  func(_ *kernel.Engine, s *graph.Step, out []float32, _ [][]float32) { out[0] = s.Value },
	graph.Identity:  func(_ *kernel.Engine, _ *graph.Step, out []float32, in [][]float32) { copy(out, in[0]) },
	graph.Add:       binary((*kernel.Engine).Add),
	graph.Sub:       binary((*kernel.Engine).Sub),
	graph.Mul:       binary((*kernel.Engine).Mul),
	graph.Div:       binary((*kernel.Engine).Div),
	graph.Gemm:      gemm,
	graph.Relu:      func(e *kernel.Engine, _ *graph.Step, out []float32, in [][]float32) { e.Relu(out, in[0]) },
	graph.ReluGrad:  binary((*kernel.Engine).ReluGrad),
	graph.Expand:    expand,
	graph.ReduceSum: reduceSum,
	graph.LogSoftmax: func(e *kernel.Engine, s *graph.Step, out []float32, in [][]float32) {
		e.LogSoftmax(out, in[0], lastAxis(s.Out))
	},
	graph.LogSoftmaxGrad: func(e *kernel.Engine, s *graph.Step, out []float32, in [][]float32) {
		e.LogSoftmaxGrad(out, in[0], in[1], lastAxis(s.Out))
	},
	graph.NegativeLogLikelihoodLoss: func(_ *kernel.Engine, s *graph.Step, out []float32, in [][]float32) {
		clear(out)
		eachLabel(in[1], lastAxis(s.In[0]), func(row, entry int) { out[row] = -in[0][entry] })
	},
	graph.NegativeLogLikelihoodLossGrad: func(_ *kernel.Engine, s *graph.Step, out []float32, in [][]float32) {
		clear(out)
		eachLabel(in[1], lastAxis(s.Out), func(row, entry int) { out[entry] = -in[0][row] })
	},
}

func binary(run func(e *kernel.Engine, dst, a, b []float32)) operator {
	return func(e *kernel.Engine, _ *graph.Step, out []float32, in [][]float32) { run(e, out, in[0], in[1]) }
}

func lastAxis(o graph.Operand) int { return o.Shape[len(o.Shape)-1] }

func gemm(e *kernel.Engine, s *graph.Step, out []float32, in [][]float32) {
	m, n := s.Out.Shape[0], s.Out.Shape[1]
	k := len(in[0]) / m
	var bias []float32
	if len(in) == 3 {
		bias = in[2]
	}
	e.Gemm(out,
		kernel.Matrix{Data: in[0], Rows: m, Cols: k, Transposed: s.TransA},
		kernel.Matrix{Data: in[1], Rows: k, Cols: n, Transposed: s.TransB}, bias)
}

func expand(_ *kernel.Engine, s *graph.Step, out []float32, in [][]float32) {
	copies, inner := s.Out.Shape[s.From:s.To].Size(), s.Out.Shape[s.To:].Size()
	for at := 0; at < len(in[0]); at += inner {
		run := out[at*copies:][:copies*inner]
		for done := copy(run, in[0][at:at+inner]); done < len(run); {
			done += copy(run[done:], run[:done])
		}
	}
}

func reduceSum(e *kernel.Engine, s *graph.Step, out []float32, in [][]float32) {
	terms, inner := s.In[0].Shape[s.From:s.To].Size(), s.In[0].Shape[s.To:].Size()
	for at := 0; at < len(out); at += inner {
		if run := in[0][at*terms:][:terms*inner]; inner == 1 {
			out[at] = e.Sum(run)
		} else {
			e.SumRows(out[at:at+inner], run)
		}
	}
}

// eachLabel visits the rows whose label is in range, with the entry it picks.
func eachLabel(labels []float32, classes int, visit func(row, entry int)) {
	for row, label := range labels {
		if label >= 0 && label < float32(classes) {
			visit(row, row*classes+int(label))
		}
	}
}
