// Package record reads JSON Lines, JSON, CSV and Parquet files as rows of named values, for language models.
//
// Package table tidies its cells and turns them into numbers. This package keeps text exactly as it was written, since
// every space becomes a token, and it also reads nested values such as a list of messages.
package record

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/assay/assay/internal/data/ingest/table"
	"github.com/assay/assay/internal/data/ingest/unpack"
	"github.com/assay/assay/internal/sys/charset"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A Record is one row of a file.
type Record struct {
	// Place says where the row starts, as in "train.jsonl line 7" or "train.parquet row 7".
	Place string
	// Fields holds each of the row's values as JSON, by the name of its column. It has no null values.
	Fields map[string]json.RawMessage
}

// IDColumn returns the name of the row's column that is named like a column of ids, or "" if there is none. A column
// named id comes before one such as user_id.
func (r Record) IDColumn() (found string) {
	for _, name := range slices.Sorted(maps.Keys(r.Fields)) {
		if strings.EqualFold(name, "id") || found == "" && table.IsIDName(name) {
			found = name
		}
	}
	return found
}

// Spell returns a column's value as text: a string without its quotes, and any other value as JSON.
func (r Record) Spell(column string) (text string, found bool) {
	value, found := r.Fields[column]
	if json.Unmarshal(value, &text) != nil {
		text = string(value)
	}
	return text, found
}

// extensions lists the endings of the files that Each reads.
var extensions = []string{".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet"}

// HasExtension reports whether a file's name says that the file holds records.
func HasExtension(f unpack.File) bool { return slices.Contains(extensions, f.Ext()) }

// IsFileName reports whether a text reads as the name of a file of records, and not as a sentence that ends in one.
func IsFileName(text string) bool {
	return !strings.ContainsFunc(text, unicode.IsSpace) && HasExtension(unpack.File{Name: text})
}

// Each calls visit with each row of a file, in order, and stops at the first error. It uses the options charset,
// delimiter and skip_lines of spec.
func Each(file unpack.File, spec *assayv1.DatasetSpec, visit func(Record) error) error {
	head, err := file.Head()
	if err != nil {
		return fmt.Errorf("%s: %w", file.Name, err)
	} else if table.IsParquet(head) {
		return eachParquet(file, visit)
	}
	r, err := file.Open()
	if err != nil {
		return fmt.Errorf("%s: %w", file.Name, err)
	}
	defer r.Close()
	text, start := charset.Decode(r.Reader, spec.GetCharset()), charset.TextIn(head, spec.GetCharset())
	if isTable := file.Ext() == ".csv" || file.Ext() == ".tsv" || spec.Delimiter != nil; isTable {
		return eachCSV(file.Name, text, dialectOf(file.Ext(), start, spec), visit)
	}
	return eachJSON(file.Name, text, start, visit)
}

// place names a line of a file.
func place(file string, line int) string { return fmt.Sprintf("%s line %d", file, line) }
