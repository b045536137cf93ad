package table

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"

	"github.com/assay/assay/internal/data/ingest/unpack"
)

// A parquetField is a field of a Parquet file, with the leaf that stores its values.
type parquetField struct {
	field
	leaf   *parquet.Column
	isList bool
	spell  func(parquet.Value) string
}

// openParquet opens a Parquet file as a sheet.
func (o *opener) openParquet(file unpack.File) (*sheet, error) {
	f, err := OpenParquet(file)
	if err != nil {
		return nil, err
	} else if f.NumRows() == 0 {
		return nil, errNoRows
	}
	spool, err := o.spoolFor(file)
	if err != nil {
		return nil, err
	}
	// Reading all columns in parallel would hold a page and a dictionary of each in memory, which is gigabytes for a
	// wide table. So the columns are copied to the spool one after another, with one row on each line.
	var fields []*field
	var sections []section
	rows := int(f.NumRows())
	for _, p := range o.parquetFields(f) {
		if p.unreadable == "" {
			err = p.copyTo(spool, f.RowGroups(), rows)
		}
		copied, spoolErr := spool.endSection()
		if err := cmp.Or(spoolErr, err); err != nil {
			return nil, err
		} else if p.unreadable != "" {
			copied = section{}
		}
		own := p.field // The copy does not keep the file's metadata in memory.
		fields, sections = append(fields, &own), append(sections, copied)
	}
	if len(fields) == 0 {
		return nil, errors.New("the Parquet file has no column besides its index")
	}
	s, err := spread("row", fields, func(visit func(int, []string) error) error {
		return joinColumns(sections, rows, visit)
	})
	if err != nil {
		return nil, err
	}
	return s, checkCells(file, rows, len(s.columns))
}

// parquetFields returns the fields of a file, without the unnamed index that pandas adds.
func (o *opener) parquetFields(f *parquet.File) (fields []*parquetField) {
	var pandas struct {
		IndexColumns []any `json:"index_columns"` // An entry is a name, or describes a range that is not stored.
	}
	metadata, _ := f.Lookup("pandas")
	_ = json.Unmarshal([]byte(metadata), &pandas) // Without pandas' metadata, no column is an index.
	ignored := map[string]bool{}
	for _, name := range o.spec.GetIgnore() {
		ignored[strings.ToLower(Tidy(name))] = true
	}
	for _, c := range f.Root().Columns() {
		if strings.HasPrefix(c.Name(), "__index_level_") {
			continue
		}
		top := Tidy(c.Name())
		for _, p := range fieldsUnder(c, top) {
			p.top, p.index = top, slices.Contains(pandas.IndexColumns, any(c.Name()))
			if (p.isList || p.title != top) && ignored[strings.ToLower(top)] { // Such a column may be very large.
				p.unreadable = "values that are ignored"
			}
			fields = append(fields, p)
		}
	}
	return fields
}

// fieldsUnder returns one field for a leaf or a list, and the fields of each member for a record.
func fieldsUnder(c *parquet.Column, title string) (fields []*parquetField) {
	_, isList := LogicalType(c).(*format.ListType)
	_, isMap := LogicalType(c).(*format.MapType)
	if !c.Leaf() && !isList && !isMap && !c.Repeated() {
		for _, member := range c.Columns() {
			fields = append(fields, fieldsUnder(member, title+"."+Tidy(member.Name()))...)
		}
		return fields
	}
	p := &parquetField{leaf: c, isList: isList || c.Repeated()}
	p.title = title
	for len(p.leaf.Columns()) == 1 {
		p.leaf = p.leaf.Columns()[0]
	}
	if isMap {
		p.unreadable = "maps"
	} else if !p.leaf.Leaf() {
		p.unreadable = listOfRecords
	} else if p.spell, p.kind = speller(p.leaf); p.spell == nil {
		p.unreadable = "values of the type " + p.leaf.Type().String()
	} else if p.leaf.Depth() > 1 && p.leaf.Type().Kind() == parquet.ByteArray && p.kind == undeclared {
		p.unreadable = "binary data"
	}
	return []*parquetField{p}
}

// copyTo writes a field's values to the spool, with one row on each line. It stops early if the field turns out to be
// unreadable.
func (p *parquetField) copyTo(spool *spool, groups []parquet.RowGroup, rows int) error {
	row, elements, isNull := 0, 0, false
	var lists nesting
	depth := max(p.leaf.MaxRepetitionLevel(), 1)
	endRow := func() {
		spool.write("\n")
		lists.closeTo(0)
		if p.isList && (elements > 1 || !isNull) { // A list that is null or empty is stored as one null.
			p.seeNested("row", row, elements, &lists)
		}
		lists.reset()
	}
	return GuardParquet(func() error {
		err := eachValue(groups, p.leaf, func(value parquet.Value) bool {
			if value.RepetitionLevel() > 0 {
				spool.write(elementSeparator)
			} else {
				if row > 0 {
					endRow()
				}
				row, elements = row+1, 0
			}
			if p.isList {
				lists.repeatedValue(value.RepetitionLevel(), depth)
			}
			elements, isNull = elements+1, value.IsNull()
			if !isNull {
				spool.write(p.spell(value))
			}
			if elements > maxColumns {
				endRow()
			}
			return row <= rows && p.unreadable == "" && spool.err == nil
		})
		if err != nil || p.unreadable != "" || spool.err != nil {
			return err
		} else if row != rows {
			return fmt.Errorf("column %q does not have the table's %d rows", p.title, rows)
		}
		endRow()
		return nil
	})
}

// eachValue calls visit with each value of a leaf, until visit returns false. It opens each row group itself, because
// the library's reader of a whole column keeps a page of every group until it is closed.
func eachValue(groups []parquet.RowGroup, leaf *parquet.Column, visit func(parquet.Value) bool) error {
	for _, group := range groups {
		if goOn, err := eachValueOfChunk(group.ColumnChunks()[leaf.Index()], visit); err != nil || !goOn {
			return err
		}
	}
	return nil
}

// eachValueOfChunk calls visit with each value of one column of one row group. goOn is false if visit has stopped it.
func eachValueOfChunk(chunk parquet.ColumnChunk, visit func(parquet.Value) bool) (goOn bool, _ error) {
	pages := chunk.Pages()
	defer func() { _ = pages.Close() }() // The pages were only read.
	var values [64]parquet.Value
	for goOn = true; goOn; {
		page, err := pages.ReadPage()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return false, err
		}
		for reader, n := page.Values(), 1; n > 0 && err == nil && goOn; {
			n, err = reader.ReadValues(values[:])
			for i := 0; i < n && goOn; i++ {
				goOn = visit(values[i])
			}
		}
		parquet.Release(page)
		if err != nil && !errors.Is(err, io.EOF) {
			return false, err
		}
	}
	return goOn, nil
}

// joinColumns reassembles rows from the sections that copyTo wrote. The cells of an empty section are empty.
func joinColumns(sections []section, rows int, visit func(int, []string) error) error {
	cells, columns := make([]string, len(sections)), make([]*bufio.Reader, len(sections))
	for i, s := range sections {
		if s.size > 0 {
			columns[i] = s.reader(min(64<<10, 16<<20/len(sections)))
		}
	}
	for row := range rows {
		for i, column := range columns {
			if column != nil {
				line, err := column.ReadString('\n')
				if err != nil {
					return err
				}
				cells[i] = line[:len(line)-1]
			}
		}
		if err := visit(row+1, cells); err != nil {
			return err
		}
	}
	return nil
}
