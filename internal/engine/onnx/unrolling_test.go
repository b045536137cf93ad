package onnx_test

import (
	"os"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/onnx"
	"github.com/assay/assay/internal/engine/onnx/onnxpb"
	"github.com/assay/assay/internal/testkit/jobtest"
)

const boolType = 9

// lstm adds a bidirectional LSTM with one feature and one hidden value, over the sequences in x. lengths may be "".
func lstm(b *onnx.Builder, x, lengths string) {
	weights := b.Node("Sin", nil, counting(b, 2, 4, 1))
	bias := b.Node("Cos", nil, counting(b, 2, 8))
	b.Node("LSTM", onnx.Attributes{"direction", "bidirectional"}, x, weights, weights, bias, lengths)
}

func TestASequenceEndsAtItsLength(t *testing.T) {
	want, err := onRow(t, []float32{0.5, -1}, func(b *onnx.Builder) { lstm(b, reshaped(b, onnx.Input, 2, 1, 1), "") })
	jobtest.Check(t, err)
	padded := func(length int) func(b *onnx.Builder) {
		return func(b *onnx.Builder) { lstm(b, reshaped(b, onnx.Input, 4, 1, 1), b.Ints(length)) }
	}
	wantValues(t, []float32{0.5, -1, 3, nan}, padded(2), append(want, 0, 0, 0, 0)...)
	wantValues(t, []float32{0.5, -1, 3, 2}, padded(5), slices.Repeat([]float32{nan}, 8)...)
}

func TestARecurrentGradientIsNotQuadraticInTheSteps(t *testing.T) {
	work := func(steps int) float64 {
		g, x, y := traced(t, graph.Shape{steps, 8, 1}, func(b *onnx.Builder) { lstm(b, onnx.Input, "") })
		return float64(gradientPlan(t, g, x, y).Operations)
	}
	if ratio := work(512) / work(32); ratio > 2*16 {
		t.Errorf("16 times the steps take %.0f times the work", ratio)
	}
}

// subgraph returns a graph with these inputs and outputs. Each node is listed as its output, its operator and its
// inputs.
func subgraph(inputs, outputs []string, nodes ...[]string) *onnxpb.Graph {
	g := new(onnxpb.Graph)
	for _, name := range inputs {
		g.Input = append(g.Input, &onnxpb.ValueInfo{Name: &name})
	}
	for _, name := range outputs {
		g.Output = append(g.Output, &onnxpb.ValueInfo{Name: &name})
	}
	for _, n := range nodes {
		g.Node = append(g.Node, &onnxpb.Node{Output: n[:1], OpType: &n[1], Input: n[2:]})
	}
	return g
}

func TestALoopStacksItsScanOutputsAndStopsAtItsCondition(t *testing.T) {
	file, err := os.ReadFile(built(t, graph.Shape{2}, 0, func(b *onnx.Builder) {
		// The body's input has the name of a value outside it, which is read again afterwards.
		body := subgraph([]string{"i", "go", onnx.Input}, []string{"more", "doubled", "doubled"},
			[]string{"more", "Less", "i", b.Ints(2)}, []string{"doubled", "Add", onnx.Input, onnx.Input})
		b.Node("Loop", onnx.Attributes{"body", body}, b.Ints(10), cast(b, b.Ints(1), boolType), onnx.Input)
		b.Node("Add", nil, "scanned", onnx.Input)
	}))
	jobtest.Check(t, err)
	file, err = os.ReadFile(changed(t, file, func(m *onnxpb.Model) {
		loop := m.GetGraph().GetNode()[len(m.GetGraph().GetNode())-2]
		loop.Output = append(loop.Output, "scanned")
	}))
	jobtest.Check(t, err)
	m, err := onnx.Parse(file)
	jobtest.Check(t, err)
	got, err := compute(t, m, tensor{graph.Shape{1, 2}, []float32{1, 10}}, false)
	jobtest.Check(t, err)
	if difference := differs(got, tensor{graph.Shape{3, 1, 2}, []float32{3, 30, 5, 50, 9, 90}}, 0); difference != "" {
		t.Error(difference)
	}
}

func TestControlFlowThatCannotBeUnrolledIsRefused(t *testing.T) {
	loop := func(nodes ...[]string) func(b *onnx.Builder) string {
		return func(b *onnx.Builder) string {
			body := subgraph([]string{"i", "go", "x"}, []string{"go", "x"}, nodes...)
			return b.Node("Loop", onnx.Attributes{"body", body}, b.Ints(1<<40), "", onnx.Input)
		}
	}
	choice := func(b *onnx.Builder, depth int, condition string) string {
		branch := subgraph(nil, []string{"y"}, []string{"y", "Identity", onnx.Input})
		for range depth - 1 {
			outer := subgraph(nil, []string{"y"}, []string{"y", "If", condition})
			outer.Node[0].Attribute = []*onnxpb.Attribute{{Name: new("then_branch"), G: encoded(t, branch)}}
			branch = outer
		}
		return b.Node("If", onnx.Attributes{"then_branch", branch, "else_branch", branch}, condition)
	}
	for want, nodes := range map[string]func(b *onnx.Builder) string{
		"too long to unroll":                     loop(),
		`unsupported operators: STFT (node "y")`: loop([]string{"y", "STFT", "x"}),
		"is not supported in a subgraph":         loop([]string{"y", "Dropout", "x"}),
		`(Loop): node "y" (Add): the node needs`: loop([]string{"y", "Add", "x"}),
		"nested over 8 deep":                     func(b *onnx.Builder) string { return choice(b, 9, b.Ints(1)) },
		"and not from the data": func(b *onnx.Builder) string {
			return choice(b, 1, cast(b, b.Node("ReduceSum", nil, onnx.Input), boolType))
		},
	} {
		path := built(t, graph.Shape{6}, 0, func(b *onnx.Builder) { dense(b, nodes(b), 6) })
		wantRefusal(t, jobOn(t, "table.npz", path, ""), want)
	}
}

func encoded(t *testing.T, g *onnxpb.Graph) []byte {
	data, err := proto.Marshal(g)
	jobtest.Check(t, err)
	return data
}
