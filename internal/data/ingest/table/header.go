package table

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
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
	if hasNames(cells, lowerCaseSet(known)) {
		return header
	} else if len(below) == 0 && count(cells, isNumber) > 0 {
		return data
	}
	var values []float64
	// In numeric columns, the record's cell may be a word or a missing value. In text columns, the cell is familiar if
	// it recurs below, and strange if it does not although the column has few distinct values.
	var words, gaps, familiar, strange int
	for column, numeric := range s.numberColumns(below) {
		switch cell := cells[column]; {
		case numeric && isNumber(cell):
			values = append(values, parseNumber(cell).value[point])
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
	counting := len(values) >= 2
	for k, value := range values {
		counting = counting && value == values[0]+float64(k)
	}
	switch {
	case len(values) == 0 && (words > 1 || familiar == 0 && (words > 0 || gaps == 0)):
		return header
	case counting && words+strange > 0 && familiar == 0:
		return header
	case words > 0, strange > 0 && familiar == 0, len(values) == 0 && strange > familiar:
		return unclear
	case counting && len(values) == s.width && s.width > 2 && values[0] == 0:
		return unclear
	case len(values) == 0 && familiar == 0: // "NA" may be a missing value, or the name of a sodium column.
		return unclear
	case s.isAxis(cells, below):
		return unclear
	}
	return data
}

func lowerCaseSet(names []string) map[string]bool {
	set := make(map[string]bool, len(names))
	for _, name := range names {
		set[strings.ToLower(name)] = true
	}
	return set
}

// hasNames reports whether the cells include every one of a set of names. One name that is a number shows nothing.
func hasNames(cells []string, names map[string]bool) bool {
	found := map[string]bool{}
	for _, cell := range cells {
		if lower := strings.ToLower(cell); names[lower] && (len(names) > 1 || !isNumber(cell)) {
			found[lower] = true
		}
	}
	return len(names) > 0 && len(found) == len(names)
}

// headerWith returns the index of the first record that has all of the given column names, or -1.
func (s *sample) headerWith(known []string) int {
	names := lowerCaseSet(known)
	return slices.IndexFunc(s.records[:min(len(s.records), maxTitleRecords)], func(r record) bool {
		return s.fits(r.cells) && hasNames(r.cells, names)
	})
}

// isAxis reports whether a record of numbers could name its columns by points on an axis, such as wavelengths or
// years. Such numbers rise or fall steadily, and are either evenly spaced or lie far from the values below them.
func (s *sample) isAxis(cells []string, below []record) bool {
	const fewestBelow = 3
	below = slices.DeleteFunc(slices.Clone(below), func(r record) bool { return !s.fits(r.cells) })
	steady, even := progression(cells)
	if !steady || len(below) == 0 {
		return false
	} else if _, nextIsEven := progression(below[0].cells); even && !nextIsEven {
		return true
	}
	far := 0
	for column, cell := range cells {
		var span Span
		for _, r := range below {
			if value, ok := anyValue(r.cells[column]); ok {
				span.Add(value)
			}
		}
		width := span.High - span.Low
		if value, ok := anyValue(cell); ok && width > 0 && (value < span.Low-2*width || value > span.High+2*width) {
			far++
		}
	}
	return len(below) >= fewestBelow && 2*far > len(cells)
}

// progression reports whether a record has three or more numbers that all rise or all fall, and whether it has four or
// more that do so in even steps.
func progression(cells []string) (steady, even bool) {
	var values []float64
	for _, cell := range cells {
		if value, ok := anyValue(cell); ok {
			values = append(values, value)
		}
	}
	if len(values) < 3 {
		return false, false
	}
	first := values[1] - values[0]
	steady, even = true, len(values) >= 4
	for i := 1; i < len(values); i++ {
		step := values[i] - values[i-1]
		steady = steady && step*first > 0
		even = even && math.Abs(step-first) <= 1e-6*math.Abs(first)
	}
	return steady, steady && even
}

// anyValue returns the value of a cell with a decimal point, or else with a decimal comma.
func anyValue(cell string) (float64, bool) {
	n := parseNumber(cell)
	if n.valid[point] {
		return n.value[point], true
	}
	return n.value[comma], n.valid[comma]
}

// namesAllButRowNames reports whether record i could be a header that R wrote. Such a header has no name for the first
// column, in which every row has a name or a number of its own.
func (s *sample) namesAllButRowNames(i int) bool {
	cells, below := s.records[i].cells, s.records[i+1:]
	if s.width < 3 || len(cells) != s.width-1 || filled(cells) != len(cells) || len(below) == 0 {
		return false
	}
	rowNames := map[string]bool{}
	for _, r := range below {
		value, isNumber := anyValue(r.cells[0])
		if !s.fits(r.cells) || rowNames[r.cells[0]] || isNumber && (value < 0 || value != math.Trunc(value)) {
			return false
		}
		rowNames[r.cells[0]] = true
	}
	return s.roleOf(i+1, nil) == data || s.records[i].quoted && below[0].quoted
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
func (s *sample) findStart(o *opener, unit string) (start int, names []string, err error) {
	spec, known := o.spec, o.known
	saysNoHeader := spec.Header != nil && !spec.GetHeader()
	if o.trained != nil && !saysNoHeader {
		if i := s.headerWith(known); i >= 0 {
			return i + 1, s.records[i].cells[:s.width], nil
		}
	}
	top := max(slices.IndexFunc(s.records, func(r record) bool { return !s.isComment(r.cells) }), 0)
	if r := s.records[top]; !saysNoHeader && !s.isComment(r.cells) && s.namesAllButRowNames(top) {
		if !r.quoted && !spec.GetHeader() && !hasNames(r.cells, lowerCaseSet(known)) {
			return 0, nil, advise(fmt.Errorf("%s %d, %.80q, could name every column but the first, or be a title",
				unit, r.line, strings.Join(r.cells, " ")), rowNamesHeader, skipTitle)
		}
		return top + 1, append([]string{""}, r.cells...), nil
	}
	// Everything above a complete header is a title. A header is complete even if its first cell is empty, because an
	// index column has no name.
	isComplete := func(r record) bool {
		return !s.isComment(r.cells) && s.fits(r.cells) &&
			filled(r.cells[min(1, s.width-1):s.width]) == max(s.width-1, 1)
	}
	start = slices.IndexFunc(s.records[:min(len(s.records), maxTitleRecords)], isComplete)
	if start < 0 || spec.SkipLines != nil || saysNoHeader || s.roleOf(start, known) != header {
		start = 0
		for start < len(s.records)-1 && s.isTitle(s.records[start].cells, spec.SkipLines == nil) {
			start++
		}
	}
	first := s.records[start]
	if !s.fits(first.cells) {
		return 0, nil, advise(fmt.Errorf("%s %d has %d cells, and most %[1]ss have %[4]d",
			unit, first.line, len(first.cells), s.width), nameEvery, skipTitle)
	}
	switch role := s.roleOf(start, known); {
	case spec.GetHeader(), spec.Header == nil && role == header:
		return start + 1, first.cells[:s.width], nil
	case spec.Header == nil && role == unclear:
		return 0, nil, advise(fmt.Errorf("%s %d, %.80q, could be the columns' names or a row of data",
			unit, first.line, strings.Join(first.cells, string(cmp.Or(s.delimiter, ',')))), setHeader, skipTitle)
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
	case s.delimiter == 0: // Every row of a workbook has all its cells.
		return s.width > 2 && filled(cells) == 1 && count(cells, isNumber) == 0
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
