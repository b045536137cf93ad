package onnx_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/graph/cpu"
	"github.com/assay/assay/internal/engine/onnx"
	"github.com/assay/assay/internal/engine/onnx/onnxpb"
	"github.com/assay/assay/internal/testkit/jobtest"
)

// A tensor is the output of a model.
type tensor struct {
	shape  graph.Shape
	values []float32
}

// compute runs a model on a batch. It returns an error only if Assay refuses the model.
func compute(t *testing.T, m *onnx.Model, x tensor, training bool) (tensor, error) {
	var g graph.Graph
	call := onnx.Call{X: g.Input(0, x.shape), Counter: g.Input(0, graph.Shape{graph.CounterSize})}
	call.Training, call.Frozen = training, make([]bool, len(m.Tensors))
	for _, weights := range m.Tensors {
		call.Tensors = append(call.Tensors, g.Input(0, weights.Shape))
	}
	result, err := m.Apply(&g, call)
	if err != nil || result.Objection != nil {
		return tensor{}, errors.Join(err, result.Objection)
	}
	plan, err := g.Plan(result.Y)
	if err != nil {
		return tensor{}, err
	}
	program, err := cpu.Backend{Engine: jobtest.Engine(t)}.Load(plan)
	jobtest.Check(t, err)
	y := tensor{g.Shape(result.Y), make([]float32, plan.ResultSize)}
	jobtest.Check(t, program.Set(0, slices.Concat(x.values, make([]float32, graph.CounterSize), m.Weights())))
	jobtest.Check(t, program.Run(y.values))
	return y, nil
}

// A nodeTest is one of ONNX's own tests of an operator.
type nodeTest struct {
	dir   string
	model *onnxpb.Model
}

func readMessage(t *testing.T, path string, message proto.Message) error {
	data, err := os.ReadFile(path)
	jobtest.Check(t, err)
	return proto.Unmarshal(data, message)
}

// nodeTests returns the tests in the onnx package that use no other operators than Assay's.
func nodeTests(t *testing.T) (tests []nodeTest) {
	folder, err := exec.Command(jobtest.Python(t, "onnx", "onnxruntime"), "-c",
		"import onnx; print(onnx.__path__[0])").Output()
	jobtest.Check(t, err)
	dirs, err := filepath.Glob(filepath.Join(strings.TrimSpace(string(folder)), "backend/test/data/node/*"))
	jobtest.Check(t, err)
	listed := onnx.Operators()
	for _, dir := range dirs {
		test := nodeTest{dir, new(onnxpb.Model)}
		jobtest.Check(t, readMessage(t, filepath.Join(dir, "model.onnx"), test.model))
		unlisted := func(n *onnxpb.Node) bool { return !slices.Contains(listed, n.GetOpType()) }
		if !slices.ContainsFunc(test.model.GetGraph().GetNode(), unlisted) {
			tests = append(tests, test)
		}
	}
	return tests
}

func (c nodeTest) data(t *testing.T, side string, number int) (*onnxpb.Tensor, error) {
	stored := new(onnxpb.Tensor)
	return stored, readMessage(t, filepath.Join(c.dir, fmt.Sprintf("test_data_set_0/%s_%d.pb", side, number)), stored)
}

func (c nodeTest) training() bool { return strings.Contains(filepath.Base(c.dir), "training") }

// unchangedSince12 lists the operators whose tests have an older opset than Assay reads, and the same meaning.
var unchangedSince12 = strings.Fields("And Or Xor Not Celu Einsum OneHot TopK If")

// run computes one output of the node test. A model must have exactly one input, so the test's inputs become
// constants, and an unused input is added.
func (c nodeTest) run(t *testing.T, output int) (tensor, error) {
	file := proto.CloneOf(c.model)
	g := file.GetGraph()
	for i, input := range g.GetInput() {
		value, err := c.data(t, "input", i)
		if err != nil || input.GetType().GetTensorType() == nil {
			return tensor{}, errors.New("an input is no tensor")
		}
		value.Name = input.Name
		// The running statistics of BatchNormalization must be initializers, so that they can change.
		if g.GetNode()[len(g.GetNode())-1].GetOpType() == "BatchNormalization" {
			g.Initializer = append(g.Initializer, value)
			continue
		}
		g.Node = slices.Insert(g.GetNode(), 0, &onnxpb.Node{
			OpType: new("Constant"), Output: []string{input.GetName()},
			Attribute: []*onnxpb.Attribute{{Name: new("value"), T: value}},
		})
	}
	g.Input, g.Output = []*onnxpb.ValueInfo{{Name: new("idle")}}, g.GetOutput()[output:]
	// The opsets after 21 give these operators nothing but more types, and would hide most of the tests.
	for _, set := range file.GetOpsetImport() {
		set.Version = new(min(set.GetVersion(), 21))
		if slices.Contains(unchangedSince12, g.GetNode()[len(g.GetNode())-1].GetOpType()) {
			set.Version = new(max(set.GetVersion(), 13))
		}
	}
	data, err := proto.Marshal(file)
	jobtest.Check(t, err)
	m, err := onnx.Parse(data)
	if err != nil {
		return tensor{}, err
	}
	return compute(t, m, tensor{graph.Shape{1}, []float32{0}}, c.training())
}

