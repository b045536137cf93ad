package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/assay/assay/internal/data/modelfolder"
	"github.com/assay/assay/internal/job/replay"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/testkit/modeltest"
)

// succeed is like execute, but fails the test unless the command succeeds.
func succeed(t *testing.T, args ...string) map[string]any {
	t.Helper()
	status, result, stderr := execute(t, args...)
	if status != 0 {
		t.Fatalf("%v: status %d: %s", args, status, stderr)
	}
	return result
}

// tune trains a job into a new directory, and returns that directory and the job's JSON.
func tune(t *testing.T, job string) (dir string, result map[string]any) {
	t.Helper()
	dir = t.TempDir()
	return dir, succeed(t, "train", jobtest.File(t, job), "--out", dir, "--threads", "1")
}

func readJSON(t *testing.T, dir, name string) (members map[string]any) {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(dir, name))
	jobtest.Check(t, err)
	jobtest.Check(t, json.Unmarshal(text, &members))
	return members
}

// idsIn returns a list of token ids in a command's JSON.
func idsIn(list any) (ids []int32) {
	for _, id := range list.([]any) {
		ids = append(ids, int32(id.(float64)))
	}
	return ids
}

const quickly = "optimizer: {adam: {lr: 0.02}}\nrounds: 80\n"

func TestATunedModelAnswersAsItWasTaughtAndStops(t *testing.T) {
	data := modeltest.Chats(t, 8)
	dir, job := tune(t, modeltest.Job(modeltest.Folder(t, "llama"), "", data, "")+quickly)
	if job["tokens"].(float64) <= 0 || job["tokens_per_second"].(float64) <= 0 {
		t.Errorf("the job has read %v tokens at %v a second", job["tokens"], job["tokens_per_second"])
	}
	answer := succeed(t, "predict", dir, "dog 1?")
	output := idsIn(answer["output_ids"])
	hasStopped := answer["finish_reason"] == "stop" && output[len(output)-1] == modeltest.TurnEnd
	if answer["text"] != "woof woof" || !hasStopped {
		t.Errorf("the answer is %v", answer)
	}
	// The base ends a text with another token than its template ends a turn with.
	stops := idsIn(readJSON(t, dir, "generation_config.json")["eos_token_id"])
	if !slices.Equal(stops, []int32{modeltest.EOS, modeltest.TurnEnd}) {
		t.Errorf("other programs would stop at %v", stops)
	}

	// The model is asked with the very tokens that came before this answer in training, which have one BOS.
	shown := succeed(t, "dataset", "inspect", data, "--tokenizer", dir, "--show", "2")["rows"].([]any)
	trained, prompt := idsIn(shown[1].(map[string]any)["input_ids"]), idsIn(answer["prompt_ids"])
	asked := slices.Concat(prompt, output)
	if !slices.Equal(trained[:len(asked)], asked) || prompt[0] != modeltest.BOS || prompt[1] == modeltest.BOS {
		t.Errorf("training read %v, and predict %v", trained, asked)
	}

	var (
		out writeLog
		log bytes.Buffer
	)
	status := run(t.Context(), []string{"predict", dir, "duck 3?", "--length", "5"}, &out, &log)
	isStreamed := slices.Equal(out, strings.Split("quack\n", "")) // Each of these letters is a token.
	if status != 0 || !isStreamed || !strings.Contains(log.String(), "cut off after 5 tokens") {
		t.Errorf("status %d, with %q and %q", status, out, &log)
	}
}

// A writeLog is a writer that keeps each write apart, unless it is empty.
type writeLog []string

func (w *writeLog) Write(data []byte) (int, error) {
	if len(data) > 0 {
		*w = append(*w, string(data))
	}
	return len(data), nil
}

func TestAModelIsSavedWithTheTemplateThatItWasTrainedWith(t *testing.T) {
	folder := modeltest.Folder(t, "llama")
	for row, template := range map[string]string{
		`{"prompt": "Why?", "completion": " So."}`: "",
		`{"instruction": "Why?", "output": "So."}`: "### Response:",
	} {
		data := modeltest.Write(t, t.TempDir(), "rows.jsonl", row)
		dir, _ := tune(t, modeltest.Job(folder, ", lora: {}", data, ", chat_template: false")+"rounds: 1")
		saved, _ := readJSON(t, dir, "tokenizer_config.json")["chat_template"].(string)
		if !strings.Contains(saved, template) || strings.Contains(saved, "im_start") {
			t.Errorf("%s: the saved template is %q", row, saved)
		}
		shown := succeed(t, "dataset", "inspect", data, "--tokenizer", folder, "--chat-template=false", "--show", "1")
		first := shown["rows"].([]any)[0].(map[string]any)
		answerAt := slices.IndexFunc(idsIn(first["labels"]), func(label int32) bool { return label >= 0 })
		prompt := idsIn(succeed(t, "predict", dir, "Why?", "--length", "1")["prompt_ids"])
		if want := idsIn(first["input_ids"])[:answerAt]; !slices.Equal(prompt, want) {
			t.Errorf("%s: training read %v before the answer, and predict reads %v", row, want, prompt)
		}
	}
}

