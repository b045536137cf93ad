package record

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"unicode/utf8"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"

	"github.com/assay/assay/internal/data/ingest/table"
	"github.com/assay/assay/internal/data/ingest/unpack"
)

// eachParquet reads the rows of a Parquet file.
func eachParquet(file unpack.File, visit func(Record) error) error {
	f, err := table.OpenParquet(file)
	if err != nil {
		return fmt.Errorf("%s: %w", file.Name, err)
	}
	var reader *parquet.GenericReader[any]
	err = table.GuardParquet(func() error {
		reader = parquet.NewGenericReader[any](f)
		return nil
	})
	if err != nil {
		return fmt.Errorf("%s: %w", file.Name, err)
	}
	defer func() { _ = reader.Close() }() // The file was only read.
	for row := int64(1); row <= f.NumRows(); row++ {
		r := Record{Place: fmt.Sprintf("%s row %d", file.Name, row)}
		var object []byte
		err := table.GuardParquet(func() error {
			values := []any{nil}
			if n, err := reader.Read(values); n == 0 {
				return errors.Join(io.ErrUnexpectedEOF, err)
			}
			object = appendJSON(nil, f.Schema(), values[0])
			return nil
		})
		if err == nil && len(object) > table.MaxRowBytes {
			err = table.ErrRowTooLarge
		} else if err == nil {
			r.Fields, err = fieldsOf(object)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", r.Place, err)
		} else if err := visit(r); err != nil {
			return err
		}
	}
	return nil
}

// appendJSON writes a value of a Parquet column as JSON. A record's members keep the order of the schema, since chat
// templates print them in order. Its null members are left out, since Parquet gives each record the members of all.
func appendJSON(out []byte, node parquet.Node, value any) []byte {
	switch value := value.(type) {
	case map[string]any:
		if node.Leaf() { // A column of JSON has keys that the schema does not list.
			break
		} else if _, isMap := table.LogicalType(node).(*format.MapType); isMap {
			return appendMap(out, node, value)
		}
		out = append(out, '{')
		for _, field := range node.Fields() {
			if member := value[field.Name()]; member != nil {
				out = append(appendJSON(separated(out), field, field.Name()), ':')
				out = appendJSON(out, field, member)
			}
		}
		return append(out, '}')
	case []any:
		if !node.Repeated() && !node.Leaf() { // A standard list wraps its element in a repeated group.
			node = node.Fields()[0].Fields()[0]
		}
		out = append(out, '[')
		for _, item := range value {
			out = appendJSON(separated(out), node, item)
		}
		return append(out, ']')
	case []byte:
		return appendJSON(out, node, string(value))
	case string:
		if !utf8.ValidString(value) {
			return append(out, notText...)
		}
	case nil:
	default:
		switch table.LogicalType(node).(type) {
		case *format.DateType, *format.TimeType, *format.TimestampType, *format.DecimalType:
			return append(out, notText...) // The stored number is not what the user sees.
		}
	}
	encoded, err := json.Marshal(value)
	if err != nil { // JSON has no NaN, which pandas writes for a missing number.
		encoded = []byte("null")
	}
	return append(out, encoded...)
}

// appendMap writes a Parquet map as a JSON object, with its keys in sorted order.
func appendMap(out []byte, node parquet.Node, entries map[string]any) []byte {
	keyAndValue := node.Fields()[0].Fields()
	out = append(out, '{')
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		out = append(appendJSON(separated(out), keyAndValue[0], key), ':')
		out = appendJSON(out, keyAndValue[1], entries[key])
	}
	return append(out, '}')
}

// notText stands for a value that has no text, such as an image. Such a column does no harm until it is read as text,
// which is then an error.
const notText = "{}"

// separated appends a comma to unfinished JSON, unless a list or an object has just been opened.
func separated(out []byte) []byte {
	if last := out[len(out)-1]; last == '[' || last == '{' {
		return out
	}
	return append(out, ',')
}
