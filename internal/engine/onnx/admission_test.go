package onnx_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/onnx"
	"github.com/assay/assay/internal/engine/onnx/onnxpb"
	"github.com/assay/assay/internal/engine/predict"
	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/testkit/jobtest"
)

func wantRefusal(t *testing.T, job string, says ...string) {
	t.Helper()
	_, err := jobtest.Try(t, job)
	if err == nil || slices.ContainsFunc(says, func(part string) bool { return !strings.Contains(err.Error(), part) }) {
		t.Errorf("got %v, want %q", err, says)
	}
}

// mixers are ways in which the rows of a batch can interact. Each keeps the shape of a batch of rows of 6.
var mixers = map[string]func(b *onnx.Builder) string{
	"contrastive": func(b *onnx.Builder) string {
		similar := b.Node("MatMul", nil, onnx.Input, b.Node("Transpose", nil, onnx.Input))
		return b.Node("MatMul", nil, b.Node("Softmax", nil, similar), onnx.Input)
	},
	"centred on the batch": func(b *onnx.Builder) string {
		return b.Node("Sub", nil, onnx.Input, b.Node("ReduceMean", nil, onnx.Input, b.Ints(0)))
	},
	"summed up the batch": func(b *onnx.Builder) string {
		return b.Node("CumSum", onnx.Attributes{"reverse", 1}, onnx.Input, b.Ints(0))
	},
	"contrastive by Einsum": func(b *onnx.Builder) string {
		return b.Node("Einsum", onnx.Attributes{"equation", "ai,bi,bj->aj"}, onnx.Input, onnx.Input, onnx.Input)
	},
	"recurrent over the batch": func(b *onnx.Builder) string {
		weights := b.Tensor(onnx.Tensor{Name: "weight", Shape: graph.Shape{1, 6, 6}})
		steps := b.Node("Unsqueeze", nil, onnx.Input, b.Ints(1))
		return b.Node("Flatten", nil, b.Node("RNN", onnx.Attributes{"direction", "reverse"}, steps, weights, weights))
	},
	"whitened by the batch": func(b *onnx.Builder) string {
		gram := b.Node("MatMul", nil, b.Node("Transpose", nil, onnx.Input), onnx.Input)
		return b.Node("MatMul", nil, onnx.Input, gram)
	},
}

func TestAFixedBatchWhoseRowsInteractIsRefused(t *testing.T) {
	for name, mix := range mixers {
		for _, fixed := range []int64{1, 4} {
			t.Run(fmt.Sprint(name, fixed), func(t *testing.T) {
				path := built(t, graph.Shape{6}, fixed, func(b *onnx.Builder) { dense(b, mix(b), 6) })
				advice := fmt.Sprint("set batch_size to ", fixed)
				wantRefusal(t, jobOn(t, "table.npz", path, "batch_size: 8"), "interact", advice)

				// The advice works, and a job that was accepted with the other size still opens.
				job := jobtest.Load(t, jobOn(t, "table.npz", path, fmt.Sprint("batch_size: ", fixed)))
				stored := proto.CloneOf(job.Spec)
				stored.BatchSize, stored.GetModel().GetOnnx().Revision = new(uint32(8)), nil
				_, err := jobspec.Reopen(stored, job.Data, job.Fetch)
				jobtest.Check(t, err)

				p, err := predict.New(job.Model.ONNX(job.Initial().Weights), jobtest.CPU(t))
				jobtest.Check(t, err)
				defer p.Close()
				if _, err := p.Row([]float32{0.1, 0.2, 0.3, 0, 0, 0}); (err != nil) != (fixed > 1) {
					t.Errorf("predicting one row: %v", err)
				}
			})
		}
	}
}

func TestAFixedBatchWhoseRowsStayApartTakesAnySize(t *testing.T) {
	train := func(fixed int64) []float32 {
		path := built(t, graph.Shape{6}, fixed, func(b *onnx.Builder) {
			// The batch is the second axis for a while, and then the inner part of the first.
			x := b.Node("Reshape", nil, b.Node("Transpose", nil, onnx.Input), b.Ints(-1, 1))
			x = b.Node("Reshape", nil, b.Node("Tanh", nil, x), b.Ints(6, -1))
			dense(b, b.Node("Transpose", nil, b.Node("Softmax", onnx.Attributes{"axis", 0}, x)), 6)
		})
		job := jobtest.Load(t, jobOn(t, "table.npz", path, "batch_size: 8\noptimizer: {sgd: {lr: 0.5}}"))
		return job.Train(t).Weights
	}
	if difference := differs(tensor{nil, train(4)}, tensor{nil, train(0)}, 1e-4); difference != "" {
		t.Error(difference)
	}
}

func TestFoldedBatchNormIsRefusedUnlessAccepted(t *testing.T) {
	path := fixture(t, "cnn_default.onnx")
	wantRefusal(t, jobOn(t, "images.npz", path, ""), "folded BatchNorm", "optimize=False", "accept_folded: true")
	older := changed(t, read(t, "cnn_b.onnx"), func(m *onnxpb.Model) {
		nodes := m.GetGraph().GetNode()
		conv := nodes[slices.IndexFunc(nodes, func(n *onnxpb.Node) bool { return n.GetOpType() == "Conv" })]
		for _, weights := range m.GetGraph().GetInitializer() {
			if weights.GetName() == conv.GetInput()[1] {
				weights.Name = new("onnx::Conv_31") // as the older exporter names what it has folded
			}
		}
		conv.Input[1] = "onnx::Conv_31"
	})
	wantRefusal(t, jobOn(t, "images.npz", older, ""), "folded BatchNorm")

	accepting := strings.Replace(jobOn(t, "images.npz", path, ""), "{path:", "{accept_folded: true, path:", 1)
	job := jobtest.Load(t, accepting)
	stored := job.Spec.GetModel().GetOnnx()
	stored.AcceptFolded, stored.Revision = nil, nil
	if _, err := jobspec.Reopen(job.Spec, job.Data, job.Fetch); err != nil {
		t.Errorf("a stored job: %v", err)
	}
}

