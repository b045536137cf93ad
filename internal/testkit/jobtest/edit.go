package jobtest

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// An Edit changes the product's source for one build, to plant a bug that a check must find. It replaces the text Old,
// which File must hold exactly once, by New.
type Edit struct{ File, Old, New string }

// Overlay returns the path of a file that applies the edit when it is given to the -overlay flag of go build.
func (e Edit) Overlay(t testing.TB) string {
	t.Helper()
	path, err := filepath.Abs(e.File)
	Check(t, err)
	source, err := os.ReadFile(path)
	Check(t, err)
	if n := strings.Count(string(source), e.Old); n != 1 {
		t.Fatalf("%s has the text %q %d times, and the edit needs it once", e.File, e.Old, n)
	}
	edited := File(t, strings.Replace(string(source), e.Old, e.New, 1))
	overlay, err := json.Marshal(map[string]any{"Replace": map[string]string{path: edited}})
	Check(t, err)
	return File(t, string(overlay))
}
