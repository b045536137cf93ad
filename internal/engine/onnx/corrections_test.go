package onnx_test

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/onnx"
	"github.com/assay/assay/internal/engine/onnx/onnxpb"
	"github.com/assay/assay/internal/testkit/jobtest"
)

// These are ONNX's numbers for the element types that the tests use.
const uint8Type, int8Type, int64Type, float16Type, uint16Type, bfloat16Type = 2, 3, 7, 10, 4, 16

var (
	inf = float32(math.Inf(1))
	nan = float32(math.NaN())
)

// onRow builds a model from the given nodes, and returns its output for one row.
func onRow(t *testing.T, row []float32, nodes func(b *onnx.Builder)) ([]float32, error) {
	var b onnx.Builder
	nodes(&b)
	y, err := compute(t, b.Model(graph.Shape{len(row)}, nil, false), tensor{graph.Shape{1, len(row)}, row}, false)
	return y.values, err
}

func cast(b *onnx.Builder, x string, to int) string {
	return b.Node("Cast", onnx.Attributes{"to", to}, x)
}

// onPairs applies an operator to every pair of the values, cast to the type to, and compares each result with want.
func onPairs(
	t *testing.T, op string, attributes onnx.Attributes, to int, values []float32, want func(a, b float64) float64,
) {
	t.Helper()
	var left, right []float32
	for _, a := range values {
		left, right = append(left, slices.Repeat([]float32{a}, len(values))...), append(right, values...)
	}
	got, err := onRow(t, slices.Concat(left, right), func(b *onnx.Builder) {
		half := func(i int) string {
			start, end := b.Ints(i*len(left)), b.Ints((i+1)*len(left))
			return cast(b, b.Node("Slice", nil, onnx.Input, start, end, b.Ints(1)), to)
		}
		b.Node(op, attributes, half(0), half(1))
	})
	jobtest.Check(t, err)
	for i := range left {
		wanted := float32(want(float64(left[i]), float64(right[i])))
		tolerance := map[bool]float64{true: 1e-5}[op == "Pow" && to != int64Type]
		if differs(tensor{nil, got[i : i+1]}, tensor{nil, []float32{wanted}}, tolerance) != "" {
			t.Errorf("%s(%g, %g) is %g, want %g", op, left[i], right[i], got[i], wanted)
		}
	}
}

func TestOperatorsOnAwkwardValues(t *testing.T) {
	const float = 1
	reals := []float32{0, float32(math.Copysign(0, -1)), 1, -1, 2, -2, 3, -3, 0.1, 0.5, -1.5, 7.25, inf, -inf, nan}
	truth := func(holds bool) float64 { return map[bool]float64{true: 1}[holds] }
	onPairs(t, "Pow", nil, float, reals, math.Pow)
	onPairs(t, "Mod", onnx.Attributes{"fmod", 1}, float, append(reals, 1e30, 1e-40), math.Mod)
	onPairs(t, "Max", nil, float, reals, func(a, b float64) float64 { return max(a, b) })
	onPairs(t, "Min", nil, float, reals, func(a, b float64) float64 { return min(a, b) })
	onPairs(t, "LessOrEqual", nil, float, reals, func(a, b float64) float64 { return truth(a <= b) })
	onPairs(t, "GreaterOrEqual", nil, float, reals, func(a, b float64) float64 { return truth(a >= b) })

	wholes := []float32{1, -1, 2, -2, 3, 5, -7, 8}
	onPairs(t, "Pow", nil, int64Type, wholes, func(a, b float64) float64 { return math.Trunc(math.Pow(a, b)) })
	onPairs(t, "Mod", nil, int64Type, wholes, func(a, b float64) float64 { return a - b*math.Floor(a/b) })
	wrapping := func(a, b float64) float64 { return math.Mod(a*b, 256) }
	onPairs(t, "Mul", nil, uint8Type, []float32{0, 3, 100, 255}, wrapping)
}

