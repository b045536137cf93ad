package table

import (
	"bytes"
	"regexp"
	"slices"

	"github.com/assay/assay/internal/data/ingest/unpack"
	"github.com/assay/assay/internal/sys/charset"
)

// A Format is a way to store one file of a table.
type Format int

// These are the formats of a table's files. A file that is in no other format is taken for delimited text.
const (
	Delimited Format = iota
	Parquet
	Workbook
	JSON
	ARFF
)

// String returns what messages call a file of the format.
func (f Format) String() string {
	return [...]string{"a table", "a Parquet file", "a workbook", "a JSON file", "an ARFF file"}[f]
}

// Options returns the options that say how a file of the format is spelled, separated by spaces.
func (f Format) Options() string {
	return [...]string{
		Delimited: "delimiter decimal quotes header skip_lines charset",
		Parquet:   "decimal",
		Workbook:  "sheet decimal header skip_lines",
		JSON:      "decimal charset",
		ARFF:      "charset",
	}[f]
}

var (
	jsonStart = regexp.MustCompile(`^\s*(\[\s*)?\{\s*"[^"]*"\s*:`)
	arffStart = regexp.MustCompile(`(?i)^(\s|%[^\n]*\n)*@relation\s`)
)

// FormatOf tells the format of a file from its first bytes. encoding is the value of the charset option. The name
// counts only where the first bytes may not tell, as when a file starts with comments.
func FormatOf(file unpack.File, head []byte, encoding string) Format {
	if IsParquet(head) {
		return Parquet
	} else if IsWorkbook(head) {
		return Workbook
	}
	switch text := charset.TextIn(head, encoding); {
	case jsonStart.MatchString(text),
		len(text) > 0 && slices.Contains([]string{".json", ".jsonl", ".ndjson"}, file.Ext()):
		return JSON
	case arffStart.MatchString(text), file.Ext() == ".arff" && len(text) > 0 && text[0] == '%':
		return ARFF
	}
	return Delimited
}

// IsParquet reports whether a file with these first bytes is a Parquet file. The first column of a CSV file may also
// be named PAR1, but then no control character follows the name.
func IsParquet(head []byte) bool {
	return bytes.HasPrefix(head, []byte("PAR1")) && len(head) > 4 && head[4] < ' ' &&
		!bytes.ContainsAny(head[4:5], "\t\r\n")
}

// IsWorkbook reports whether a file with these first bytes is an Excel workbook. A workbook is a zip archive, whose
// first entry is one of the parts that Office's files have.
func IsWorkbook(head []byte) bool {
	const nameOffset = 30
	if len(head) < nameOffset || !bytes.HasPrefix(head, []byte("PK\x03\x04")) {
		return false
	}
	return workbookPart.Match(head[nameOffset:])
}

var workbookPart = regexp.MustCompile(
	`^(\[Content_Types\]\.xml|_rels/|docProps/|xl/(_rels/|worksheets/|theme/|drawings/|\w+\.xml))`)
