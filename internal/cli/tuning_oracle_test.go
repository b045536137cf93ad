package cli

import (
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"testing"

	"github.com/assay/assay/internal/testkit/hubtest"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/testkit/modeltest"
)

// predictAsAnswer runs assay predict as a request of modeltest.Ask would.
func predictAsAnswer(t *testing.T, r modeltest.Request, prompt string) modeltest.Answer {
	result := succeed(t, "predict", r.Folder, prompt, "--length", fmt.Sprint(r.Length))
	if r.Length > 0 {
		return modeltest.Answer{
			Text:      result["text"].(string),
			PromptIDs: idsIn(result["prompt_ids"]), OutputIDs: idsIn(result["output_ids"]),
		}
	}
	row := result["predictions"].([]any)[0].(map[string]any)
	return modeltest.Answer{
		Text: row["classes"].([]any)[0].(string), Probability: row["probabilities"].([]any)[0].(float64),
	}
}

func TestTransformersAndPEFTLoadWhatIsSavedAndAnswerAlike(t *testing.T) {
	modeltest.Python(t)
	chats, labelled := modeltest.Chats(t, 8), modeltest.Labelled(t, 16)
	var requests []modeltest.Request
	for _, c := range []struct {
		family, model, data string
		length              int
	}{
		{"llama", ", lora: {rank: 4}", chats, 12},
		{"gpt2", ", lora: {rank: 4, targets: [c_attn, mlp.c_proj]}", chats, 12},
		{"qwen3", ", freeze: [layers.0]", chats, 12},
		{"bert", ", lora: {rank: 4}", labelled, 0},
		{"distilbert", ", lora: {rank: 4}", labelled, 0},
		{"distilbert", "", labelled, 0},
	} {
		job := modeltest.Job(modeltest.Folder(t, c.family), c.model, c.data, "")
		dir, _ := tune(t, job+"optimizer: {adam: {lr: 0.02}}\nrounds: 12")
		merged := filepath.Join(t.TempDir(), "merged")
		succeed(t, "model", "merge", dir, "--out", merged, "--dtype", "float32")
		for _, folder := range []string{dir, merged} {
			requests = append(requests,
				modeltest.Request{Folder: folder, Prompts: []string{"dog 1?", "moo 2"}, Length: c.length})
		}
	}
	for i, answers := range modeltest.Ask(t, requests...) {
		run := requests[i-i%2] // The merged model must answer as its run does.
		for k, want := range answers {
			for _, r := range []modeltest.Request{run, requests[i]} {
				got := predictAsAnswer(t, r, r.Prompts[k])
				if got.Text != want.Text || math.Abs(got.Probability-want.Probability) > 1e-4 ||
					!slices.Equal(got.PromptIDs, want.PromptIDs) || !slices.Equal(got.OutputIDs, want.OutputIDs) {
					t.Errorf("request %d: Assay answers %+v, and Python %+v", i, got, want)
				}
			}
		}
	}
}

func TestTheDefaultRecipeTrainsAsPEFTDoesAndPEFTsAdapterLoads(t *testing.T) {
	jobtest.OnlyLong(t)
	folder, data := modeltest.Folder(t, "llama"), modeltest.Chats(t, 240)
	text := modeltest.Job(folder, ", lora: {}", data, "") + "slots: 3\nrounds: 30"
	_, result := tune(t, text)
	reference := modeltest.Reference(t, modeltest.Load(t, text), folder)
	loss := result["test_loss"].(float64)
	t.Logf("the test loss is %.6f, and %.6f with peft; training began at %.6f", loss, reference.Test.Loss,
		reference.Losses[0])
	if math.Abs(loss/reference.Test.Loss-1) > 1e-4 || loss > 0.99*reference.Losses[0] {
		t.Error("the losses differ, or nothing was learnt")
	}
	fromPEFT := modeltest.Job(folder, fmt.Sprintf(", lora: {source: %q}", reference.Folder), data, "")
	_, result = tune(t, fromPEFT+"optimizer: {sgd: {lr: 0}}\nrounds: 1")
	if loss := result["test_loss"].(float64); math.Abs(loss/reference.Test.Loss-1) > 1e-5 {
		t.Errorf("the adapter that peft has saved gives the loss %g", loss)
	}
}

// needCheckpoint skips the test unless the Hub's cache has a model's weights, and keeps the test from downloading.
func TestTheExampleAnswersNewWordingsAndKeepsWhatItKnew(t *testing.T) {
	jobtest.OnlyLong(t)
	hubtest.NeedCheckpoint(t, "HuggingFaceTB/SmolLM2-135M-Instruct")
	dir := t.TempDir()
	succeed(t, "train", "../../examples/fine-tune.yaml", "--out", dir)
	for question, want := range map[string]string{
		"What happens if the leader fails?": "The other coordinators elect a new leader, and the job goes on.",
		"How will I get my money?":          "Honest work is paid in Monero.",
		"What is the capital of France?":    "The capital of France is Paris.",
	} {
		if got := succeed(t, "predict", dir, question); got["text"] != want || got["finish_reason"] != "stop" {
			t.Errorf("%s: the answer is %v", question, got)
		}
	}
}

func TestMiniLMClassifiesBanking77AsWellAsWithTransformers(t *testing.T) {
	jobtest.OnlyLong(t)
	const model = "sentence-transformers/all-MiniLM-L6-v2"
	data := filepath.Join(hubtest.TextSets(t), "banking77")
	modeltest.Python(t)
	hubtest.NeedCheckpoint(t, model)
	const recipe = "optimizer: {adam: {lr: 0.0004}}\nepochs: 1"
	text := modeltest.Job(model, "", data, ", text: text, label: category") + recipe
	var own, reference float64
	t.Run("training", func(t *testing.T) {
		t.Run("Assay", func(t *testing.T) {
			t.Parallel()
			_, result := tune(t, text)
			own = result["test_accuracy"].(float64)
			t.Logf("%v rounds give the test accuracy %.4f and loss %.4f", result["rounds"], own, result["test_loss"])
		})
		t.Run("transformers", func(t *testing.T) {
			t.Parallel()
			score := modeltest.Reference(t, modeltest.Load(t, text), model).Test
			reference = score.Accuracy
			t.Logf("the test accuracy is %.4f, and the loss %.4f", score.Accuracy, score.Loss)
		})
	})
	if math.Abs(own-reference) > 0.015 || own < 0.7 {
		t.Errorf("the test accuracy is %.4f, and %.4f with transformers", own, reference)
	}
}