func TestCastsWrapAndRound(t *testing.T) {
	for to, c := range map[int]struct{ from, want []float32 }{
		uint8Type: {[]float32{300, -1, 255.9, 256}, []float32{44, 255, 255, 0}},
		int8Type:  {[]float32{200, -129, -1.5, 127}, []float32{-56, 127, -1, 127}},
		float16Type: {
			[]float32{0.1, 2049, 2051, 65519, -65520, 0x1p-25, 0x3p-25, nan},
			[]float32{0.0999755859375, 2048, 2052, 65504, -inf, 0, 0x1p-23, nan},
		},
		bfloat16Type: {[]float32{0.1, 257, -259, math.MaxFloat32, nan}, []float32{0.10009765625, 256, -260, inf, nan}},
	} {
		got, err := onRow(t, c.from, func(b *onnx.Builder) { cast(b, onnx.Input, to) })
		jobtest.Check(t, err)
		if differs(tensor{nil, got}, tensor{nil, c.want}, 0) != "" {
			t.Errorf("type %d makes %v of %v, want %v", to, got, c.from, c.want)
		}
	}
	_, err := onRow(t, []float32{1}, func(b *onnx.Builder) { cast(b, onnx.Input, uint16Type) })
	if err == nil || !strings.Contains(err.Error(), "not supported") {
		t.Errorf("a cast to uint16: %v", err)
	}
}

func TestTheLogSumExpOfAMaskedRow(t *testing.T) {
	got, err := onRow(t, []float32{-inf, -inf}, func(b *onnx.Builder) { b.Node("ReduceLogSumExp", nil, onnx.Input) })
	jobtest.Check(t, err)
	if got[0] != -inf {
		t.Errorf("got %g", got[0])
	}
}

func TestPowTrainsOnNegativeBasesAndZeros(t *testing.T) {
	train := func(powers func(b *onnx.Builder, x string) string) []float32 {
		path := built(t, graph.Shape{6}, 0, func(b *onnx.Builder) { powers(b, dense(b, onnx.Input, 6)) })
		got := jobtest.Load(t, jobOn(t, "table.npz", path, "optimizer: {sgd: {lr: 0.5}}")).Train(t)
		jobtest.Check(t, got.Diverged)
		return got.Weights
	}
	got := train(func(b *onnx.Builder, x string) string {
		signed := b.Node("Pow", nil, x, cast(b, b.Ints(3, 3, 3), 1))
		return b.Node("Add", nil, signed, b.Node("Pow", nil, b.Node("Relu", nil, x), cast(b, b.Ints(2, 2, 2), 1)))
	})
	want := train(func(b *onnx.Builder, x string) string {
		positive := b.Node("Relu", nil, x)
		cube := b.Node("Mul", nil, b.Node("Mul", nil, x, x), x)
		return b.Node("Add", nil, cube, b.Node("Mul", nil, positive, positive))
	})
	if difference := differs(tensor{nil, got}, tensor{nil, want}, 1e-4); difference != "" {
		t.Error(difference)
	}
}

// pixels returns the indices of the pixels that Resize picks, in PyTorch's nearest mode, from a row of length from.
// target adds the node's scales and sizes.
func pixels(t *testing.T, from int, target func(b *onnx.Builder) (scales, sizes string)) []float32 {
	var b onnx.Builder
	scales, sizes := target(&b)
	b.Node("Resize", nil, onnx.Input, "", scales, sizes)
	var file onnxpb.Model
	jobtest.Check(t, proto.Unmarshal(b.Model(graph.Shape{from}, nil, false).Encode(nil, "", ""), &file))
	file.GetGraph().GetNode()[len(file.GetGraph().GetNode())-1].Attribute = []*onnxpb.Attribute{
		{Name: new("coordinate_transformation_mode"), S: []byte("asymmetric")},
		{Name: new("nearest_mode"), S: []byte("floor")},
	}
	data, err := proto.Marshal(&file)
	jobtest.Check(t, err)
	m, err := onnx.Parse(data)
	jobtest.Check(t, err)
	row := make([]float32, from)
	for i := range row {
		row[i] = float32(i)
	}
	y, err := compute(t, m, tensor{graph.Shape{1, from}, row}, false)
	jobtest.Check(t, err)
	return y.values
}

