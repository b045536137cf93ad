package table

import (
	"fmt"
	"slices"
	"strings"

	assayv1 "github.com/assay/assay/proto/assay/v1"
)

const maxTitleRecords = 50

// A role says whether the first record of a table is data, a header, or impossible to tell.
type role int

const (
	data role = iota
	header
	unclear
)

// roleOf decides whether record i is a header, by comparing it with the records below it. known lists column names
// that the header is expected to contain.
func (s *sample) roleOf(i int, known []string) role {
	cells, below := s.records[i].cells[:s.width], s.records[i+1:]
	isKnown := func(cell string) bool {
		return slices.ContainsFunc(known, func(k string) bool { return strings.EqualFold(k, cell) })
	}
	if n := count(cells, isKnown); len(known) > 0 && n >= len(known) && (n > 1 || !isNumber(known[0])) {
		return header
	} else if len(below) == 0 && count(cells, isNumber) > 0 {
		return data
	}
	var numbers []float64
	// In numeric columns, the record's cell may be a word or a missing value. In text columns, the cell is familiar if
	// it recurs below, and strange if it does not although the column has few distinct values.
	var words, gaps, familiar, strange int
	for column, numeric := range s.numberColumns(below) {
		switch cell := cells[column]; {
		case numeric && isNumber(cell):
			numbers = append(numbers, parseNumber(cell).value[point])
		case numeric && !isMissing(cell):
			words++
		case numeric && cell != "":
			gaps++
		case !numeric && cell != "":
			if recurs, few := s.recurs(cell, column, below); recurs {
				familiar++
			} else if few {
				strange++
			}
		}
	}
	// Consecutive numbers can be column names: years, or the default names that pandas gives.
	counting := len(numbers) >= 2
	for k, value := range numbers {
		counting = counting && value == numbers[0]+float64(k)
	}
	switch {
	case len(numbers) == 0 && (words > 1 || familiar == 0 && (words > 0 || gaps == 0)):
		return header
	case counting && words+strange > 0 && familiar == 0:
		return header
	case words > 0, strange > 0 && familiar == 0, len(numbers) == 0 && strange > familiar:
		return unclear
	case counting && len(numbers) == s.width && s.width > 2 && numbers[0] == 0:
		return unclear
	case len(numbers) == 0 && familiar == 0: // "NA" may be a missing value, or the name of a sodium column.
		return unclear
	}
	return data
}

// recurs reports whether a cell's value occurs again further down its column. few reports whether the column has so
// few distinct values that a data value would be expected to recur.
func (s *sample) recurs(cell string, column int, below []record) (recurs, few bool) {
	values := map[string]bool{}
	for _, r := range below {
		if s.fits(r.cells) {
			values[r.cells[column]] = true
		}
	}
	return values[cell], 4*len(values) <= len(below)
}

// findStart returns the index of the first record of data, and the header if there is one.
func (s *sample) findStart(spec *assayv1.DatasetSpec, known []string) (start int, names []string, err error) {
	// Everything above a complete header is a title. A header is complete even if its first cell is empty, because an
	// index column has no name.
	isComplete := func(r record) bool {
		return !s.isComment(r.cells) && s.fits(r.cells) &&
			filled(r.cells[min(1, s.width-1):s.width]) == max(s.width-1, 1)
	}
	start = slices.IndexFunc(s.records[:min(len(s.records), maxTitleRecords)], isComplete)
	saysNoHeader := spec.Header != nil && !spec.GetHeader()
	if start < 0 || spec.SkipLines != nil || saysNoHeader || s.roleOf(start, known) != header {
		start = 0
		for start < len(s.records)-1 && s.isTitle(s.records[start].cells, spec.SkipLines == nil) {
			start++
		}
	}
	first := s.records[start]
	if !s.fits(first.cells) {
		return 0, nil, fmt.Errorf("line %d has %d cells, and most lines have %d; "+
			"give every column a name, or set skip_lines to pass over a title",
			first.line, len(first.cells), s.width)
	}
	switch role := s.roleOf(start, known); {
	case spec.GetHeader(), spec.Header == nil && role == header:
		return start + 1, first.cells[:s.width], nil
	case spec.Header == nil && role == unclear:
		return 0, nil, fmt.Errorf("line %d, %.80q, could be the columns' names or a row of data; "+
			"set header to true or false, or skip_lines if it is a title",
			first.line, strings.Join(first.cells, string(s.delimiter)))
	case start > 0:
		names = s.namesInComment(s.records[start-1].cells)
	}
	return start, names, nil
}

// isTitle reports whether a record can be neither a row of data nor a header. Unless guess is set, only comments
// count as titles.
func (s *sample) isTitle(cells []string, guess bool) bool {
	switch {
	case s.isComment(cells):
		return true
	case !guess || s.width == 1:
		return false
	case s.delimiter == ' ':
		return !s.fits(cells) && 2*count(cells, isNumber) < len(cells)
	}
	return len(cells) == 1 && !isNumber(cells[0])
}

// namesInComment returns the column names in a header that numpy.savetxt wrote as a comment, or nil if the record is
// no such header.
func (s *sample) namesInComment(cells []string) []string {
	if cells[0] == "#" && len(cells) == s.width+1 {
		return cells[1:]
	}
	return nil
}
