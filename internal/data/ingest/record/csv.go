package record

import (
	"bufio"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/assay/assay/internal/data/ingest/table"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A dialect says how a table is written.
type dialect struct {
	delimiter rune
	skipLines int // the number of lines above the header
}

// dialectOf returns the dialect of a table that starts with the given text. Unless the options say otherwise, the
// header is the first line, and the delimiter is the one that is commonest in the header.
func dialectOf(extension, start string, spec *assayv1.DatasetSpec) dialect {
	d := dialect{skipLines: int(spec.GetSkipLines())}
	if spec.SkipLines == nil && strings.HasPrefix(start, "sep=") { // This line tells Excel the delimiter.
		d.skipLines = 1
	}
	lines := strings.SplitN(start, "\n", d.skipLines+1)
	header, _, _ := strings.Cut(strings.TrimLeft(lines[len(lines)-1], "\n"), "\n")
	candidates := ",\t;|" // The first one wins a tie, as in a table of one column.
	if extension == ".tsv" {
		candidates = "\t,;|"
	}
	d.delimiter = slices.MaxFunc([]rune(candidates), func(a, b rune) int {
		return strings.Count(header, string(a)) - strings.Count(header, string(b))
	})
	if delimiter, isSet := table.Delimiter(spec.GetDelimiter()); isSet {
		d.delimiter = rune(delimiter)
	}
	return d
}

// eachCSV reads a table whose first row names its columns. Every cell is a JSON string, and an empty cell is left out.
func eachCSV(file string, text io.Reader, d dialect, visit func(Record) error) error {
	limit := &table.RowLimit{Reader: text}
	buffered := bufio.NewReader(limit)
	for range d.skipLines {
		if _, err := buffered.ReadString('\n'); err != nil {
			return fmt.Errorf("%s has no header after the %d lines that are skipped: %w", file, d.skipLines, err)
		}
	}
	reader := csv.NewReader(buffered)
	reader.Comma, reader.FieldsPerRecord = d.delimiter, -1
	var names []string
	for line := 0; ; {
		limit.StartRow()
		cells, err := reader.Read()
		if bad, isSyntax := errors.AsType[*csv.ParseError](err); isSyntax {
			return fmt.Errorf("%s: %w; put the whole cell in quotes, and double each quote inside it",
				place(file, d.skipLines+bad.StartLine), bad.Err)
		} else if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("after %s: %w", place(file, line), err)
		}
		line, _ = reader.FieldPos(0)
		line += d.skipLines
		r := Record{Place: place(file, line)}
		switch whole := strings.Join(cells, " "); {
		case strings.TrimSpace(whole) == "": // Spreadsheets write a row of delimiters for a blank line.
			continue
		case !utf8.ValidString(whole) || strings.ContainsRune(whole, 0):
			err = table.ErrNotUTF8
		case names == nil:
			names, err = columnNames(cells)
		case d.delimiter == '\t' && swallowsRows(cells):
			err = errSwallowedRows
		default:
			r.Fields, err = fieldsOfCells(names, cells)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", r.Place, err)
		}
		if r.Fields != nil {
			if err := visit(r); err != nil {
				return err
			}
		}
	}
}

var errSwallowedRows = errors.New("a quoted cell spans lines that could each be a row; put the whole cell in quotes " +
	"and double each quote inside it if the quote is text, or save the rows as JSON Lines")

// swallowsRows reports whether a row of tab-separated cells spans several lines that each have as many cells as the
// row. Programs that write tabs seldom quote, so the quotes of such a row may well be text.
func swallowsRows(cells []string) bool {
	lines := strings.Split(strings.Join(cells, "\t"), "\n")
	return len(cells) > 1 && len(lines) > 1 && !slices.ContainsFunc(lines, func(line string) bool {
		return line != "" && strings.Count(line, "\t") != len(cells)-1
	})
}

// columnNames returns the names in a header, without the white space around them.
func columnNames(header []string) (names []string, _ error) {
	seen := map[string]bool{}
	for _, cell := range header {
		name := strings.TrimSpace(cell)
		if name != "" && seen[name] {
			return nil, fmt.Errorf("two columns are named %.80q; rename one", name)
		}
		names, seen[name] = append(names, name), true
	}
	return names, nil
}

// fieldsOfCells names the cells of one row.
func fieldsOfCells(names, cells []string) (map[string]json.RawMessage, error) {
	if len(cells) < len(names) || strings.Join(cells[len(names):], "") != "" {
		return nil, fmt.Errorf("the row has %d cells, and the header has %d; put quotes around a cell that holds "+
			"the delimiter or a line break, or set skip_lines if a title stands above the header",
			len(cells), len(names))
	}
	fields := map[string]json.RawMessage{}
	for i, name := range names {
		if name != "" && cells[i] != "" {
			fields[name], _ = json.Marshal(cells[i]) // Strings always encode.
		}
	}
	return fields, nil
}
