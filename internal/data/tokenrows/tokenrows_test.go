package tokenrows_test

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/assay/assay/internal/data/hub"
	"github.com/assay/assay/internal/data/ingest"
	"github.com/assay/assay/internal/data/modelfolder"
	"github.com/assay/assay/internal/data/tokenrows"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/job/jobfile"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/testkit/modeltest"
)

// read reads a source for a tiny model of a family. options are further members of the job's dataset, each with a comma
// in front.
func read(t *testing.T, family, source, options string) (_ *dataset.Manifest, notes string, _ error) {
	t.Helper()
	folder := modeltest.Folder(t, family)
	model, err := modelfolder.OpenOutline(t.Context(), folder, hub.Config{})
	jobtest.Check(t, err)
	file, err := jobfile.Read(jobtest.File(t, modeltest.Job(folder, "", source, options)))
	jobtest.Check(t, err)
	note := func(text string) { notes += text + "\n" }
	c := ingest.Config{Spec: file.Spec.GetDataset(), Put: ingest.Discard, Note: note}
	m, err := tokenrows.Read(t.Context(), c, model.Files)
	return m, notes, err
}

// folderOf writes files, given as pairs of a name and a text, into a new folder.
func folderOf(t *testing.T, files ...string) string {
	dir := t.TempDir()
	for file := range slices.Chunk(files, 2) {
		modeltest.Write(t, dir, file[0], file[1])
	}
	return dir
}

func TestEveryFormOfAChatGivesTheSameDataset(t *testing.T) {
	const question, answer = `{"role": "user", "content": "Why?"}`, `{"role": "assistant", "content": "So."}`
	want, _, err := read(t, "llama", folderOf(t, "a.jsonl", `{"messages": [`+question+`,`+answer+`]}`), "")
	jobtest.Check(t, err)
	if trained := int64(len("So.") + 1); want.Train.Trained != trained {
		t.Errorf("%d tokens are trained, want %d", want.Train.Trained, trained)
	}
	for _, c := range []struct{ name, text, options string }{
		{"a.json", `[{"conversations": [{"from": "human", "value": "Why?"}, {"from": "gpt", "value": "So."}]}]`, ""},
		{"a.jsonl", `{"prompt": [` + question + `], "completion": [` + answer + `]}`, ""},
		{"a.jsonl", "\ufeff" + `{"instruction": "Why?", "input": "", "output": "So."}` + "\r\n\r\n", ""},
		{"a.csv", "prompt,completion\nWhy?,So.\n", ""},
		{"a.tsv", "q\ta\nWhy?\tSo.\n", ", prompt: q, completion: a"},
	} {
		if got, _, err := read(t, "llama", folderOf(t, c.name, c.text), c.options); err != nil {
			t.Errorf("%s: %v", c.text, err)
		} else if got.Hash() != want.Hash() {
			t.Errorf("%s gives %s, want %s", c.text, got.Encode(), want.Encode())
		}
	}
}

func TestARowThatLosesItsTrainedTokensIsNamedAndLeftOut(t *testing.T) {
	long := strings.Repeat("x", 50)
	rows := folderOf(t, "a.csv", "prompt,completion\nq,a\n"+long+",a\nq,"+long+"\n")
	m, notes, err := read(t, "llama", rows, ", context: 32")
	jobtest.Check(t, err)
	for _, says := range []string{"beyond the context of 32: 1 (a.csv line 3)", "not trained on: 1 (a.csv line 4)"} {
		if m.Train.Examples != 2 || !strings.Contains(notes, says) {
			t.Errorf("%d examples are kept, and the notes %q lack %q", m.Train.Examples, notes, says)
		}
	}
}

// The weight of a token must not depend on the slot that reads it, and an example must not see the others in its row.
func TestNeitherPackingNorSlotsChangeWhatARoundLearns(t *testing.T) {
	for family, data := range map[string]string{
		"llama": modeltest.Chats(t, 8), "gpt2": modeltest.Chats(t, 8), "bert": modeltest.Labelled(t, 8),
	} {
		folder := modeltest.Folder(t, family)
		// movement returns the change of the weights in two rounds, each of which reads every example once.
		movement := func(options string, slots int) []float32 {
			job := modeltest.Job(folder, ", lora: {rank: 2}", data, options)
			rows := modeltest.Load(t, job).Data.Train.Rows
			if isPacked := !strings.Contains(options, "false"); isPacked != (rows < 8) {
				t.Fatalf("%s%s: the examples take %d rows", family, options, rows)
			}
			j := modeltest.Load(t, job+fmt.Sprintf("slots: %d\nbatch_size: %d\n", slots, rows/slots)+
				"rounds: 2\noptimizer: {sgd: {lr: 0.1}}\nschedule: {constant: {}}\nclip_norm: 0")
			start, err := j.Start(j.Fetch)
			jobtest.Check(t, err)
			result := j.Train(t)
			jobtest.Check(t, result.Diverged)
			for i, weight := range start.Weights {
				result.Weights[i] -= weight
			}
			return result.Weights
		}
		want := movement(", packing: false", 1)
		for options, slots := range map[string]int{", packing: false": 8, ", context: 128": 1} {
			var miss, size float64
			for i, got := range movement(options, slots) {
				miss, size = math.Hypot(miss, float64(got-want[i])), math.Hypot(size, float64(want[i]))
			}
			if !(miss < 1e-3*size) {
				t.Errorf("%s%s on %d slots: a change of %g is missed by %g", family, options, slots, size, miss)
			}
		}
	}
}

