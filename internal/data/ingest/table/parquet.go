package table

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math/big"
	"strconv"
	"strings"
	"time"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"

	"github.com/assay/assay/internal/data/ingest/unpack"
	"github.com/assay/assay/internal/engine/dataset"
)

// IsParquet reports whether a file with these first bytes is a Parquet file. The first column of a CSV file may also
// be named PAR1, but then no control character follows the name.
func IsParquet(head []byte) bool {
	return bytes.HasPrefix(head, []byte("PAR1")) && len(head) > 4 && head[4] < ' ' &&
		!bytes.ContainsAny(head[4:5], "\t\r\n")
}

// GuardParquet runs a call into the Parquet library, and turns its error or panic into an error for the user.
func GuardParquet(call func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
		if err != nil {
			err = fmt.Errorf("the Parquet file is cut off or damaged (%s); save or download it again", err.Error())
		}
	}()
	return call()
}

// OpenParquet opens a Parquet file, and refuses one whose metadata claims more than the limits allow.
func OpenParquet(file unpack.File) (*parquet.File, error) {
	content, err := file.RandomAccess()
	if err != nil {
		return nil, err
	}
	var f *parquet.File
	if err := GuardParquet(func() (err error) {
		f, err = parquet.OpenFile(content, content.Size(), parquet.SkipPageIndex(true), parquet.SkipBloomFilters(true))
		return err
	}); err != nil {
		return nil, err
	}
	var unpacked float64
	for _, group := range f.Metadata().RowGroups {
		unpacked += float64(group.TotalByteSize)
	}
	columns := f.Root().Columns()
	if f.NumRows() < 1 || f.NumRows() > dataset.MaxRows || len(columns) < 1 || len(columns) > maxColumns ||
		unpacked > float64(file.Limit()) {
		return nil, fmt.Errorf("the Parquet file claims %d rows of %d columns in %.0f bytes, "+
			"and must have 1 to %d rows of 1 to %d columns in at most %d",
			f.NumRows(), len(columns), unpacked, dataset.MaxRows, maxColumns, file.Limit())
	}
	return f, nil
}

// openParquet opens a Parquet file as a sheet. Every value is written as text, as in a CSV file, so that both formats
// are read by the same rules and give the same hash.
func openParquet(file unpack.File) (*sheet, error) {
	f, err := OpenParquet(file)
	if err != nil {
		return nil, err
	}
	s := &sheet{unit: "row", headed: true, unreadable: map[int]string{}}
	temp, scratch, err := file.Scratch()
	if err != nil {
		return nil, err
	}
	// Reading all columns in parallel would hold a page and a dictionary of each in memory, which is gigabytes for a
	// wide table. So the columns are copied to a temporary file one after another, with one value on each line.
	w, ends := bufio.NewWriterSize(scratch, 256<<10), []int64{0}
	for _, c := range f.Root().Columns() {
		if strings.HasPrefix(c.Name(), "__index_level_") { // pandas adds this column for its index.
			continue
		}
		var size int64
		if spell, kind := speller(c); spell == nil {
			s.unreadable[len(s.names)] = kind
		} else {
			size, err = copyColumn(w, c, f.NumRows(), spell)
			if err != nil {
				return nil, err
			}
		}
		s.names, ends = append(s.names, Tidy(c.Name())), append(ends, ends[len(ends)-1]+size)
	}
	if len(s.names) == 0 {
		return nil, errors.New("the Parquet file has no column besides its index")
	}
	s.rows = func(visit func(int, []string) error) error { return joinColumns(temp, ends, int(f.NumRows()), visit) }
	return s, w.Flush()
}

