package modeltest

import (
	"bytes"
	_ "embed"
	"encoding/json"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/assay/assay/internal/data/modelfolder"
	"github.com/assay/assay/internal/data/modelindex"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/testkit/jobtest"
)

var (
	//go:embed answer.py
	answerScript string
	//go:embed reference.py
	referenceScript string
)

// Python returns a Python interpreter that has torch, transformers and peft, or else calls jobtest.Lacking.
func Python(t testing.TB) string {
	t.Helper()
	return jobtest.Python(t, "torch", "transformers", "peft")
}

// runScript runs a script on one thread, without the Hub, and decodes the JSON that it prints.
func runScript(t testing.TB, script, input string, into any, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), Python(t), append([]string{"-c", script}, args...)...)
	var log bytes.Buffer
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), &log
	cmd.Env = append(cmd.Environ(), "HF_HUB_OFFLINE=1", "HF_HUB_DISABLE_PROGRESS_BARS=1", "OMP_NUM_THREADS=1")
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("Python: %v\n%s", err, &log)
	}
	jobtest.Check(t, json.Unmarshal(output, into))
}

// A Request asks the model or the adapter in a folder for an answer to each prompt.
type Request struct {
	Folder  string   `json:"folder"`
	Prompts []string `json:"prompts"`
	// Length is the most tokens in an answer, or 0 for a classifier.
	Length int `json:"length"`
}

// An Answer is a model's greedy text, or a classifier's class with its probability. Its JSON has the members that assay
// predict prints for a text.
type Answer struct {
	Text        string  `json:"text"`
	PromptIDs   []int32 `json:"prompt_ids"`
	OutputIDs   []int32 `json:"output_ids"`
	Probability float64 `json:"probability"`
}

// Ask has transformers and peft load each request's folder in float32, and returns their answers to its prompts.
// Starting Python takes seconds, so ask everything in one call.
func Ask(t testing.TB, requests ...Request) (answers [][]Answer) {
	t.Helper()
	runScript(t, answerScript, encode(t, requests), &answers)
	return answers
}

// A ReferenceRun is the result of training with transformers and peft.
type ReferenceRun struct {
	// Losses holds the training loss of each round.
	Losses           []float64
	Validation, Test training.Score
	// Folder is where save_pretrained has saved the model or the adapter.
	Folder string
}

// Reference trains a job with transformers and peft: from the job's own initial weights, on its batches, and with its
// optimizer, schedule and clipping. base is the folder of the job's model, or its name in the Hub's cache.
func Reference(t testing.TB, j *jobtest.Job, base string) ReferenceRun {
	t.Helper()
	if j.Local.Steps > 0 || j.Encoding != nil || j.Spec.GetAggregation().GetMean() == nil ||
		len(j.Spec.GetModel().GetFreeze()) > 0 {
		t.Fatal("the reference has no local steps, encoding, robust rule or freeze")
	}
	type round struct {
		Factor   float64            `json:"factor"`
		Examples []referenceExample `json:"examples"`
	}
	rounds, reader := make([]round, j.Rounds), dataset.NewReader(j.Data, j.Fetch, jobtest.Engine(t))
	order := dataset.Order{Seed: j.Seed, Rows: j.Data.Train.Rows, Slots: j.Slots, BatchSize: j.BatchSize}
	read := func(split dataset.Split, row int) []referenceExample {
		batch := dataset.NewTokenBatch(j.Data.Inputs())
		jobtest.Check(t, reader.ReadTokens(split, []int{row}, batch))
		return examplesIn(batch)
	}
	for i := range rounds {
		rounds[i].Factor = j.Schedule.Factor(i, j.Rounds)
		for slot := range j.Slots {
			for _, row := range order.Batch(i, slot) {
				rounds[i].Examples = append(rounds[i].Examples, read(dataset.Train, row)...)
			}
		}
	}
	optimizer, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(j.Spec.GetOptimizer())
	jobtest.Check(t, err)
	run := ReferenceRun{Folder: filepath.Join(t.TempDir(), "reference")}
	plan := object{
		"base": base, "start": saveStart(t, j), "out": run.Folder, "is_adapter": j.Spec.GetModel().GetLora() != nil,
		"classes": len(j.Data.Classes), "optimizer": json.RawMessage(optimizer), "clip_norm": j.ClipNorm,
		"rounds": rounds,
	}
	for _, split := range []dataset.Split{dataset.Validation, dataset.Test} {
		var examples []referenceExample
		for row := range j.Data.Part(split).Rows {
			examples = append(examples, read(split, row)...)
		}
		plan[split.String()] = examples
	}
	runScript(t, referenceScript, "", &run, Write(t, t.TempDir(), "plan.json", encode(t, plan)))
	return run
}

// A referenceExample has a target for each token, which is -1 where the token is not trained.
type referenceExample struct {
	IDs     []int32 `json:"ids"`
	Targets []int32 `json:"targets"`
}

// examplesIn unpacks one row, and leaves out its padding.
func examplesIn(row dataset.TokenBatch) (examples []referenceExample) {
	var (
		e         referenceExample
		isTrained bool
	)
	for i, id := range row.IDs {
		e.IDs, e.Targets = append(e.IDs, int32(id)), append(e.Targets, int32(row.Targets[i]))
		isTrained = isTrained || row.Targets[i] >= 0
		if i+1 == len(row.IDs) || row.Positions[i+1] == 0 {
			if isTrained {
				examples = append(examples, e)
			}
			e, isTrained = referenceExample{}, false
		}
	}
	return examples
}

// saveStart saves the adapter or the model that a job starts from, and returns its folder.
func saveStart(t testing.TB, j *jobtest.Job) string {
	hash, err := blob.ParseHash(j.Spec.GetModel().GetPretrained().GetHash())
	jobtest.Check(t, err)
	index, err := modelindex.Load(hash, j.Fetch)
	jobtest.Check(t, err)
	start, dir := modelfolder.Tuned{Model: j.Model.Pretrained, Classes: j.Data.Classes}, t.TempDir()
	start.Files, err = index.ReadFiles(j.Fetch)
	jobtest.Check(t, err)
	start.Weights, err = j.Model.Start(j.Seed, j.Fetch)
	jobtest.Check(t, err)
	jobtest.Check(t, start.Save(dir, j.Fetch))
	return dir
}
