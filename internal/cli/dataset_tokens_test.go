package cli

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/assay/assay/internal/testkit/jobtest"
)

// letterModel writes a model whose only tokens are a, b, an escape character and an end token, and returns its folder.
func letterModel(t *testing.T) string {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"config.json": `{"eos_token_id": 3}`,
		"tokenizer.json": `{"model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "\u001b": 2}, "merges": []},
			"added_tokens": [{"id": 3, "content": "<end>", "special": true}]}`,
	} {
		jobtest.Check(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	return dir
}

func TestInspectShowsRowsAsAModelReadsThem(t *testing.T) {
	rows := filepath.Join(t.TempDir(), "pairs.csv")
	jobtest.Check(t, os.WriteFile(rows, []byte("q,r\na\x1b,b\naaaaa,b\nb,a\nb,b\n"), 0o600))
	plain := []string{"dataset", "inspect", rows}
	args := append(slices.Clone(plain), "--tokenizer", letterModel(t),
		"--prompt", "q", "--completion", "r", "--context", "4")

	_, result, stderr := execute(t, append(args, "--show", "2")...)
	const want = "3 6 [map[input_ids:[0 2 1 3] labels:[-100 -100 1 3] place:pairs.csv line 2] " +
		"map[input_ids:[1 0 3] labels:[-100 0 3] place:pairs.csv line 4]]"
	got := fmt.Sprint(result["train_rows"], result["trained_tokens"], result["rows"])
	if got != want || !strings.Contains(fmt.Sprint(result["notes"]), "pairs.csv line 3") {
		t.Errorf("got %v, %s", result, stderr)
	}
	var out, log bytes.Buffer
	if status := run(t.Context(), args, &out, &log); status != 0 || !strings.Contains(out.String(), `a\x1b⟦b<end>⟧`) {
		t.Errorf("exit status %d, with %q and %q", status, &out, &log)
	}

	for says, args := range map[string][]string{
		"pairs.csv line 2: the row has the columns": args[:5:5],
		"resize does not apply to rows":             append(args[:5:5], "--resize", "8,8"),
		"prompt does not apply to a table":          append(plain, "--prompt", "q"),
	} {
		if status, _, stderr := execute(t, args...); status != 2 || !strings.Contains(stderr, says) {
			t.Errorf("%v: exit status %d and %q, want 2 and %q", args, status, stderr, says)
		}
	}
}
