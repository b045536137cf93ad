package onnx_test

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/internal/data/onnxfile"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/graph/cpu"
	"github.com/assay/assay/internal/engine/onnx"
	"github.com/assay/assay/internal/engine/onnx/onnxpb"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/testkit/jobtest"
)

// changed writes a copy of a model with a change applied, and returns the copy's path.
func changed(t *testing.T, data []byte, change func(m *onnxpb.Model)) string {
	m, path := new(onnxpb.Model), filepath.Join(t.TempDir(), "net.onnx")
	jobtest.Check(t, proto.Unmarshal(data, m))
	change(m)
	data, err := proto.Marshal(m)
	jobtest.Check(t, err)
	jobtest.Check(t, os.WriteFile(path, data, 0o644))
	return path
}

func read(t testing.TB, name string) []byte {
	data, err := os.ReadFile(fixture(t, name))
	jobtest.Check(t, err)
	return data
}

func jobOn(t *testing.T, data, model, settings string) string {
	return fmt.Sprintf("dataset: {source: %q}\nmodel: {onnx: {path: %q}}\nslots: 1\nrounds: 3\n%s",
		fixture(t, data), model, settings)
}

// built writes a model that has the given nodes and small fixed weights, and returns its path. The model is fixed to
// the given batch size, or takes any if batch is 0.
func built(t *testing.T, row graph.Shape, batch int64, nodes func(b *onnx.Builder)) string {
	var b onnx.Builder
	nodes(&b)
	m := b.Model(row, nil, false)
	weights := m.Weights()
	for i := range weights {
		weights[i] = float32(math.Sin(float64(i))) / 8
	}
	return changed(t, m.Encode(weights, "", ""), func(m *onnxpb.Model) {
		if batch > 0 {
			first := m.GetGraph().GetInput()[0].GetType().GetTensorType().GetShape().GetDim()[0]
			first.Value = &onnxpb.Dimension_DimValue{DimValue: batch}
		}
	})
}

func dense(b *onnx.Builder, x string, inputs int) string {
	return b.Node("MatMul", nil, x, b.Tensor(onnx.Tensor{Name: "w", Shape: graph.Shape{inputs, 3}}))
}

func TestWhatCannotTrainIsRefusedWithTheCause(t *testing.T) {
	// mlp returns a job whose model is an MLP with a change to its graph.
	mlp := func(change func(g *onnxpb.Graph)) string {
		path := changed(t, read(t, "mlp_b.onnx"), func(m *onnxpb.Model) { change(m.GetGraph()) })
		return jobOn(t, "table.npz", path, "")
	}
	oldOpset := changed(t, read(t, "mlp_b.onnx"), func(m *onnxpb.Model) { m.OpsetImport[0].Version = new(int64(11)) })
	huge := built(t, graph.Shape{6}, 0, func(b *onnx.Builder) {
		b.Node("Expand", nil, dense(b, onnx.Input, 6), b.Ints(1<<20, 1<<20, 1, 1))
	})
	for _, c := range []struct{ job, want string }{
		{
			mlp(func(g *onnxpb.Graph) {
				g.Node[0].OpType, g.Node[2].Domain, g.Node[3].OpType = new("STFT"), new("com.example"), new("STFT")
			}),
			`unsupported operators: STFT (node "/0/Gemm", "/3/Gemm"), com.example.Relu (node "/2/Relu")`,
		},
		{
			jobOn(t, "images.npz", fixture(t, "mlp_a.onnx"), ""),
			"takes rows of shape [6], and the data's have the shape [3 32 32]",
		},
		{
			jobOn(t, "table.npz", fixture(t, "mse_b.onnx"), ""),
			"gives the shape [32 2], and cross_entropy on these labels takes [32 3]",
		},
		{jobOn(t, "pairs.npz", fixture(t, "binary_b.onnx"), ""), "set loss to {binary_cross_entropy: {}}"},
		{
			jobOn(t, "table.npz", fixture(t, "mlp_b.onnx"), "batch_size: 1"),
			"(BatchNormalization): it has one value for each channel",
		},
		{jobOn(t, "table.npz", fixture(t, "text.txt"), ""), "not an ONNX model"},
		{
			mlp(func(g *onnxpb.Graph) { g.Input = append(g.Input, &onnxpb.ValueInfo{Name: new("mask")}) }),
			"the model has 2 inputs",
		},
		{mlp(func(g *onnxpb.Graph) { g.Initializer[0].Dims[0] = 1 << 20 }), "do not fill the shape"},
		{mlp(func(g *onnxpb.Graph) { slices.Reverse(g.GetNode()) }), "not made by an earlier node"},
		{mlp(func(g *onnxpb.Graph) { g.Node = slices.Repeat([]*onnxpb.Node{{}}, 1<<16+1) }), "the limit is 65536"},
		{mlp(func(g *onnxpb.Graph) { g.Node[0].Output[0] = "1.running_mean" }), "has been made before"},
		{jobOn(t, "table.npz", oldOpset, ""), "the model has opset 11"},
		{jobOn(t, "table.npz", huge, ""), "past the limit of 2^32 values"},
	} {
		if _, err := jobtest.Try(t, c.job); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got  %v\nwant %s", err, c.want)
		}
	}
	_, err := onnx.Parse(bytes.Repeat([]byte{0x42, 0}, 1<<23))
	if err == nil || !strings.Contains(err.Error(), "fields") {
		t.Errorf("millions of empty messages: %v", err)
	}
}

