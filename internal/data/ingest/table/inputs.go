package table

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/internal/data/ingest/unpack"
	"github.com/assay/assay/internal/engine/dataset"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// InputConfig says how to read the rows that a trained model is run on.
type InputConfig struct {
	// Layout describes the model's inputs. A layout that came from arrays has no column names, so it accepts any table
	// with one column for each input.
	Layout *dataset.Layout
	// Reading says how the training table was read.
	Reading dataset.Reading
	// Spec holds the user's options for how the file is spelled, such as delimiter. They override Reading.
	Spec *assayv1.DatasetSpec
	// ID names the column that identifies each row. If it is empty, that column is found by its name.
	ID   string
	Note func(format string, args ...any)
}

// An ID identifies one input to the user: by the cell of a column, or by the number of its row or the name of its file.
type ID struct{ Column, Value string }

// Inputs reads the files of a table without labels, and encodes each row as the training rows were encoded. The ID is
// zero if the table has no column of ids.
func Inputs(files []unpack.File, c InputConfig, visit func(id ID, row []float32) error) error {
	return (&inputReader{InputConfig: c}).read(files, visit)
}

func (r *inputReader) read(files []unpack.File, visit func(id ID, row []float32) error) error {
	c := r.InputConfig
	note, finishNotes := fewOfEach(c.Note)
	defer finishNotes()
	o := &opener{note: note, trained: &c.Reading}
	for _, stored := range c.Layout.Columns {
		o.known = append(o.known, stored.Name)
	}
	var err error
	if o.spec, err = c.specFor(files); err != nil {
		return err
	}
	sheets, err := o.openParts(files, func() error { return nil })
	if err != nil {
		return err
	} else if err := addPartitions(sheets, true); err != nil {
		return err
	}
	if err := r.findColumns(sheets); err != nil {
		return err
	} else if err := r.settleMarks(note); err != nil {
		return err
	}
	return r.each(visit)
}

// specFor returns the user's options, with the charset of training if the files need one. A file that is sound UTF-8
// is read as such, as it would be without the option.
func (c InputConfig) specFor(files []unpack.File) (*assayv1.DatasetSpec, error) {
	spec := new(assayv1.DatasetSpec)
	proto.Merge(spec, c.Spec)
	for i := 0; i < len(files) && spec.Charset == nil && c.Reading.Charset != ""; i++ {
		r, err := files[i].Open()
		if err != nil {
			return nil, err
		}
		isText, err := isUTF8Text(r.Reader)
		r.Close()
		if err != nil {
			return nil, err
		} else if !isText {
			spec.Charset = &c.Reading.Charset
		}
	}
	return spec, nil
}

func isUTF8Text(r *bufio.Reader) (bool, error) {
	for {
		character, size, err := r.ReadRune()
		if errors.Is(err, io.EOF) {
			return true, nil
		} else if err != nil || character == 0 || character == utf8.RuneError && size == 1 {
			return false, err
		}
	}
}

// An inputReader holds the state of one call of Inputs or Labelled.
type inputReader struct {
	InputConfig
	labelled bool
	columns  []*column // the inputs, and then any labels
	// views has the model's columns of each sheet, and then the column of ids if there is one.
	views    []view
	idColumn string
}

