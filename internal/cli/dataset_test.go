package cli

import (
	"bytes"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/assay/assay/internal/testkit/idxtest"
)

func petsFile(t *testing.T) string {
	const pets = "pet,weight,coat,\"id, old\"\ncat,4,short,1\ndog,,long,2\ndog,20,long,3\ncat,6,long,4\n"
	return filepath.Join(idxtest.Folder(t, map[string][]byte{"pets.csv": []byte(pets)}), "pets.csv")
}

func TestInspectShowsHowATableWasUnderstood(t *testing.T) {
	args := []string{"dataset", "inspect", petsFile(t), "--label", "pet", "--missing", "drop", "--ignore", `"id, old"`}
	var out, log bytes.Buffer
	status := run(t.Context(), args, &out, &log)
	for _, want := range []string{"3 training", "classes cat, dog", "weight numbers, mean 10,",
		"coat 2 categories: long, short", `the label is column "pet"`, "1 of 4 rows",
		"class cat 2 training, 0 validation, 0 test", "left out id, old", "weight coat pet 4 short cat 20 long dog"} {
		if status != 0 || !strings.Contains(strings.Join(strings.Fields(out.String()), " "), want) {
			t.Errorf("status %d, and no %q in:\n%s%s", status, want, &out, &log)
		}
	}
	_, result, _ := execute(t, args...)
	got := fmt.Sprintln(result["train_rows"], result["test_rows"], result["shape"], result["classes"],
		result["class_names"])
	if got != "3 0 [3] 2 [cat dog]\n" {
		t.Error(got)
	}
}

func TestInspectBlamesTheUserOnlyForBadInput(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	down := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusBadGateway)
	}))
	defer down.Close()
	pets := petsFile(t)
	for _, c := range []struct {
		status int
		says   string
		args   []string
	}{
		{2, pets + `: line 3, column "weight"`, []string{pets, "--label", "pet"}},
		{2, "resize does not apply to a table", []string{pets, "--resize", "8,8"}},
		{2, "the value must be a whole number", []string{pets, "--resize", "8x8"}},
		{2, "validation does not apply to mnist-small", []string{"mnist-small", "--validation", "0.1"}},
		{1, "502", []string{down.URL}},
	} {
		status, _, stderr := execute(t, append([]string{"dataset", "inspect"}, c.args...)...)
		if status != c.status || !strings.Contains(stderr, c.says) {
			t.Errorf("%v: status %d and %q, want %d and %q", c.args, status, stderr, c.status, c.says)
		}
	}
}