func TestExternalDataStaysInTheModelsFolder(t *testing.T) {
	outside := fixture(t, "cnn_default.onnx.data")
	for _, location := range []string{outside, "../cnn_default.onnx.data", "link", "missing", ""} {
		path := changed(t, read(t, "cnn_default.onnx"), func(m *onnxpb.Model) {
			for _, tensor := range m.GetGraph().GetInitializer() {
				tensor.ExternalData = append(tensor.ExternalData, &onnxpb.Entry{Key: new("location"), Value: &location})
			}
		})
		data := read(t, "cnn_default.onnx.data")
		jobtest.Check(t, os.WriteFile(filepath.Join(path, "../../cnn_default.onnx.data"), data, 0o644))
		jobtest.Check(t, os.Symlink(outside, filepath.Join(path, "../link")))
		if _, err := onnxfile.Read(path); err == nil || !strings.Contains(err.Error(), "model's folder") {
			t.Errorf("%q: %v", location, err)
		}
	}
	_, err := onnx.Parse(read(t, "cnn_default.onnx"))
	if err == nil || !strings.Contains(err.Error(), "in another file") {
		t.Errorf("a server took a model with external data: %v", err)
	}
}

// Each case of this test is one network written in two ways, which must train to the same model.
func TestOtherLayoutsGiveTheSameModel(t *testing.T) {
	flat := func(b *onnx.Builder, x string) string { return dense(b, b.Node("Flatten", nil, x), 3*32*32) }
	// At a batch of one, this drops the batch's axis. Stretching it would sum over all rows.
	centred := func(b *onnx.Builder) {
		x := b.Node("Reshape", nil, onnx.Input, b.Ints(6))
		x = b.Node("Sub", nil, x, b.Node("ReduceMean", nil, x, b.Ints(0)))
		dense(b, b.Node("Reshape", nil, x, b.Ints(1, 6)), 6)
	}
	for name, c := range map[string]struct{ data, plain, other string }{
		"Keras": {
			"images.npz",
			built(t, graph.Shape{3, 32, 32}, 0, func(b *onnx.Builder) { flat(b, onnx.Input) }),
			built(t, graph.Shape{32, 32, 3}, 0, func(b *onnx.Builder) {
				channelsFirst := b.Node("Transpose", onnx.Attributes{"perm", []int{0, 3, 1, 2}}, onnx.Input)
				b.Node("Softmax", nil, flat(b, channelsFirst))
			}),
		},
		"flattened, and fixed to 5 rows": {
			"images.npz",
			built(t, graph.Shape{3, 32, 32}, 0, func(b *onnx.Builder) { flat(b, onnx.Input) }),
			built(t, graph.Shape{3072}, 5, func(b *onnx.Builder) {
				dense(b, b.Node("Reshape", nil, onnx.Input, b.Ints(5, 3072)), 3072)
			}),
		},
		"fixed, with the batch second for a while": {
			"table.npz",
			built(t, graph.Shape{6}, 0, func(b *onnx.Builder) { dense(b, onnx.Input, 6) }),
			built(t, graph.Shape{6}, 1, func(b *onnx.Builder) {
				column := b.Node("Reshape", nil, b.Node("Transpose", nil, onnx.Input), b.Ints(-1))
				dense(b, b.Node("Transpose", nil, b.Node("Reshape", nil, column, b.Ints(6, -1))), 6)
			}),
		},
		"fixed so that rows would mix": {
			"table.npz",
			built(t, graph.Shape{6}, 0, func(b *onnx.Builder) {
				dense(b, b.Node("Sub", nil, onnx.Input, b.Node("ReduceMean", nil, onnx.Input, b.Ints(1))), 6)
			}),
			built(t, graph.Shape{6}, 1, centred),
		},
	} {
		const settings = "optimizer: {sgd: {lr: 0.01}}"
		want := jobtest.Load(t, jobOn(t, c.data, c.plain, settings)).Train(t)
		got := jobtest.Load(t, jobOn(t, c.data, c.other, settings)).Train(t)
		near := func(a, b float32) bool { return math.Abs(float64(a-b)) < 1e-6 }
		if !slices.EqualFunc(got.Weights, want.Weights, near) || math.Abs(got.Test.Loss-want.Test.Loss) > 1e-5 {
			t.Errorf("%s: a test loss of %g, want %g", name, got.Test.Loss, want.Test.Loss)
		}
	}
}