// findColumns rebuilds the model's columns from its layout, and finds them in each sheet.
func (r *inputReader) findColumns(sheets []*sheet) error {
	stored, first := r.Layout.Columns, sheets[0]
	var labels []dataset.Column
	if r.labelled {
		var err error
		labels, err = r.findLabels(first, stored)
		if err != nil {
			return err
		}
	}
	if stored == nil {
		if len(first.columns) != r.Layout.Inputs()+len(labels) {
			return fmt.Errorf("%s has %d columns, and the model takes exactly %d values, in order",
				first.file, len(first.columns)-len(labels), r.Layout.Inputs())
		}
		for _, name := range first.names() {
			if !slices.ContainsFunc(labels, func(label dataset.Column) bool { return label.Name == name }) {
				stored = append(stored, dataset.Column{Name: name})
			}
		}
	}
	input := 0
	for i, s := range slices.Concat(stored, labels) {
		isWord := func(name string) bool { return name != noCategory && !isCanonical(name) }
		c := &column{name: s.Name, discrete: len(s.Categories) > 0, isLabel: i >= len(stored)}
		if !c.isLabel {
			c.offset = r.Layout.Offset(input)
		}
		if c.numeric = !slices.ContainsFunc(s.Categories, isWord); c.discrete {
			c.setCategories(s.Categories, true)
		}
		r.columns, input = append(r.columns, c), input+max(len(s.Categories), 1)
	}
	for _, s := range sheets {
		v, err := match(s, r.columns)
		if err != nil {
			return err
		}
		for k, c := range r.columns {
			c.declare(s.columns[v.picks[k]].kind)
		}
		r.views = append(r.views, v)
	}
	if r.labelled {
		return nil
	}
	return r.findIDs()
}

// match finds the model's columns in a sheet by name. If the sheet or the training table had no header, the columns
// are matched by position instead.
func match(s *sheet, columns []*column) (view, error) {
	v, nameless, picked := view{sheet: s}, true, map[int]bool{}
	for _, c := range columns {
		number, found := strings.CutPrefix(c.name, "column ")
		_, err := strconv.Atoi(number)
		nameless = nameless && (c.isLabel || found && err == nil)
	}
	for i, c := range columns {
		k, ok := s.positions[c.name]
		if !ok {
			k, ok = s.positions[strings.ToLower(c.name)]
		}
		if dot := strings.LastIndexByte(c.name, '.'); !ok && dot > 0 {
			// A list that cannot be read is not spread over columns, and its fault says more than their absence does.
			if list, found := s.positions[strings.ToLower(c.name[:dot])]; found && s.unreadableError(list) != nil {
				return view{}, s.unreadableError(list)
			}
		}
		switch {
		case c.isLabel && ok:
		case (!s.headed || nameless) && len(s.columns) == len(columns):
			k = positionAmongInputs(s, columns, i)
		case !ok && !s.headed:
			return view{}, advise(fmt.Errorf("%s has %d columns and no header, and the model takes %d",
				s.file, len(s.columns), len(columns)), addHeader)
		case !ok:
			return view{}, advise(fmt.Errorf("%s lacks the column %q, which the model takes: it has %s",
				s.file, c.name, List(s.choices())), addColumn)
		}
		if err := s.unreadableError(k); err != nil {
			return view{}, err
		}
		v.picks, picked[k] = append(v.picks, k), true
	}
	for i, h := range s.columns {
		if h.list != "" && !picked[i] && picked[s.groups[h.list][0]] {
			return view{}, advise(fmt.Errorf("%s has lists of %d values in column %q, and the model takes fewer",
				s.file, len(s.groups[h.list]), h.list), sameListLengths)
		}
	}
	return v, nil
}

// idName matches the usual names of a column of ids, such as id, row_id and PassengerId.
var idName = regexp.MustCompile(`(?i:(^|[ _.-])id)$|\p{Ll}I[dD]$`)

// IsIDName reports whether a column's name says that it holds ids.
func IsIDName(name string) bool { return idName.MatchString(name) }

// findIDs adds the column of ids to each view. Unless the user has named it, it is the column named id, the table's
// index, or a column with a name like row_id that comes first or is not an input.
func (r *inputReader) findIDs() error {
	first, isInput := r.views[0], map[int]bool{}
	for _, i := range first.picks {
		isInput[i] = true
	}
	found := first.lookUp("id")
	for i := 0; i < len(first.columns) && found == nil; i++ {
		if h := first.columns[i]; h.index || idName.MatchString(h.title) && (i == 0 || !isInput[i]) {
			found = []int{i}
		}
	}
	if r.ID != "" {
		var err error
		if found, err = first.find("id", r.ID); err != nil {
			return err
		}
	} else if found == nil {
		return nil
	}
	h := first.columns[found[0]]
	r.idColumn = cmp.Or(h.title, "id")
	for i, v := range r.views {
		at, has := v.positions[h.name]
		if !has {
			return advise(fmt.Errorf("%s lacks the column %q of %s", v.file, h.name, first.file), addColumn)
		}
		r.views[i].picks = append(r.views[i].picks, at)
	}
	return nil
}

