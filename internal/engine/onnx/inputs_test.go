package onnx_test

import (
	"fmt"
	"math"
	"path/filepath"
	"strings"
	"testing"

	"github.com/assay/assay/internal/data/tensorfile"
	"github.com/assay/assay/internal/engine/predict"
	"github.com/assay/assay/internal/testkit/jobtest"
)

// severalJob returns a job on the fixtures that testdata/several.py writes. Its 7 test rows do not fill a batch.
func severalJob(t *testing.T, model, dataset, loss string) string {
	dir, err := filepath.Abs("testdata")
	jobtest.Check(t, err)
	return fmt.Sprintf("model: {onnx: {path: %q}}\ndataset: {source: %q, %s}\nloss: {%s}\n"+
		"rounds: 5\nslots: 1\nbatch_size: 12\noptimizer: {sgd: {lr: 0.1}}\n",
		filepath.Join(dir, model+".onnx"), filepath.Join(dir, "several.npz"), dataset, loss)
}

func TestSeveralInputsTrainAsInPyTorch(t *testing.T) {
	want, err := tensorfile.Open("testdata/several.safetensors")
	jobtest.Check(t, err)
	defer want.Close()
	for name, text := range map[string]string{
		"a named loss":                   severalJob(t, "several", "inputs: [mask, ids]", ""),
		"its own loss, with labels":      severalJob(t, "several_loss", "inputs: [ids, mask]", "graph: {}"),
		"its own loss, with only inputs": severalJob(t, "several_loss", "inputs: [y, ids, mask]", ""),
	} {
		job := jobtest.Load(t, text)
		result := job.Train(t)
		got := map[string][]float32{"test_loss": {float32(result.Test.Loss)}}
		for i, part := range job.Model.Split(result.Weights) {
			got[job.Model.Tensors[i].Name] = part
		}
		for _, stored := range want.Tensors {
			if d := differs(tensor{nil, got[stored.Name]}, tensor{nil, stored.Floats()}, 2e-6); d != "" {
				t.Errorf("%s: %s: %s", name, stored.Name, d)
			}
		}
		_, err := predict.New(job.Model.ONNX(result.Weights), jobtest.CPU(t))
		if err == nil || !strings.Contains(err.Error(), "several inputs") {
			t.Errorf("%s: predicting gives %v", name, err)
		}
	}
}

func TestInputsAndLossesThatDoNotFitAreRefused(t *testing.T) {
	const two = "inputs: [ids, mask]"
	wantRefusal(t, severalJob(t, "several", "inputs: [ids]", ""), `none named "mask"`, "dataset.inputs")
	wantRefusal(t, severalJob(t, "several_loss", two, ""), `none named "y"`)
	wantRefusal(t, severalJob(t, "several", "inputs: [ids, mask, y]", "mse: {}"), "loss.mse", "needs labels")
	wantRefusal(t, severalJob(t, "several", "inputs: [ids, mask, y]", "graph: {output: logits}"), `has the input "y"`)
	wantRefusal(t, severalJob(t, "several", two, "graph: {}"), "loss.graph.output", "logits")
	wantRefusal(t, severalJob(t, "several", two, "graph: {output: logits}"), "[12 3]", "one number")
	wantRefusal(t, severalJob(t, "several", two+", normalize: {mean: [1], std: [2]}", ""), "dataset", "cannot scale")
	wantRefusal(t, "dataset: {name: mnist-small}\nmodel: {linear: {}}\nloss: {graph: {}}", "must be an ONNX file")
}

func TestEachFullBatchOfTestRowsIsProbed(t *testing.T) {
	text := severalJob(t, "several_loss", "inputs: [y, ids, mask]", "")
	text = strings.Replace(text, "batch_size: 12", "batch_size: 3", 1)
	job := jobtest.Load(t, text)
	probes, err := job.Probe(jobtest.CPU(t), job.Fetch)
	jobtest.Check(t, err)
	if len(probes) != 2 || probes[0].Loss == probes[1].Loss || probes[0].Loss != probes[0].EvaluationLoss {
		t.Fatalf("the 7 test rows give the probes %+v", probes)
	}
	// Under cross-entropy, the gradient of the last bias sums to zero, and is not zero itself.
	bias := probes[0].Gradients[len(job.Model.Tensors)-1]
	if len(bias) != 3 || bias[0] == 0 || math.Abs(float64(bias[0]+bias[1]+bias[2])) > 1e-6 {
		t.Errorf("the gradient of the bias is %v", bias)
	}
}
