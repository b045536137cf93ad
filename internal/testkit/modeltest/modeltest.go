// Package modeltest gives tests tiny pretrained models with seeded weights, and rows of text to tune them on. Both
// Assay and the library transformers load the models.
package modeltest

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/assay/assay/internal/data/ingest"
	"github.com/assay/assay/internal/data/modelfolder"
	"github.com/assay/assay/internal/data/modelindex"
	"github.com/assay/assay/internal/data/tensorfile"
	"github.com/assay/assay/internal/data/tokenrows"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/pretrained"
	"github.com/assay/assay/internal/job/jobfile"
	"github.com/assay/assay/internal/job/jobinput"
	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/testkit/jobtest"
)

// Folder writes a tiny model of a family in pretrained.Small into a temporary folder, and returns that folder. The
// model reads 128 tokens. A decoder has a chat template. The same family always gives the same files.
func Folder(t testing.TB, family string) string {
	t.Helper()
	var config map[string]any
	jobtest.Check(t, json.Unmarshal([]byte(pretrained.Small[family]), &config))
	positions := "max_position_embeddings"
	if family == "gpt2" {
		positions = "n_positions"
	}
	config[positions], config["vocab_size"] = 128, vocabulary
	config["bos_token_id"], config["eos_token_id"], config["pad_token_id"] = 0, 0, nil
	return FolderOf(t, encode(t, config))
}

// FolderOf is like Folder, but takes the text of any config.json whose vocabulary has at least 272 tokens.
func FolderOf(t testing.TB, config string) string {
	t.Helper()
	dir := t.TempDir()
	manifest, base, err := pretrained.Seeded(config, 1)
	jobtest.Check(t, err)
	var entries []tensorfile.Entry
	for _, tensor := range manifest.Tensors {
		entries = append(entries, tensorfile.Entry{Name: tensor.Name, Element: tensor.Element, Shape: tensor.Shape})
	}
	data := func(i int) ([]byte, error) { return base.Tensors[i], nil }
	path := filepath.Join(dir, modelfolder.WeightsFile)
	jobtest.Check(t, tensorfile.Write(path, entries, map[string]string{"format": "pt"}, data))
	WriteText(t, dir, config)
	return dir
}

// WriteText writes a config.json into a folder, with a tokenizer and a chat template that suit it.
func WriteText(t testing.TB, dir, config string) {
	t.Helper()
	parsed, err := pretrained.ParseConfig([]byte(config))
	jobtest.Check(t, err)
	tokenizer, settings := tokenizerFiles(parsed.Encoder)
	Write(t, dir, modelindex.ConfigFile, config)
	Write(t, dir, modelindex.TokenizerFile, encode(t, tokenizer))
	Write(t, dir, modelindex.TokenizerConfigFile, encode(t, settings))
}

// Write writes a file into a folder, and returns its path.
func Write(t testing.TB, dir, name, text string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	jobtest.Check(t, os.WriteFile(path, []byte(text), 0o644))
	return path
}

func encode(t testing.TB, value any) string {
	text, err := json.Marshal(value)
	jobtest.Check(t, err)
	return string(text)
}

var animals = []struct{ name, sound string }{
	{"cat", "meow"}, {"dog", "woof woof"}, {"cow", "moo"}, {"duck", "quack, quack, quack"},
}

// Chats writes a JSON Lines file of chats whose answers differ in length, and returns its path. The user asks, for
// example, "cat 0?", and the assistant answers "meow".
func Chats(t testing.TB, rows int) string {
	t.Helper()
	var text strings.Builder
	for i := range rows {
		animal := animals[i%len(animals)]
		fmt.Fprintf(&text, `{"messages": [{"role": "user", "content": "%s %d?"}, `+
			`{"role": "assistant", "content": %q}]}`+"\n", animal.name, i, animal.sound)
	}
	return Write(t, t.TempDir(), "chats.jsonl", text.String())
}

// Labelled writes a JSON Lines file of texts in four classes, and returns its path. The text "meow 0", for example, has
// the class "cat".
func Labelled(t testing.TB, rows int) string {
	t.Helper()
	var text strings.Builder
	for i := range rows {
		animal := animals[i%len(animals)]
		fmt.Fprintf(&text, `{"text": "%s %d", "label": %q}`+"\n", animal.sound, i, animal.name)
	}
	return Write(t, t.TempDir(), "labelled.jsonl", text.String())
}

// Job returns the text of a job on a pretrained model. model and dataset are further members of those two mappings,
// each with a comma in front.
func Job(source, model, data, dataset string) string {
	return fmt.Sprintf("model: {pretrained: {source: %q}%s}\ndataset: {source: %q%s}\n", source, model, data, dataset)
}

// Load is like jobtest.Load, for a job on a pretrained model. The job's Fetch also serves the chunks of the base.
func Load(t testing.TB, text string) *jobtest.Job {
	t.Helper()
	j, err := Try(t, text)
	jobtest.Check(t, err)
	return j
}

// Try is like Load, but returns the error if the job, its model or its data is refused.
func Try(t testing.TB, text string) (*jobtest.Job, error) {
	t.Helper()
	file, err := jobfile.Read(jobtest.File(t, text))
	if err != nil {
		return nil, err
	}
	files := &jobinput.Files{Model: map[blob.Hash][]byte{}}
	t.Cleanup(files.Remove)
	model, err := files.ReadPretrained(t.Context(), file, jobinput.Access{})
	if err != nil {
		return nil, err
	}
	files.Data, err = jobinput.NewShards(func(put ingest.Put) (*dataset.Manifest, error) {
		return tokenrows.Read(t.Context(), ingest.Config{Spec: file.Spec.GetDataset(), Put: put}, model)
	})
	if err != nil {
		return nil, err
	}
	j := &jobtest.Job{Fetch: files.Fetch}
	j.Spec, j.Job, err = jobspec.Resolve(file.Spec, files.Data.Manifest, files.Fetch)
	return j, err
}