// settleMarks reads all rows to choose each column's decimal mark. Where the rows leave the mark in doubt, and have
// the delimiter that the training table had, the mark is that of training.
func (r *inputReader) settleMarks(note func(string, ...any)) error {
	for _, v := range r.views {
		if err := v.each(func(p place, cells []string) error {
			for i, c := range r.columns {
				c.observe(p, cells[i])
			}
			return nil
		}); err != nil {
			return err
		}
		v.notePassed(note)
	}
	option, delimiter := r.Spec.GetDecimal(), r.views[0].delimiter
	if trained := slices.Index(markNames, r.Reading.Decimal); option == "" && trained >= 0 {
		contradicts := func(c *column) bool { return c.numeric && c.only[1-trained].seen() }
		isAlike := string(rune(delimiter)) == r.Reading.Delimiter || delimiter == noDelimiter
		if isAlike && !slices.ContainsFunc(r.columns, contradicts) {
			option = r.Reading.Decimal
		}
	}
	settleMarks(r.columns, option)
	return (&Table{columns: r.columns}).allProblems()
}

// each calls visit with each encoded row.
func (r *inputReader) each(visit func(id ID, row []float32) error) error {
	size, leftOut := r.Layout.Inputs(), 0
	if r.labelled {
		size += r.Layout.Targets
	}
	row, filledIn := make([]float32, size), make([]int, len(r.columns))
	for _, v := range r.views {
		if err := v.each(func(p place, cells []string) error {
			if kept, err := r.keeps(p, cells); !kept {
				leftOut++
				return err
			} else if err := r.encode(row, p, cells, filledIn); err != nil {
				return err
			} else if r.idColumn == "" {
				return visit(ID{}, row)
			}
			return visit(ID{r.idColumn, strings.Clone(cells[len(r.columns)])}, row)
		}); err != nil {
			return err
		}
	}
	if leftOut > 0 {
		r.Note("rows that lack a value are left out: %d of them", leftOut)
	}
	if counts := countsByColumn(r.columns, filledIn); counts != "" {
		r.Note("cells that are empty, or have a category that training lacked, are filled in: %s", counts)
	}
	return nil
}

// encode writes the values of a row's cells into row. It counts in filledIn each column whose cell it fills in.
func (r *inputReader) encode(row []float32, p place, cells []string, filledIn []int) (err error) {
	at := 0
	for i, c := range r.columns {
		width, ok := 1, true
		if c.isLabel {
			row[at], err = r.label(c, p, cells[i])
		} else {
			width, ok = c.encode(row[at:], cells[i])
		}
		if !ok {
			filledIn[i]++
			err = r.fill(row[at:at+width], at, i, p, cells[i])
		}
		if err != nil {
			return err
		}
		at += width
	}
	return nil
}

// fill sets the inputs of a cell that has no value that the model knows, if training filled such cells. The inputs
// start at the index first, and belong to the column with the given index.
func (r *inputReader) fill(inputs []float32, first, column int, p place, cell string) error {
	c := r.columns[column]
	isText := !c.discrete && !meansNoNumber(cell)
	switch {
	case isText && !slices.Contains(r.Reading.Numeric, c.name):
		return advise(c.errorAt(p, "%s", c.lacks(cell)), giveAValue)
	case r.Reading.Means == nil && c.discrete && cell != "":
		return advise(c.errorAt(p, "the model has never seen %.40q: it knows %s",
			cell, List(r.Layout.Columns[column].Categories)), giveAValue, trainWithFill)
	case r.Reading.Means == nil:
		return advise(c.errorAt(p, "%s", c.lacks(cell)), giveAValue, trainWithFill)
	}
	if i, hasCategory := c.categories[noCategory]; hasCategory {
		inputs[i] = 1
		return nil
	}
	for i := range inputs {
		inputs[i] = c.narrow(r.Reading.Means[first+i])
	}
	return nil
}
