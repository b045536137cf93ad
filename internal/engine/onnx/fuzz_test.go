package onnx_test

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/graph/cpu"
	"github.com/assay/assay/internal/engine/onnx"
	"github.com/assay/assay/internal/engine/onnx/onnxpb"
	"github.com/assay/assay/internal/testkit/jobtest"
)

var seedModels = strings.Fields("mlp_a mlp_b encoder_fixed functions_a functions_b windows_a windows_b " +
	"gru_a lstm_fixed indexing_b indexing_fixed looping_b volumes_a")

// exercise parses, exports and runs a file for as long as it is accepted, none of which may panic. It reports whether
// the model ran.
func exercise(t *testing.T, file []byte) (ran bool) {
	m, err := onnx.Parse(file)
	if err != nil {
		return false
	}
	m.Encode(m.Weights(), "", "")
	for _, batch := range []graph.Shape{{2, 6}, {2, 3, 32, 32}} {
		var g graph.Graph
		c := onnx.Call{
			X: g.Input(0, batch), Counter: g.Input(0, graph.Shape{graph.CounterSize}),
			Training: true, Frozen: make([]bool, len(m.Tensors)),
		}
		for _, tensor := range m.Tensors {
			c.Tensors = append(c.Tensors, g.Input(0, tensor.Shape))
		}
		result, err := m.Apply(&g, c)
		if err != nil {
			continue
		}
		scaling := onnx.Scaling{
			Shift: []float32{1}, Scale: []float32{2}, LabelShift: []float32{3}, LabelScale: []float32{4},
		}
		m.Export(m.Weights(), &dataset.Layout{Shape: batch[1:]}, scaling, "", "")
		outputs := g.Gradients(g.Sum(result.Y, graph.Axes(0, len(g.Shape(result.Y)))), c.Tensors)
		plan, err := g.Plan(slices.DeleteFunc(outputs, func(v graph.Value) bool { return v == graph.None })...)
		if err != nil || plan.ArenaSize > 1<<20 || plan.Operations > 1<<26 {
			continue
		}
		p, err := cpu.Backend{Engine: jobtest.Engine(t)}.Load(plan)
		jobtest.Check(t, err)
		jobtest.Check(t, p.Set(0, make([]float32, plan.PortSizes[0])))
		jobtest.Check(t, p.Run(make([]float32, plan.ResultSize)))
		ran = true
	}
	return ran
}

func FuzzModel(f *testing.F) {
	for _, name := range seedModels {
		f.Add(read(f, name+".onnx"))
	}
	f.Fuzz(func(t *testing.T, file []byte) { exercise(t, file) })
}

func pick[T any](rng *rand.Rand, list []T) T { return list[rng.IntN(len(list))] }

// garble changes one node, and leaves a file that still decodes.
func garble(rng *rand.Rand, g *onnxpb.Graph) {
	at := rng.IntN(len(g.GetNode()))
	n, earlier := g.GetNode()[at], pick(rng, g.GetNode()[:at+1])
	number := func() int64 {
		return pick(rng, []int64{0, 1, 2, 3, 5, -1, -2, -7, 1 << 20, math.MaxInt64, math.MinInt64})
	}
	numbers := func() (list []int64) {
		for range rng.IntN(5) {
			list = append(list, number())
		}
		return list
	}
	switch rng.IntN(5) {
	case 0:
		n.OpType = new(pick(rng, onnx.Operators()))
	case 1:
		inputs := slices.Insert(n.GetInput(), rng.IntN(len(n.GetInput())+1), pick(rng, append(earlier.GetOutput(), "")))
		n.Input = inputs[:rng.IntN(len(n.GetInput())+2)]
	case 2:
		name := pick(rng, strings.Fields("axis axes perm pads strides dilations kernel_shape group num_groups "+
			"ceil_mode to start end output_padding keepdims batch_dims layout new_axis exclusive reverse"))
		attribute := &onnxpb.Attribute{Name: &name, I: new(number()), Ints: numbers()}
		n.Attribute = slices.Insert(n.GetAttribute(), 0, attribute)
	default:
		values := numbers()
		data, _ := binary.Append(nil, binary.LittleEndian, values)
		name := fmt.Sprint("constant", rng.Int())
		g.Initializer = append(g.Initializer,
			&onnxpb.Tensor{Name: &name, DataType: new(int32(7)), Dims: []int64{int64(len(values))}, RawData: data})
		n.Input = append(n.GetInput(), name)
		last, other := len(n.GetInput())-1, rng.IntN(len(n.GetInput()))
		n.Input[last], n.Input[other] = n.GetInput()[other], name
	}
}

// Flipped bytes seldom get past the protobuf decoder, so this test changes the nodes of a decoded model.
func TestGarbledModelsAreRefusedOrRun(t *testing.T) {
	tries, ran := jobtest.Size(1500, 20_000), 0
	for seed := range uint64(tries) {
		rng, m := rand.New(rand.NewPCG(seed, 0)), new(onnxpb.Model)
		jobtest.Check(t, proto.Unmarshal(read(t, pick(rng, seedModels)+".onnx"), m))
		// With the nodes after it gone, a changed one is likelier to be accepted.
		g := m.GetGraph()
		g.Node = g.GetNode()[:1+rng.IntN(len(g.GetNode()))]
		g.Output[0].Name = &g.GetNode()[len(g.GetNode())-1].GetOutput()[0]
		for range 1 + rng.IntN(3) {
			tail := &onnxpb.Graph{Node: g.GetNode()[max(len(g.GetNode())-3, 0):]}
			garble(rng, tail)
			g.Initializer = append(g.Initializer, tail.GetInitializer()...)
		}
		file, err := proto.Marshal(m)
		jobtest.Check(t, err)
		if exercise(t, file) {
			ran++
		}
	}
	if ran < tries/10 || ran > tries*9/10 {
		t.Errorf("%d of %d ran, which tries too little of one side", ran, tries)
	}
}

func TestGarbledWrappersAreRefusedOrRun(t *testing.T) {
	source, err := os.ReadFile(built(t, graph.Shape{6}, 2, func(b *onnx.Builder) {
		column := b.Node("Reshape", nil, b.Node("Transpose", nil, onnx.Input), b.Ints(12))
		dense(b, b.Node("Transpose", nil, b.Node("Reshape", nil, column, b.Ints(6, 2))), 6)
	}))
	jobtest.Check(t, err)
	m, err := onnx.Parse(source)
	jobtest.Check(t, err)
	six := slices.Repeat([]float32{2}, 6)
	scaling := onnx.Scaling{
		Offsets: make([]float64, 6), Shift: six, Scale: six, LabelShift: six[:3], LabelScale: six[:3],
	}
	file := m.Export(m.Weights(), &dataset.Layout{Shape: []int{6}}, scaling, "", "")
	back, err := onnx.Parse(file)
	if err != nil || !reflect.DeepEqual(back.Wrapper, scaling) || back.FixedBatch() != 2 {
		t.Fatalf("the wrapper does not come off again: %v", err)
	}
	for at := range file {
		garbled := slices.Clone(file)
		garbled[at] ^= 1 << (at % 8)
		exercise(t, garbled)
	}
}