func toSize(size int) func(*onnx.Builder) (string, string) {
	return func(b *onnx.Builder) (string, string) { return "", b.Ints(1, size) }
}

func TestResizePicksPyTorchsPixels(t *testing.T) {
	want := []float32{0, 0, 1, 2, 3, 3, 4, 5, 6, 7, 7, 8, 9, 10, 10, 11, 12, 13}
	if got := pixels(t, 14, toSize(18)); !slices.Equal(got, want) {
		t.Errorf("14 to 18 picks %v, want %v", got, want)
	}
	afterOne := func(b *onnx.Builder, x string) string {
		one := cast(b, b.Ints(1), 1)
		return b.Node("Concat", onnx.Attributes{"axis", 0}, one, b.Node("Reshape", nil, x, b.Ints(1)))
	}
	want = []float32{0, 1, 2, 4, 5, 7, 8, 10, 11, 12, 14, 15, 17, 18}
	for name, target := range map[string]func(*onnx.Builder) (string, string){
		"a scale": func(b *onnx.Builder) (string, string) { return afterOne(b, b.Number(0.7)), "" },
		"a size that the graph works out": func(b *onnx.Builder) (string, string) {
			size := b.Node("Floor", nil, b.Node("Mul", nil, b.Number(20), b.Number(0.7)))
			return "", cast(b, afterOne(b, size), int64Type)
		},
	} {
		if got := pixels(t, 20, target); !slices.Equal(got, want) {
			t.Errorf("0.7 of 20, as %s, picks %v, want %v", name, got, want)
		}
	}
}

func TestResizeAgreesWithPyTorchOnAllSmallSizes(t *testing.T) {
	jobtest.OnlyLong(t)
	const script = `import json, torch
print(json.dumps([[torch.nn.functional.interpolate(torch.arange(a).float()[None, None], size=b).flatten().tolist()
	for b in range(1, 64)] for a in range(1, 64)]))`
	cmd := exec.Command(jobtest.Python(t, "onnx", "onnxruntime"), "-c", script)
	cmd.Stderr = os.Stderr
	text, err := cmd.Output()
	jobtest.Check(t, err)
	var all [][][]float32
	jobtest.Check(t, json.Unmarshal(text, &all))
	for from := 1; from < 64; from++ {
		for size := 1; size < 64; size++ {
			if got, want := pixels(t, from, toSize(size)), all[from-1][size-1]; !slices.Equal(got, want) {
				t.Errorf("%d to %d picks %v, want %v", from, size, got, want)
			}
		}
	}
}

// These hashes are from before any operator was corrected. The models have Pow, Max, GreaterOrEqual, ReduceLogSumExp,
// Resize and arithmetic on shapes, on values for which those were right.
func TestCorrectionsMoveNoBitThatWasRight(t *testing.T) {
	for _, c := range []struct{ model, data, hash string }{
		{"functions_a", "table.npz", "17883f4e6460306654501b6c77ab41cb9ca6e96e7ca96d00b367c49bbd07ab1f"},
		{"functions_b", "table.npz", "19aa5ecab29167f52d3b4e8b4f2205eae716e00a16f928c9753541faf016b41d"},
		{"windows_a", "images.npz", "1036135aa3dc88169860455991fa138fe1c0acb896d187f3fc3a66ce2980ad50"},
		{"encoder_fixed", "table.npz", "1421f77187615021819528e9fcd6e2987f24e690fb918416e52653a3cead460b"},
	} {
		job := jobtest.Load(t, jobOn(t, c.data, fixture(t, fmt.Sprint(c.model, ".onnx")), ""))
		if got := job.Train(t).Hash; got != c.hash {
			t.Errorf("%s trains to %s", c.model, got)
		}
	}
}
