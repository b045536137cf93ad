package table

import (
	"fmt"
	"strings"

	"github.com/assay/assay/internal/data/ingest/unpack"
)

// noDelimiter is the delimiter of a file with one column. No line contains it.
const noDelimiter = '\n'

// openDelimited opens a file of text whose cells are separated by a delimiter.
func (o *opener) openDelimited(file unpack.File) (*sheet, error) {
	sample, err := o.sampleAsTrained(file)
	if sample == nil && err == nil {
		sample, err = sniff(file, o.spec)
	}
	if err != nil {
		return nil, err
	}
	s, _, err := o.sheetOf(file, sample, "line")
	return s, err
}

// sampleAsTrained samples the rows for a trained model with the delimiter that training used, or with none if the
// model takes one column. A few rows may not show their delimiter, as "1,5" does not. sampleAsTrained returns nil
// unless such a sample has the model's columns.
func (o *opener) sampleAsTrained(file unpack.File) (*sample, error) {
	if o.trained == nil || o.spec.Delimiter != nil || len(o.known) == 0 {
		return nil, nil
	}
	trained, wasDelimited := Delimiter(o.trained.Delimiter)
	if !wasDelimited && len(o.known) > 1 {
		return nil, nil
	} else if !wasDelimited || len(o.known) == 1 && trained == ',' {
		trained = noDelimiter
	}
	s, err := takeSample(delimitedRecords(file, o.spec, trained), trained)
	if err != nil || s.broken != nil {
		return nil, err
	}
	isOneNumber := s.numeric == 1 && o.trained.Decimal == "comma"
	hasHeader := s.headerWith(o.known) >= 0 && s.fitting+s.comments > len(s.records)/2
	if hasHeader {
		return s, nil
	} else if s.width != len(o.known) || s.width == 1 && !isOneNumber {
		return nil, nil
	}
	// Decimal commas may cut rows into just so many cells, so a header under another delimiter counts for more.
	if other, err := sniff(file, o.spec); err == nil && other.headerWith(o.known) >= 0 {
		return other, nil
	}
	return s, nil
}

// sheetOf finds the header among the sampled records, and returns the rows below it as a sheet. It also returns the
// position of the first row.
func (o *opener) sheetOf(file unpack.File, sample *sample, unit string) (_ *sheet, firstLine int, _ error) {
	switch {
	case sample.broken != nil:
		return nil, 0, sample.broken
	case len(sample.records) == 0:
		return nil, 0, errNoRows
	}
	start, names, err := sample.findStart(o, unit)
	if err != nil {
		return nil, 0, err
	} else if start == len(sample.records) {
		return nil, 0, headerOnlyError{}
	}
	s := &sheet{unit: unit, columns: make([]heading, sample.width), headed: names != nil, delimiter: sample.delimiter}
	for i, name := range names {
		s.columns[i].title = name
	}
	s.columns[0].title = strings.TrimPrefix(s.columns[0].title, "# ") // numpy.savetxt writes its header as a comment.
	firstLine = sample.records[start].line
	if !s.headed {
		o.note("%s has no header: its data starts on %s %d", file.Name, unit, firstLine)
	} else if start > 1 {
		o.note("%s: %s %d is the header, and what is above it is passed over",
			file.Name, unit, sample.records[start-1].line)
	}
	sample.records = nil
	s.rows = func(visit func(int, []string) error) error {
		s.passed.ragged, s.passed.comments, s.passed.blanks, s.strayQuotes = tally{}, tally{}, tally{}, tally{}
		return sample.source(func(r record) error {
			p := place{s, r.line}
			if r.strayQuote {
				s.strayQuotes.see(p, "")
			}
			switch {
			case r.line < firstLine:
			case filled(r.cells) == 0:
				s.passed.blanks.see(p, "")
			case sample.isComment(r.cells):
				s.passed.comments.see(p, "")
			case sample.fits(r.cells):
				return visit(r.line, r.cells[:sample.width])
			default:
				s.passed.ragged.see(
					p,
					fmt.Sprintf("%d cells, and the table has %d columns", len(r.cells), sample.width),
				)
				if !s.lenient {
					return s.raggedError()
				}
			}
			return nil
		})
	}
	return s, firstLine, nil
}

// raggedError returns the error for the lines that have the wrong number of cells.
func (s *sheet) raggedError() error {
	r := s.passed.ragged
	err := fmt.Errorf("%s has %s", r.place, r.cell)
	if r.count > 1 {
		err = fmt.Errorf("%w (%d %ss have the wrong number)", err, r.count, s.unit)
	}
	if s.delimiter == 0 {
		return advise(err, nameEvery)
	}
	return advise(err, mendLine, setDelimiter)
}

// A headerOnlyError is errNoRows for a file that has a header.
type headerOnlyError struct{}

func (headerOnlyError) Error() string { return "the table has a header and no rows" }
func (headerOnlyError) Unwrap() error { return errNoRows }
