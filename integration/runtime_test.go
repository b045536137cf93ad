//go:build unix

package integration

import (
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/onnx"
	"github.com/assay/assay/internal/engine/onnx/onnxpb"
	"github.com/assay/assay/internal/testkit/jobtest"
)

// denseAfter writes an ONNX model that ends in a dense layer with the given number of inputs. A batch size of 0 lets
// the model take batches of any size.
func denseAfter(
	t *testing.T,
	row graph.Shape,
	batch int64,
	inputs, outputs int,
	nodes func(b *onnx.Builder) string,
) string {
	var b onnx.Builder
	b.Node("MatMul", nil, nodes(&b), b.Tensor(onnx.Tensor{Name: "weight", Shape: graph.Shape{inputs, outputs}}))
	m, file := b.Model(row, graph.Shape{outputs}, false), new(onnxpb.Model)
	weights := m.Weights()
	for i := range weights {
		weights[i] = float32(math.Sin(float64(i*i)) / math.Sqrt(float64(inputs)))
	}
	jobtest.Check(t, proto.Unmarshal(m.Encode(weights, "origin", "test"), file))
	for _, v := range append(file.GetGraph().GetInput(), file.GetGraph().GetOutput()...) {
		if batch > 0 {
			v.GetType().GetTensorType().GetShape().GetDim()[0].Value = &onnxpb.Dimension_DimValue{DimValue: batch}
		}
	}
	for _, n := range file.GetGraph().GetNode() {
		if n.GetOpType() == "Resize" { // as PyTorch exports it
			n.Attribute = []*onnxpb.Attribute{
				{Name: new("coordinate_transformation_mode"), S: []byte("asymmetric"), Type: new(int32(3))},
				{Name: new("nearest_mode"), S: []byte("floor"), Type: new(int32(3))},
			}
		}
	}
	data, err := proto.Marshal(file)
	jobtest.Check(t, err)
	return fmt.Sprintf("onnx: {path: %q}", writeFile(t, filepath.Join(t.TempDir(), "net.onnx"), "%s", data))
}

// A runtimeCase is a job to train, and the rows on which both onnxruntime and assay predict run its model.
type runtimeCase struct{ name, dataset, model, rows string }

func runtimeCases(t *testing.T, python string) []runtimeCase {
	dir := t.TempDir()
	arrays := func(name string) (dataset, rows string) {
		rows = filepath.Join(dir, name+".npy")
		output(t, exec.Command(python, "run_onnx.py", "rows", fixture(t, name+".npz"), rows))
		return fmt.Sprintf("source: %q", fixture(t, name+".npz")), rows
	}
	// The times are in milliseconds, which a float32 cannot tell apart.
	tables := func(name string, start int) (dataset, rows string) {
		labelled, bare := "time,area,label\n", "time,area\n"
		for i := range 60 {
			row := fmt.Sprintf("%d,%d", start+37*i, 50+i*i%90)
			labelled, bare = labelled+fmt.Sprintf("%s,%d.5\n", row, 200_000+900*i+3000*(i*i%90)), bare+row+"\n"
		}
		return fmt.Sprintf("source: %q", writeFile(t, filepath.Join(dir, name+".csv"), "%s", labelled)),
			writeFile(t, filepath.Join(dir, name+"-rows.csv"), "%s", bare)
	}
	images, pictures := arrays("images")
	images += ", normalize: {mean: [0.4, 0.5, 0.6], std: [0.1, 0.2, 0.3]}"
	vectors, rows := arrays("table")
	reals, realRows := arrays("reals")
	prices, houses := tables("prices", 0)
	stamped, stamps := tables("stamped", 1_700_000_000_000)

	const scaled = ", standardize: true, standardize_labels: true"
	exported := func(name string) string {
		return fmt.Sprintf("onnx: {path: %q, accept_folded: true}", fixture(t, name+".onnx"))
	}
	plain := func(*onnx.Builder) string { return onnx.Input }
	flat := func(b *onnx.Builder) string { return b.Node("Flatten", nil, onnx.Input) }
	// Here the batch is not the first axis of a Reshape, so only running it in parts can free its size.
	sideways := func(b *onnx.Builder) string {
		column := b.Node("Reshape", nil, b.Node("Transpose", nil, onnx.Input), b.Ints(24))
		return b.Node("Transpose", nil, b.Node("Reshape", nil, b.Node("Tanh", nil, column), b.Ints(6, 4)))
	}
	resized := func(b *onnx.Builder) string {
		batch := b.Node("Shape", onnx.Attributes{"end", 2}, onnx.Input)
		to := func(x string, size int) string {
			return b.Node(
				"Resize",
				nil,
				x,
				"",
				"",
				b.Node("Concat", onnx.Attributes{"axis", 0}, batch, b.Ints(size, size)),
			)
		}
		return b.Node("Flatten", nil, to(to(to(onnx.Input, 26), 22), 14))
	}
	return []runtimeCase{
		{"a built-in CNN", images, "cnn: {channels: [2], hidden: [8]}", pictures},
		{"a built-in ResNet", images, "resnet: {width: 2}", pictures},
		{"a CNN in training mode", images, exported("cnn_b"), pictures},
		{"a plain export", images, exported("cnn_default"), pictures},
		{"every kind of window", images, exported("windows_a"), pictures},
		{"channels last", images, denseAfter(t, graph.Shape{32, 32, 3}, 0, 3072, 3, flat), pictures},
		{"flattened images", images, denseAfter(t, graph.Shape{3072}, 0, 3072, 3, plain), pictures},
		{"uneven resizing", images, denseAfter(t, graph.Shape{3, 32, 32}, 0, 3*14*14, 3, resized), pictures},
		{"every function", vectors, exported("functions_a"), rows},
		{"attention on a fixed batch", vectors, exported("encoder_fixed"), rows},
		{
			"a fixed batch in parts",
			vectors + ", normalize: {mean: [1], std: [2]}",
			denseAfter(t, graph.Shape{6}, 4, 6, 3, sideways),
			rows,
		},
		{
			"two labels in parts",
			reals + ", standardize_labels: true",
			denseAfter(t, graph.Shape{6}, 4, 6, 2, sideways),
			realRows,
		},
		{"two labels", reals, "mlp: {}", realRows},
		{"prices", prices, "linear: {}", houses},
		{"prices in a graph", prices + scaled, denseAfter(t, graph.Shape{2}, 1, 2, 1, plain), houses},
		{"times", stamped, "mlp: {}", stamps},
		{"times in a graph", stamped + scaled, denseAfter(t, graph.Shape{2}, 0, 2, 1, plain), stamps},
	}
}