func TestAClassifierNamesItsClassesWithAndWithoutAnAdapter(t *testing.T) {
	for family, model := range map[string]string{"bert": ", lora: {rank: 4}", "distilbert": ""} {
		job := modeltest.Job(modeltest.Folder(t, family), model, modeltest.Labelled(t, 200), "")
		dir, result := tune(t, job+"optimizer: {adam: {lr: 0.01}}\nrounds: 60")
		if result["test_accuracy"] != 1.0 {
			t.Errorf("%s: the test accuracy is %v", family, result["test_accuracy"])
		}
		merged := filepath.Join(t.TempDir(), "merged")
		succeed(t, "model", "merge", dir, "--out", merged, "--dtype", "float32")
		for _, folder := range []string{dir, merged} {
			row := succeed(t, "predict", folder, "moo 7")["predictions"].([]any)[0].(map[string]any)
			if row["classes"].([]any)[0] != "cow" {
				t.Errorf("%s: the prediction is %v", family, row)
			}
		}
	}
}

func TestAClassifierReadsAFileOfTexts(t *testing.T) {
	job := modeltest.Job(modeltest.Folder(t, "distilbert"), "", modeltest.Labelled(t, 40), "")
	dir, _ := tune(t, job+"optimizer: {adam: {lr: 0.01}}\nrounds: 60")
	file := modeltest.Write(t, t.TempDir(), "new.csv", "id,sound\n1,moo 7\n2,\"quack, quack, quack 2\"\n")
	var got []string
	for _, row := range succeed(t, "predict", dir, file, "--text", "sound")["predictions"].([]any) {
		got = append(got, fmt.Sprint(row.(map[string]any)["input"], row.(map[string]any)["classes"]))
	}
	if want := []string{"new.csv line 2[cow]", "new.csv line 3[duck]"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	for input, says := range map[string]string{file: "set --text to another column", "mistyped.csv": "mistyped.csv"} {
		if status, _, stderr := execute(t, "predict", dir, input); status != 2 || !strings.Contains(stderr, says) {
			t.Errorf("%s: status %d and %q, want %q", input, status, stderr, says)
		}
	}
}

func TestAnAdapterResumesGoesOnAndFindsItsBase(t *testing.T) {
	folder, data := modeltest.Folder(t, "qwen3"), modeltest.Chats(t, 12)
	const recipe = "schedule: {constant: {}}\noptimizer: {adam: {lr: 0.01}}\n"
	job := modeltest.Job(folder, ", lora: {rank: 2, targets: [q_proj, down_proj]}", data, "") + recipe
	_, whole := tune(t, job+"rounds: 6")
	dir, half := tune(t, job+"rounds: 3")
	resumed := succeed(t, "train", jobtest.File(t, job+"rounds: 6"), "--out", dir, "--resume")
	if resumed["model_hash"] != whole["model_hash"] || half["model_hash"] == whole["model_hash"] {
		t.Errorf("the hashes are %v, then %v, and %v in one run", half["model_hash"], resumed["model_hash"],
			whole["model_hash"])
	}
	if _, err := os.Stat(filepath.Join(dir, "previous", "1", modelfolder.AdapterFile)); err != nil {
		t.Errorf("the earlier adapter is not kept: %v", err)
	}
	resolved := fmt.Sprint(readJSON(t, dir, replay.SpecFile))
	if strings.Contains(resolved, folder) || !strings.Contains(resolved, "template_hash") {
		t.Errorf("the resolved job is %s", resolved)
	}

	// A job that goes on from the adapter, and then moves nothing, ends with that adapter.
	fromAdapter := modeltest.Job(folder, fmt.Sprintf(", lora: {source: %q}", dir), data, "")
	_, same := tune(t, fromAdapter+"optimizer: {sgd: {lr: 0}}\nrounds: 1")
	if same["model_hash"] != whole["model_hash"] {
		t.Errorf("going on from the adapter gives %v, and not %v", same["model_hash"], whole["model_hash"])
	}

	before, moved := succeed(t, "predict", dir, "cat?", "--length", "8"), filepath.Join(t.TempDir(), "moved")
	jobtest.Check(t, os.Rename(folder, moved))
	weights := filepath.Join(dir, modelfolder.AdapterFile) // This file stands for its folder.
	after := succeed(t, "predict", weights, "cat?", "--length", "8", "--base", moved)
	if !slices.Equal(idsIn(before["output_ids"]), idsIn(after["output_ids"])) {
		t.Errorf("the moved base gives %v, and not %v", after, before)
	}
	for says, args := range map[string][]string{
		"give the base's folder or name with --base": {"predict", dir, "cat?"},
		"has other weights":                          {"predict", dir, "cat?", "--base", modeltest.Folder(t, "llama")},
		"is not empty":                               {"model", "merge", dir, "--base", moved, "--out", moved},
		"nothing to merge":                           {"model", "merge", moved, "--out", t.TempDir()},
		"the prompt has 2":                           {"predict", moved, strings.Repeat("x", 200)},
		"which its own results would replace": {
			"train", jobtest.File(t, strings.Replace(fromAdapter, folder, moved, 1)), "--out", dir,
		},
		"is in the way": {"train", jobtest.File(t, modeltest.Job(moved, ", lora: {}", data, "")), "--out", moved},
	} {
		if status, _, stderr := execute(t, args...); status != 2 || !strings.Contains(stderr, says) {
			t.Errorf("%v: status %d and %q, want %q", args, status, stderr, says)
		}
	}
}

func TestAUsersConfigBesideAnotherModelIsKeptAndIgnored(t *testing.T) {
	dir := t.TempDir()
	own := modeltest.Write(t, dir, "config.json", "{}")
	for range 2 {
		succeed(t, "train", jobtest.File(t, tinyJob), "--out", dir)
	}
	if _, err := os.Stat(own); err != nil {
		t.Error(err)
	}
	status, _, stderr := execute(t, "predict", dir, "digit.png", "--system", "Be brief.")
	if status != 2 || !strings.Contains(stderr, "--system is only for a pretrained model") {
		t.Errorf("status %d and %q", status, stderr)
	}
}