// decoded returns the values of a tensor, whatever its type, or nil for a type that Assay lacks.
func decoded(stored *onnxpb.Tensor) (result tensor) {
	for _, length := range stored.GetDims() {
		result.shape = append(result.shape, int(length))
	}
	element := map[int32]codec.Element{
		1: codec.F32, 2: codec.U8, 3: codec.I8, 5: codec.I16, 6: codec.I32, 7: codec.I64,
		9: codec.Bool, 10: codec.F16, 11: codec.F64, 16: codec.BF16,
	}[stored.GetDataType()]
	raw := stored.GetRawData()
	for _, v := range stored.GetInt32Data() {
		raw = append(raw, binary.LittleEndian.AppendUint32(nil, uint32(v))[:element.Bytes()]...)
	}
	for _, typed := range []any{stored.GetFloatData(), stored.GetInt64Data(), stored.GetDoubleData()} {
		raw, _ = binary.Append(raw, binary.LittleEndian, typed) // these have fixed sizes
	}
	for ; len(raw) > 0 && element != ""; raw = raw[element.Bytes():] {
		result.values = append(result.values, float32(element.Read(raw)))
	}
	return result
}

// differs describes the first difference between two tensors that is over a relative tolerance, or is empty.
func differs(got, want tensor, tolerance float64) string {
	if !slices.Equal(got.shape, want.shape) || len(got.values) != len(want.values) {
		return fmt.Sprintf("got the shape %v, want %v with %d values", got.shape, want.shape, len(want.values))
	}
	for i := range want.values {
		a, b := float64(got.values[i]), float64(want.values[i])
		near := !math.IsInf(b, 0) && math.Abs(a-b) <= tolerance*(math.Abs(b)+0.001)
		if a != b && !near && (!math.IsNaN(a) || !math.IsNaN(b)) {
			return fmt.Sprintf("value %d is %g, want %g", i, a, b)
		}
	}
	return ""
}

// expected returns what an output must be. ONNX leaves open which values a Dropout drops, so those follow its mask.
func (c nodeTest) expected(t *testing.T, output int, got tensor) tensor {
	stored, err := c.data(t, "output", output)
	jobtest.Check(t, err)
	want := decoded(stored)
	if strings.Contains(filepath.Base(c.dir), "bernoulli") { // Any generator may be used, so any flags are right.
		for i := range min(len(want.values), len(got.values)) {
			want.values[i] = map[bool]float32{true: 1}[got.values[i] == 1]
		}
	}
	if !c.training() || c.model.GetGraph().GetNode()[0].GetOpType() != "Dropout" {
		return want
	}
	x, errX := c.data(t, "input", 0)
	ratio, errRatio := c.data(t, "input", 1)
	jobtest.Check(t, errors.Join(errX, errRatio))
	kept := 1 - decoded(ratio).values[0]
	scaled := got
	if output == 1 {
		scaled, err = c.run(t, 0)
		jobtest.Check(t, err)
	}
	for i, v := range decoded(x).values {
		switch {
		case kept == 1:
		case scaled.values[i] == 0:
			want.values[i] = 0
		case output == 1:
			want.values[i] = 1
		default:
			want.values[i] = v / kept
		}
	}
	return want
}

func TestONNXsNodeTestsPassOrAreRefused(t *testing.T) {
	const tolerance = 1e-3 // ONNX's own
	tests, passed, untested := nodeTests(t), 0, onnx.Operators()
	for _, test := range tests {
		var refusal error
		for output := range test.model.GetGraph().GetOutput() {
			got, err := test.run(t, output)
			if err != nil {
				refusal = err
				continue
			}
			if difference := differs(got, test.expected(t, output, got), tolerance); difference != "" {
				t.Errorf("%s, output %d: %s", filepath.Base(test.dir), output, difference)
			}
			for _, n := range test.model.GetGraph().GetNode() {
				untested = slices.DeleteFunc(untested, func(op string) bool { return op == n.GetOpType() })
			}
		}
		if refusal == nil {
			passed++
		} else {
			t.Logf("%s is refused: %v", filepath.Base(test.dir), refusal)
		}
	}
	t.Logf("of %d tests, %d pass and the rest are refused", len(tests), passed)
	// These operators have no tests, or ones with sequences for inputs or outputs, or with too old an opset.
	want := strings.Fields("ConcatFromSequence Loop RandomNormal RandomNormalLike RandomUniform SequenceAt " +
		"SequenceConstruct SequenceEmpty SequenceInsert SequenceLength SplitToSequence")
	if !slices.Equal(untested, want) {
		t.Errorf("no output was compared for %v, want only %v", untested, want)
	}
}
