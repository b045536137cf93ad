package table

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"

	"github.com/assay/assay/internal/dataset"
	"github.com/assay/assay/internal/ingest/unpack"
)

// IsParquet reports whether a file that starts so is a Parquet file. A CSV's first column
// may be named PAR1 too, but no control character follows.
func IsParquet(head []byte) bool {
	return bytes.HasPrefix(head, []byte("PAR1")) && len(head) > 4 && head[4] < ' ' && !bytes.ContainsAny(head[4:5], "\t\r\n")
}

// guarded turns a failure of the library, which may be a panic, into an error for the user.
func guarded(call func() error) (err error) {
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

// openParquet spells every value as a CSV file would, so that the two are read by the same
// rules, and give the same hash.
func openParquet(file unpack.File) (*sheet, error) {
	content, err := file.RandomAccess()
	if err != nil {
		return nil, err
	}
	var f *parquet.File
	if err := guarded(func() (err error) {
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
	if f.NumRows() < 1 || f.NumRows() > dataset.MaxRows || len(columns) < 1 || len(columns) > maxColumns || unpacked > float64(file.Limit()) {
		return nil, fmt.Errorf("it claims %d rows of %d columns in %.0f bytes, and must have 1 to %d rows of 1 to %d columns in at most %d",
			f.NumRows(), len(columns), unpacked, dataset.MaxRows, maxColumns, file.Limit())
	}
	s := &sheet{unit: "row", headed: true, unreadable: map[int]string{}}
	var readers []columnReader
	for _, c := range columns {
		if strings.HasPrefix(c.Name(), "__index_level_") { // pandas adds it
			continue
		}
		spell, kind := speller(c)
		if spell == nil {
			s.unreadable[len(s.names)] = kind
		}
		s.names, readers = append(s.names, tidy(c.Name())), append(readers, columnReader{column: c, spell: spell})
	}
	s.rows = func(visit func(int, []string) error) error { return parquetRows(f.NumRows(), readers, visit) }
	return s, nil
}

// speller returns what writes a column's values as text, or else the name of its type.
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
		return func(v parquet.Value) string { return time.Unix(86400*int64(v.Int32()), 0).UTC().Format(time.DateOnly) }, ""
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
		return func(v parquet.Value) string { return tidy(string(v.ByteArray())) }, ""
	default:
		return nil, c.Type().String()
	}
}

// spellFloat uses an exponent, with which a point cannot be taken to mark thousands.
func spellFloat(value float64) string { return strconv.FormatFloat(value, 'e', -1, 64) }

// whole returns a decimal's digits, which are an integer or its big-endian two's complement.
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

// A columnReader holds one page of a column at a time.
type columnReader struct {
	column  *parquet.Column
	spell   func(parquet.Value) string
	pages   parquet.Pages
	page    parquet.Page
	values  parquet.ValueReader
	buffer  [32]parquet.Value
	pending []parquet.Value
}

func (r *columnReader) next() (cell string, err error) {
	if r.pages == nil {
		r.pages = r.column.Pages()
	}
	for len(r.pending) == 0 {
		if r.values == nil {
			parquet.Release(r.page)
			if r.page, err = r.pages.ReadPage(); err != nil {
				return "", err
			}
			r.values = r.page.Values()
		}
		n, err := r.values.ReadValues(r.buffer[:])
		if err != nil && !errors.Is(err, io.EOF) {
			return "", err
		} else if r.pending = r.buffer[:n]; err != nil || n == 0 {
			r.values = nil
		}
	}
	value := r.pending[0]
	if r.pending = r.pending[1:]; value.IsNull() {
		return "", nil
	}
	return r.spell(value), nil
}

func parquetRows(rows int64, unstarted []columnReader, visit func(int, []string) error) error {
	readers, cells := slices.Clone(unstarted), make([]string, len(unstarted))
	defer func() {
		for i := range readers {
			if readers[i].pages != nil {
				_ = readers[i].pages.Close() // it was only read
			}
		}
	}()
	readRow := func() (err error) {
		for i := 0; i < len(readers) && err == nil; i++ {
			if readers[i].spell != nil {
				cells[i], err = readers[i].next()
			}
		}
		return err
	}
	for row := range int(rows) {
		if err := guarded(readRow); err != nil {
			return err
		} else if filled(cells) == 0 {
			continue
		} else if err := visit(row+1, cells); err != nil {
			return err
		}
	}
	return nil
}