type prediction struct {
	Classes               []string
	Probabilities, Values []float64
}

// agrees reports whether a prediction of assay predict matches the raw outputs that onnxruntime gave. The test's
// classes are named by their numbers.
func (p prediction) agrees(outputs []float64) bool {
	near := func(a, b float64) bool { return math.Abs(a-b) <= 1e-4*max(math.Abs(b), 1) }
	if len(p.Classes) == 0 {
		return slices.EqualFunc(outputs, p.Values, near)
	}
	var sum float64
	for _, logit := range outputs {
		sum += math.Exp(logit - slices.Max(outputs))
	}
	return p.Classes[0] == fmt.Sprint(slices.Index(outputs, slices.Max(outputs))) && near(1/sum, p.Probabilities[0])
}

func TestONNXRuntimeGivesPredictsAnswers(t *testing.T) {
	python := jobtest.Python(t, "onnx", "onnxruntime")
	cases, args := runtimeCases(t, python), []string{"run_onnx.py", "run"}
	var wanted [][]prediction
	for _, c := range cases {
		out := t.TempDir()
		file := jobtest.File(
			t,
			fmt.Sprintf("dataset: {%s}\nmodel: {%s}\nrounds: 3\nslots: 1\nbatch_size: 8", c.dataset, c.model),
		)
		assay[job](t, "train", file, "--out", out)
		wanted = append(wanted, assay[struct{ Predictions []prediction }](t, "predict", out, c.rows).Predictions)
		args = append(args, filepath.Join(out, "model.onnx"), c.rows)

		data, err := os.ReadFile(filepath.Join(out, "model.onnx"))
		jobtest.Check(t, err)
		m, err := onnx.Parse(data)
		jobtest.Check(t, err)
		for _, word := range []string{"shift", "scale", "offsets", "mean", "deviation"} {
			if card := m.Metadata("assay"); card == "" || strings.Contains(card, word) {
				t.Errorf("%s: the metadata is missing, or lists a %s: %s", c.name, word, card)
			}
		}
	}
	all := decode[[][][][]float64](t, output(t, exec.Command(python, args...)))
	for i, c := range cases {
		for run, rows := range all[i] {
			if len(rows) < 12 || !slices.EqualFunc(wanted[i], rows, prediction.agrees) {
				t.Errorf(
					"%s, batch size number %d: onnxruntime gives %v, and assay predict %v",
					c.name,
					run,
					rows,
					wanted[i],
				)
			}
		}
	}
}
