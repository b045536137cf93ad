package record

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay/assay/internal/data/ingest/table"
)

// eachJSON reads JSON objects that follow one another, as in JSON Lines, or that stand in a list. start is the start
// of the text.
func eachJSON(file string, text io.Reader, start string, visit func(Record) error) error {
	if start = strings.TrimSpace(start); start != "" && start[0] != '[' && start[0] != '{' {
		return fmt.Errorf("%s starts with %.20q, and must be JSON Lines, a JSON list, Parquet, "+
			"or a table whose name ends in .csv or .tsv; save it as UTF-8, "+
			`and put prose in rows such as {"text": "..."}`, file, start)
	}
	var stopped error
	keys := new(jsontext.Decoder)
	err := table.EachObject(text, func(line int, object []byte) error {
		if err := checkKeys(keys, object); err != nil {
			return table.LineError{Line: line, Err: err}
		}
		fields, err := fieldsOf(object)
		if err != nil {
			return table.LineError{Line: line, Err: err}
		}
		stopped = visit(Record{Place: place(file, line), Fields: fields})
		return stopped
	})
	if err != nil && stopped == nil {
		return fmt.Errorf("%s %w", file, err)
	}
	return stopped
}

// checkKeys returns an error if an object, or any object inside it, has one key twice. Package json would silently keep
// the last value. The decoder is passed in so that its buffers are reused.
func checkKeys(decoder *jsontext.Decoder, object []byte) error {
	// Half of a surrogate pair, as in a text that was cut inside an emoji, is no reason to refuse a row.
	decoder.Reset(bytes.NewBuffer(object), jsontext.AllowInvalidUTF8(true))
	_, err := decoder.ReadValue()
	if at, ok := errors.AsType[*jsontext.SyntacticError](err); ok && errors.Is(err, jsontext.ErrDuplicateName) {
		return fmt.Errorf("the row has the key %.200q twice; keep one, or rename one",
			strings.TrimPrefix(string(at.JSONPointer), "/"))
	}
	return err
}

// fieldsOf returns the members of a JSON object, without those that are null.
func fieldsOf(object []byte) (fields map[string]json.RawMessage, err error) {
	err = json.Unmarshal(object, &fields)
	maps.DeleteFunc(fields, func(_ string, value json.RawMessage) bool { return string(value) == "null" })
	return fields, err
}
