// Package record reads JSON Lines, JSON, CSV and Parquet files as rows of named values, for language models.
//
// Package table tidies its cells and turns them into numbers. This package keeps text exactly as it was written, since
// every space becomes a token, and it also reads nested values such as a list of messages.
package record

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode"

	"github.com/assay/assay/internal/data/ingest/table"
	"github.com/assay/assay/internal/data/ingest/unpack"
	"github.com/assay/assay/internal/sys/charset"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// maxBytes is the size of the largest row.
const maxBytes = 16 << 20

var (
	errTooLarge = fmt.Errorf("the row has more than %d bytes, which is the limit; "+
		"look for a quote or a bracket that is never closed", maxBytes)
	errNotUTF8 = errors.New("the text is not UTF-8; save the file as UTF-8, or set charset to its encoding")
)

// A Record is one row of a file.
type Record struct {
	// Place says where the row starts, as in "train.jsonl line 7" or "train.parquet row 7".
	Place string
	// Fields holds each of the row's values as JSON, by the name of its column. It has no null values.
	Fields map[string]json.RawMessage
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
	return eachJSON(file.Name, text, visit)
}

// place names a line of a file.
func place(file string, line int) string { return fmt.Sprintf("%s line %d", file, line) }

// A rowLimit is a reader that fails once one row has taken more than maxBytes from it. Call startRow before each row.
type rowLimit struct {
	r    io.Reader
	left int
}

func (l *rowLimit) startRow() { l.left = maxBytes }

func (l *rowLimit) Read(p []byte) (int, error) {
	if l.left <= 0 {
		return 0, errTooLarge
	}
	n, err := l.r.Read(p[:min(len(p), l.left)])
	l.left -= n
	return n, err
}