func TestALastSigmoidIsNotAppliedTwice(t *testing.T) {
	loss := func(last ...string) float64 {
		return jobtest.Load(t, jobOn(t, "pairs.npz", built(t, graph.Shape{6}, 0, func(b *onnx.Builder) {
			y := b.Node("MatMul", nil, onnx.Input, b.Tensor(onnx.Tensor{Name: "w", Shape: graph.Shape{6, 1}}))
			for _, op := range last {
				y = b.Node(op, nil, y)
			}
		}), "loss: {binary_cross_entropy: {}}")).Train(t).Test.Loss
	}
	if got, want := loss("Sigmoid", "Squeeze", "Identity"), loss(); got != want {
		t.Errorf("a loss of %g, want %g", got, want)
	}
}

func TestTheScalingOfTheInputIsNoParameterAndAnUnclearTensorIsAskedAbout(t *testing.T) {
	job := jobOn(t, "table.npz", built(t, graph.Shape{6}, 0, func(b *onnx.Builder) {
		x := b.Node("Sub", nil, onnx.Input, b.Tensor(onnx.Tensor{Name: "mean", Shape: graph.Shape{6}}))
		b.Node("Add", nil, dense(b, x, 6), b.Tensor(onnx.Tensor{Name: "offset", Shape: graph.Shape{3}}))
	}), "")
	wantRefusal(t, job, `parameters or buffers: "offset";`)
	choices := map[string]bool{"{onnx: {parameters: [offset], ": true, "{freeze: [offset], onnx: {": false}
	for choice, trains := range choices {
		j := jobtest.Load(t, strings.Replace(job, "{onnx: {", choice, 1))
		moved := !slices.Equal(j.Train(t).Weights[6*3:], j.Initial().Weights[6*3:])
		if j.Model.Size() != 21 || moved != trains {
			t.Errorf("with %s it has %v, and the offset moved: %v", choice, j.Model.Tensors, moved)
		}
	}
}

// What an earlier task left in a worker's memory must never reach a result, or two honest
// workers would differ.
func TestAShortBatchDoesNotDependOnEarlierTasks(t *testing.T) {
	job := jobtest.Load(t, jobOn(t, "table.npz", built(t, graph.Shape{6}, 0, func(b *onnx.Builder) {
		dense(b, b.Node("Sub", nil, onnx.Input, b.Node("ReduceMean", nil, onnx.Input, b.Ints(0))), 6)
	}), ""))
	var results []training.Update
	for _, tasks := range [][]training.Task{job.Evaluation(), append(job.Round(0, 0), job.Evaluation()...)} {
		executor := job.NewExecutor(jobtest.CPU(t), job.Fetch)
		for _, task := range tasks {
			update, err := executor.Run(job.Initial().Weights, task, nil)
			jobtest.Check(t, err)
			results = append(results, update)
		}
		executor.Close()
	}
	if !slices.Equal(results[0], results[2]) {
		t.Errorf("%v, and after another task %v", results[0], results[2])
	}
}

func TestDropout(t *testing.T) {
	var b onnx.Builder
	b.Node("Dropout", nil, onnx.Input, b.Number(0.25), b.Number(1))
	m := b.Model(graph.Shape{10_000}, nil, false)
	drop := func(training bool, counter ...float32) []float32 {
		var g graph.Graph
		result, err := m.Apply(&g, onnx.Call{
			X: g.Input(0, graph.Shape{1, 10_000}), Training: training,
			Counter: g.Input(1, graph.Shape{graph.CounterSize}),
		})
		jobtest.Check(t, err)
		plan, err := g.Plan(result.Y)
		jobtest.Check(t, err)
		p, err := cpu.Backend{Engine: jobtest.Engine(t)}.Load(plan)
		jobtest.Check(t, err)
		y := make([]float32, 10_000)
		jobtest.Check(t, errors.Join(p.Set(0, slices.Repeat([]float32{3}, 10_000)), p.Set(1, counter), p.Run(y)))
		return y
	}
	first := drop(true, 0, 0, 0)
	dropped := slices.Index(slices.Sorted(slices.Values(first)), 4)
	if dropped < 2350 || dropped > 2650 || slices.Max(first) != 4 {
		t.Errorf("%d of 10,000 were dropped, and the rest became %g", dropped, slices.Max(first))
	}
	if slices.Equal(first, drop(true, 1, 0, 0)) || slices.Equal(first, drop(true, 0, 1, 0)) ||
		slices.Equal(first, drop(true, 0, 0, 1)) {
		t.Error("another round or slot dropped the same values")
	}
	if !slices.Equal(first, drop(true, 0, 0, 0)) || slices.Min(drop(false, 0, 0, 0)) != 3 {
		t.Error("it is not repeatable, or drops in an evaluation")
	}
}