func TestAnIDOutsideItsTableIsNamed(t *testing.T) {
	embedding := built(t, graph.Shape{2}, 0, func(b *onnx.Builder) {
		item := cast(b, b.Node("Gather", onnx.Attributes{"axis", 1}, onnx.Input, b.Ints(1)), int64Type)
		table := b.Tensor(onnx.Tensor{Name: "items", Shape: graph.Shape{30, 2}})
		b.Node("Flatten", nil, b.Node("Gather", nil, table, item))
	})
	jobWith := func(id int) string {
		table := "user,item,label\n"
		for i := range 30 {
			item := i
			if i == 17 {
				item = id
			}
			table += fmt.Sprintf("%d,%d,%s\n", 1000+i, item, []string{"no", "yes"}[i%2])
		}
		source := t.TempDir() + "/ratings.csv"
		jobtest.Check(t, os.WriteFile(source, []byte(table), 0o644))
		return fmt.Sprintf("dataset: {source: %q}\nmodel: {onnx: {path: %q}}\nslots: 1\nrounds: 1", source, embedding)
	}
	for _, id := range []int{30, 99999, -100} {
		wantRefusal(t, jobWith(id),
			fmt.Sprintf("[1017, %d]: the row has the id %[1]d,", id), `the table "items" has 30 rows`)
	}
	job := jobtest.Load(t, jobWith(29))
	p, err := predict.New(job.Model.ONNX(job.Initial().Weights), jobtest.CPU(t))
	jobtest.Check(t, err)
	defer p.Close()
	if _, err := p.Row([]float32{1, 31}); err == nil || !strings.Contains(err.Error(), "the id 31") {
		t.Errorf("predicting: %v", err)
	}
}

func TestPixelsDoNotGoIntoAnInputOfWholeNumbers(t *testing.T) {
	path := built(t, graph.Shape{3072}, 0, func(b *onnx.Builder) { dense(b, cast(b, onnx.Input, 1), 3072) })
	file, err := os.ReadFile(path)
	jobtest.Check(t, err)
	path = changed(t, file, func(m *onnxpb.Model) {
		m.GetGraph().GetInput()[0].GetType().GetTensorType().ElemType = new(int32(uint8Type))
	})
	wantRefusal(t, jobOn(t, "images.npz", path, ""), "float32 input")
}

func TestAnExportedModelKeepsItsScalingInTheNextJob(t *testing.T) {
	const normalize = "normalize: {mean: [0.4, 0.5, 0.6], std: [0.1, 0.2, 0.3]}"
	jobOf := func(scaling, model string) *jobtest.Job {
		const text = "dataset: {source: %q, %s}\nmodel: {%s}\nslots: 1\nrounds: 1\noptimizer: {sgd: {lr: 0}}"
		return jobtest.Load(t, fmt.Sprintf(text, fixture(t, "images.npz"), scaling, model))
	}
	first := jobOf(normalize, "cnn: {channels: [2], hidden: [4]}")
	want, file := first.Train(t), t.TempDir()+"/model.onnx"
	exported := first.Model.ONNX(want.Weights)
	jobtest.Check(t, os.WriteFile(file, exported, 0o644))
	for _, scaling := range []string{"", normalize} {
		next := jobOf(scaling, fmt.Sprintf("onnx: {path: %q}", file))
		if got := next.Train(t); got.Test.Loss != want.Test.Loss {
			t.Errorf("with {%s} the test loss is %g, want %g", scaling, got.Test.Loss, want.Test.Loss)
		}
	}
}

func TestAnExponentOfTheModulesOwnIsLearnt(t *testing.T) {
	file, err := os.ReadFile(built(t, graph.Shape{6}, 0, func(b *onnx.Builder) {
		exponent := b.Tensor(onnx.Tensor{Name: "pool.weight", Shape: graph.Shape{6}})
		dense(b, b.Node("Pow", nil, b.Node("Exp", nil, onnx.Input), exponent), 6)
	}))
	jobtest.Check(t, err)
	path := changed(t, file, func(m *onnxpb.Model) { m.ProducerName = new("pytorch") })
	job := jobtest.Load(t, jobOn(t, "table.npz", path, ""))
	if job.Model.Size() != 6+6*3 || slices.Equal(job.Train(t).Weights[:6], job.Initial().Weights[:6]) {
		t.Errorf("it trains only %v", job.Model.Tensors)
	}
	job.Spec.GetModel().GetOnnx().Revision = nil
	stored, err := jobspec.Reopen(job.Spec, job.Data, job.Fetch)
	jobtest.Check(t, err)
	if stored.Model.Size() != 6*3 {
		t.Errorf("a job of revision 1 has other weights than it had: %v", stored.Model.Tensors)
	}
}