// speller returns a function that writes a column's values as text. If the column's type is not supported, it returns
// nil and the name of the type.
func speller(c *parquet.Column) (spell func(parquet.Value) string, kind string) {
	if !c.Leaf() || c.Repeated() {
		return nil, "list or record"
	}
	var logical format.LogicalTypeValue
	if t := c.Type().LogicalType(); t != nil {
		logical = t.Value
	}
	switch t := logical.(type) {
	case *format.DecimalType:
		return func(v parquet.Value) string { return fmt.Sprintf("%se%d", whole(v), -t.Scale) }, ""
	case *format.DateType:
		return func(v parquet.Value) string {
			return time.Unix(86400*int64(v.Int32()), 0).UTC().Format(time.DateOnly)
		}, ""
	case *format.IntType:
		if !t.IsSigned && t.BitWidth == 64 {
			return func(v parquet.Value) string { return strconv.FormatUint(v.Uint64(), 10) }, ""
		} else if !t.IsSigned {
			return func(v parquet.Value) string { return strconv.FormatUint(uint64(v.Uint32()), 10) }, ""
		}
	case nil, *format.StringType, *format.EnumType, *format.NullType:
	default:
		return nil, c.Type().String()
	}
	switch c.Type().Kind() {
	case parquet.Boolean:
		return func(v parquet.Value) string { return strconv.FormatBool(v.Boolean()) }, ""
	case parquet.Int32:
		return func(v parquet.Value) string { return strconv.Itoa(int(v.Int32())) }, ""
	case parquet.Int64:
		return func(v parquet.Value) string { return strconv.FormatInt(v.Int64(), 10) }, ""
	case parquet.Float:
		return func(v parquet.Value) string { return spellFloat(float64(v.Float())) }, ""
	case parquet.Double:
		return func(v parquet.Value) string { return spellFloat(v.Double()) }, ""
	case parquet.ByteArray:
		return func(v parquet.Value) string { return Tidy(string(v.ByteArray())) }, ""
	default:
		return nil, c.Type().String()
	}
}

// spellFloat writes a float with an exponent, so that its point cannot be mistaken for a thousands separator.
func spellFloat(value float64) string { return strconv.FormatFloat(value, 'e', -1, 64) }

// whole returns the unscaled value of a Parquet decimal, which is stored as an integer or as big-endian two's
// complement bytes.
func whole(v parquet.Value) *big.Int {
	if v.Kind() == parquet.Int32 {
		return big.NewInt(int64(v.Int32()))
	} else if v.Kind() == parquet.Int64 {
		return big.NewInt(v.Int64())
	}
	raw := v.ByteArray()
	n := new(big.Int).SetBytes(raw)
	if len(raw) > 0 && raw[0] >= 0x80 {
		n.Sub(n, new(big.Int).Lsh(big.NewInt(1), uint(8*len(raw))))
	}
	return n
}

// copyColumn writes a column's values to w, one on each line, and returns the number of bytes written. A normalised
// value never contains a line break.
func copyColumn(w *bufio.Writer, c *parquet.Column, rows int64,
	spell func(parquet.Value) string) (size int64, err error) {
	var writeErr error
	var values [256]parquet.Value
	err = GuardParquet(func() error {
		pages := c.Pages()
		defer func() { _ = pages.Close() }() // The pages were only read.
		for rows > 0 && writeErr == nil {
			page, err := pages.ReadPage()
			if err != nil {
				return err
			}
			for reader, n := page.Values(), 1; n > 0 && err == nil && rows >= 0 && writeErr == nil; rows -= int64(n) {
				n, err = reader.ReadValues(values[:])
				for _, value := range values[:n] {
					var cell string
					if !value.IsNull() {
						cell = spell(value)
					}
					_, _ = w.WriteString(cell) // A bufio.Writer reports the same error on its next write.
					size, writeErr = size+int64(len(cell))+1, w.WriteByte('\n')
				}
			}
			parquet.Release(page)
			if err != nil && !errors.Is(err, io.EOF) {
				return err
			}
		}
		if rows < 0 {
			return fmt.Errorf("column %q has more values than the table has rows", c.Name())
		}
		return nil
	})
	return size, cmp.Or(writeErr, err)
}

// joinColumns reassembles rows from the columns that copyColumn wrote. Column i lies between the offsets ends[i] and
// ends[i+1] of temp. The cells of an unreadable column are empty.
func joinColumns(temp io.ReaderAt, ends []int64, rows int, visit func(int, []string) error) error {
	cells := make([]string, len(ends)-1)
	columns := make([]*bufio.Reader, len(cells))
	for i := range columns {
		if size := ends[i+1] - ends[i]; size > 0 {
			bufferBytes := int(min(size, 64<<10, int64(16<<20/len(cells))))
			columns[i] = bufio.NewReaderSize(io.NewSectionReader(temp, ends[i], size), bufferBytes)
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
		if filled(cells) > 0 {
			if err := visit(row+1, cells); err != nil {
				return err
			}
		}
	}
	return nil
}
