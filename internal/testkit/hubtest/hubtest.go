// Package hubtest gives tests the tokenizers of real models, and the Python libraries that they are compared with. No
// test downloads anything: download.py in this folder fills the Hub's cache beforehand.
package hubtest

import (
	_ "embed"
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
func Cached(t *testing.T, name string) *hub.Model {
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

// Python returns a Python interpreter that has the libraries transformers, tokenizers and Jinja.
func Python(t *testing.T) string {
	t.Helper()
	return jobtest.Python(t, "transformers", "tokenizers", "jinja2")
}