func TestRowsAreHeldOutOnlyFromASourceThatCanSpareThem(t *testing.T) {
	chats, err := os.ReadFile(modeltest.Chats(t, 200))
	jobtest.Check(t, err)
	withValidation := folderOf(t, "train.jsonl", string(chats), "dev.jsonl", `{"text": "a"}`)
	for _, c := range []struct {
		source, options string
		want            [3]int64
	}{
		{modeltest.Chats(t, 199), "", [3]int64{199, 0, 0}},
		{modeltest.Chats(t, 200), "", [3]int64{180, 0, 20}},
		{modeltest.Chats(t, 200), ", validation: 0.5", [3]int64{90, 90, 20}},
		{withValidation, "", [3]int64{200, 1, 0}},
	} {
		m, notes, err := read(t, "llama", c.source, c.options)
		jobtest.Check(t, err)
		got := [3]int64{m.Train.Examples, m.Validation.Examples, m.Test.Examples}
		if got != c.want || strings.Contains(notes, "held out") != (c.want[2] > 0) {
			t.Errorf("the splits have %v examples, want %v; the notes are %q", got, c.want, notes)
		}
	}
}

func TestARowIsFittedToTheExamplesUnlessTheContextOfPackedRowsIsGiven(t *testing.T) {
	// With its BOS and its EOS, an example has 10 tokens.
	rows := folderOf(t, "a.jsonl", strings.Repeat(`{"text": "12345678"}`+"\n", 8))
	for options, want := range map[string]int{"": 48, ", context: 100": 100, ", context: 100, packing: false": 16} {
		m, _, err := read(t, "llama", rows, options)
		jobtest.Check(t, err)
		if m.Inputs() != want {
			t.Errorf("%q: a row has %d tokens, want %d", options, m.Inputs(), want)
		}
	}
}

func TestBadRowsAreRefusedWithTheirPlace(t *testing.T) {
	const good, labelled = `{"text": "a"}` + "\n", "text,label\na,x\nb,y\n"
	for _, c := range []struct {
		family        string
		files         []string
		options, says string
	}{
		{"llama", []string{"a.jsonl", good + `{"text": "b"`}, "", "a.jsonl line 2"},
		{"llama", []string{"a.jsonl", good + `{"question": "b"}`}, "", "a.jsonl line 2"},
		{"llama", []string{"a.jsonl", good + `{"input_ids": [1, 272]}`}, "", "a.jsonl line 2"},
		{"llama", []string{"a.jsonl", good + `{"input_ids": [1, 9], "labels": [-100, -100]}`}, "", "a.jsonl line 2"},
		{"llama", []string{"a.csv", "prompt,completion\nq,a\n"}, ", context: 8", "no training row has a trained token"},
		{"llama", []string{"a.jsonl", good}, ", context: 129", "the model reads 2 to 128 tokens"},
		{"llama", []string{"a.jsonl", good}, ", validation: 0.1", "would hold out 0 of the 1"},
		{"llama", []string{"train.jsonl", good, "val.jsonl", good}, ", validation: 0.5", "validation rows of its own"},
		{"bert", []string{"train.csv", labelled, "test.csv", "text,label\nc,z\n"}, "", "test.csv line 2: no training"},
		{"bert", []string{"a.csv", "text,label\na,x\n"}, "", "the same class"},
	} {
		_, _, err := read(t, c.family, folderOf(t, c.files...), c.options)
		if !strings.Contains(fmt.Sprint(err), c.says) {
			t.Errorf("%q%s: got %v, want %q", c.files, c.options, err, c.says)
		}
	}
}

func TestTheAdviceOnUnnamedSplitsOffersOnlyWhatATokenizerReads(t *testing.T) {
	dir := folderOf(t, "a.jsonl", `{"text": "a"}`, "b.jsonl", `{"text": "b"}`)
	_, _, err := read(t, "llama", dir, "")
	if text := fmt.Sprint(err); !strings.Contains(text, "set file") || strings.Contains(text, "npz") {
		t.Errorf("got %v", err)
	}
	_, _, err = read(t, "llama", filepath.Join(dir, "a.jsonl"), "")
	jobtest.Check(t, err)
}
