package ingest_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/parquet-go/parquet-go"

	"github.com/assay/assay/internal/data/ingest"
	"github.com/assay/assay/internal/data/ingest/record"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/testkit/jobtest"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// recordsIn writes files into a folder, and returns each record of that folder as its split, its place and its JSON.
func recordsIn(t *testing.T, files map[string]string) (string, error) {
	dir := t.TempDir()
	for name, text := range files {
		jobtest.Check(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	var lines []string
	c := ingest.Config{Spec: &assayv1.DatasetSpec{Origin: &assayv1.DatasetSpec_Source{Source: dir}}}
	err := ingest.ReadRecords(t.Context(), c, func(split dataset.Split, r record.Record) error {
		fields, err := json.Marshal(r.Fields)
		lines = append(lines, fmt.Sprintf("%d %s %s", int(split), r.Place, fields))
		return err
	})
	return strings.Join(lines, "\n"), err
}

func TestRecordsKeepTheirTextAndKnowTheirLines(t *testing.T) {
	const first, second = `{"a":" x  y","b":"1\n2"}`, `{"a":"é"}`
	for _, c := range []struct {
		name, text string
		lines      [2]int
	}{
		{"r.jsonl", first + "\n" + second, [2]int{1, 2}},
		{"r.jsonl", "\ufeff\r\n" + first + "\r\n\r\n" + `{"a":"é","b":null}` + "\r\n\r\n", [2]int{2, 4}},
		{"r.json", "[\n  " + first + ",\n\n  " + second + "\n]\n", [2]int{2, 4}},
		{"r.csv", "a,b\r\n x  y,\"1\r\n2\"\r\n,\r\né,\r\n", [2]int{2, 5}},
		{"r.csv", "\ufeff;a ;b\n0; x  y;\"1\n2\"\n1;é;\n", [2]int{2, 4}},
		{"r.csv", "sep=;\na;b\n x  y;\"1\n2\"\né;\n", [2]int{3, 5}},
		{"r.tsv", "a\tb\n x  y\t\"1\n2\"\né\t\n", [2]int{2, 4}},
	} {
		want := fmt.Sprintf("0 %s line %d %s\n0 %[1]s line %[4]d %[5]s", c.name, c.lines[0], first, c.lines[1], second)
		if got, err := recordsIn(t, map[string]string{c.name: c.text}); err != nil || got != want {
			t.Errorf("%q:\ngot  %s, %v\nwant %s", c.text, got, err, want)
		}
	}
}

func TestParquetKeepsListsAndTheOrderOfMembers(t *testing.T) {
	type message struct {
		Role    string  `parquet:"role"`
		Content *string `parquet:"content,optional"`
	}
	type row struct {
		Messages []message         `parquet:"messages,list"`
		IDs      []int64           `parquet:"ids,list"`
		Map      map[string]string `parquet:"map"`
		Day      int32             `parquet:"day,date"`
	}
	var file bytes.Buffer
	jobtest.Check(t, parquet.Write(&file, []row{{
		Messages: []message{{"user", new(" a\n")}, {"tool", nil}},
		IDs:      []int64{3, -100}, Map: map[string]string{"k": "v"}, Day: 7,
	}}))
	const want = `0 r.parquet row 1 {"day":{},"ids":[3,-100],"map":{"k":"v"},` +
		`"messages":[{"role":"user","content":" a\n"},{"role":"tool"}]}`
	if got, err := recordsIn(t, map[string]string{"r.parquet": file.String()}); err != nil || got != want {
		t.Errorf("got %s, %v", got, err)
	}
	_, err := recordsIn(t, map[string]string{"r.parquet": file.String()[:file.Len()-9]})
	if !strings.Contains(fmt.Sprint(err), "cut off or damaged") {
		t.Errorf("a cut file gives %v", err)
	}
}

func TestEachSplitMayHaveAFileOfRecords(t *testing.T) {
	got, err := recordsIn(t, map[string]string{
		"test.jsonl": `{"a":3}`, "train.json": `[{"a":1}]`, "valid.csv": "a\n2",
		"README.md": "", "dataset_info.json": "{}",
	})
	want := "0 train.json line 1 {\"a\":1}\n1 valid.csv line 2 {\"a\":\"2\"}\n2 test.jsonl line 1 {\"a\":3}"
	if err != nil || got != want {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestABadRecordNamesItsLine(t *testing.T) {
	huge := strings.Repeat("x", 17<<20)
	for _, c := range [][3]string{
		{"r.jsonl", "{}\n{\"a\": 1\n{}\n", "r.jsonl line 2: the row is not valid JSON"},
		{"r.jsonl", "{}\n\n{'a': 1}", "r.jsonl line 3: the row is not valid JSON"},
		{"r.jsonl", "{}\n{\"a\": \"cut", "r.jsonl line 2: the row is not valid JSON"},
		{"r.jsonl", "{}\n}\n{}", "r.jsonl line 2: "},
		{"r.jsonl", "{}\n7", "r.jsonl line 2: the row must be an object"},
		{"r.jsonl", "[{}]\n[{}]", "r.jsonl line 2: more follows the list"},
		{"r.jsonl", "{\"a\": \"caf\xe9\"}", "r.jsonl line 1: the text is not UTF-8"},
		{"r.jsonl", "{}\n{\"a\": \"" + huge, "r.jsonl line 2: the row has more than"},
		{"r.jsonl", "a,b\n1,2", "must be JSON Lines"},
		{"r.jsonl", "\n", "r.jsonl has no rows"},
		{"r.json", "[{},\n{}", "never closed"},
		{"r.csv", "a,b\n1,2\n1,2,3", "r.csv line 3: the row has 3 cells"},
		{"r.csv", "a,b\n1,\"2\n3,4\n", "r.csv line 2: "},
		{"r.csv", "a,b\n1,2\n1,\"" + huge, "after r.csv line 2: the row has more than"},
		{"r.csv", "a,a\n1,2", `r.csv line 1: two columns are named "a"`},
		{"r.csv", "a\ncaf\xe9", "r.csv line 2: the text is not UTF-8"},
		{"r.txt", "prose", "has no JSON Lines"},
	} {
		if _, err := recordsIn(t, map[string]string{c[0]: c[1]}); !strings.Contains(fmt.Sprint(err), c[2]) {
			t.Errorf("%.60q: got %.200v, want %s", c[1], err, c[2])
		}
	}
}
