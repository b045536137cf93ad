// Package hubtest gives tests the tokenizers of real models, and the Python libraries that they are compared with. No
// test downloads anything: download.py in this folder fills the Hub's cache beforehand.
package hubtest

import (
	_ "embed"
	"os"
	"strings"
	"testing"

	"github.com/assay/assay/internal/data/hub"
	"github.com/assay/assay/internal/testkit/jobtest"
)

//go:embed models.txt
var models string

// Models returns the Hub's names of the models that download.py downloads.
func Models() []string { return strings.Fields(models) }

// Cached opens one of Models from the Hub's cache. It calls jobtest.Lacking if the model has not been downloaded.
func Cached(t testing.TB, name string) *hub.Model {
	t.Helper()
	t.Setenv("HF_HUB_OFFLINE", "1")
	m, err := hub.Open(t.Context(), name, hub.Config{})
	for _, file := range []string{"tokenizer.json", "config.json"} {
		if err == nil {
			_, err = m.Path(t.Context(), file)
		}
	}
	if err != nil && strings.HasSuffix(name, "-Instruct") { // Some mirrors of the Hub lack the chat model.
		t.Skipf("the tokenizer of %s has not been downloaded", name)
	} else if err != nil {
		jobtest.Lacking(t, "The tokenizer of "+name+", which internal/testkit/hubtest/download.py downloads,")
	}
	return m
}

// NeedCheckpoint skips the test unless the Hub's cache has a model's weights.
func NeedCheckpoint(t testing.TB, name string) {
	t.Helper()
	if _, err := Cached(t, name).Path(t.Context(), "model.safetensors"); err != nil {
		t.Skipf("%v; internal/testkit/hubtest/download.py --weights downloads it", err)
	}
}

// TextSets returns the folder that $TEXT_SETS names, which has a folder for each public dataset of text. It skips the
// test if that variable is not set.
func TextSets(t testing.TB) string {
	t.Helper()
	dir := os.Getenv("TEXT_SETS")
	if dir == "" {
		t.Skip("TEXT_SETS does not name a folder with banking77 and the E2E challenge; see docs/testing.md")
	}
	return dir
}

// Python returns a Python interpreter that has the libraries transformers, tokenizers and Jinja.
func Python(t testing.TB) string {
	t.Helper()
	return jobtest.Python(t, "transformers", "tokenizers", "jinja2")
}
