package example

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/assay/assay/internal/data/ingest/record"
	"github.com/assay/assay/internal/data/ingest/table"
)

// A row holds the values of one record as JSON, by the names of their columns.
type row map[string]json.RawMessage

// newRow returns the fields of a record, without the ignored columns.
func newRow(fields map[string]json.RawMessage, ignored []string) row {
	r := maps.Clone(fields)
	for _, name := range ignored {
		delete(r, name)
	}
	return r
}

// get returns the value of a column, or nil if the row has none. Without an exact match, the name's case is ignored.
func (r row) get(column string) json.RawMessage {
	if value, exists := r[column]; exists {
		return value
	}
	for _, name := range slices.Sorted(maps.Keys(r)) {
		if strings.EqualFold(name, column) {
			return r[name]
		}
	}
	return nil
}

func (r row) has(column string) bool { return r.get(column) != nil }

// columns lists the names of the row's columns for a message.
func (r row) columns() string {
	if len(r) == 0 {
		return "no values"
	}
	return fmt.Sprintf("the columns %.400q", table.List(slices.Sorted(maps.Keys(r))))
}

// text returns a column's value as text that is not blank. A number or a boolean is spelled as the file has it. option
// is the dataset's option that can name another column, or "" if there is none.
func (r row) text(column, option string) (string, error) {
	value := r.get(column)
	text := string(value)
	switch {
	case value == nil && option != "":
		return "", fmt.Errorf("the row has no value for %.80q, only %s; fill it in, "+
			"set %s to another column, or set skip_lines if a title stands above a table's header",
			column, r.columns(), option)
	case value == nil:
		return "", fmt.Errorf("the row has no value for %.80q, only %s", column, r.columns())
	case value[0] == '[' || value[0] == '{':
		return "", fmt.Errorf("%.80q is a list or an object, and must be text", column)
	case value[0] == '"':
		_ = json.Unmarshal(value, &text) // The record's reader has checked the JSON.
	}
	if strings.TrimSpace(text) == "" {
		return "", fmt.Errorf("%.80q is empty; fill it in, or remove the row", column)
	}
	return text, nil
}

// TextIn returns the text in one column of a record, read as training reads it. An error names the record's place.
func TextIn(r record.Record, column string) (string, error) {
	text, err := row(r.Fields).text(column, "--text")
	if err != nil {
		return "", fmt.Errorf("%s: %w", r.Place, err)
	}
	return text, nil
}

// optionalText is like text, but returns "" for a value that is missing or blank.
func (r row) optionalText(column string) (string, error) {
	var text string
	if value := r.get(column); value == nil || json.Unmarshal(value, &text) == nil && strings.TrimSpace(text) == "" {
		return "", nil
	}
	return r.text(column, "")
}

// list decodes a column that holds a list. The list may also be JSON inside a text, as it must be in a CSV file. want
// describes the list for an error message.
func (r row) list(column string, into any, want string) error {
	value := r.get(column)
	var inner string
	if json.Unmarshal(value, &inner) == nil {
		value = json.RawMessage(inner)
	}
	if json.Unmarshal(value, into) != nil {
		return fmt.Errorf("%.80q is %.60s, and must be a JSON list of %s", column, fmt.Sprintf("%q", value), want)
	}
	return nil
}

// optionalList returns the JSON of the list in a column, or nil if that list is missing or empty. want describes the
// list for an error message.
func (r row) optionalList(column, want string) (json.RawMessage, error) {
	if value := r.get(column); value == nil || string(value) == `""` {
		return nil, nil
	}
	var items []json.RawMessage
	if err := r.list(column, &items, want); err != nil || len(items) == 0 {
		return nil, err
	}
	return json.Marshal(items)
}
