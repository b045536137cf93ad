package table

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay/assay/internal/data/ingest/unpack"
	"github.com/assay/assay/internal/sys/charset"
)

// maxDepth is the greatest depth to which records inside records are spread over columns.
const maxDepth = 8

// A jsonField is a key that some of a file's objects have.
type jsonField struct {
	field
	cell     int                   // the position of the field's cell in a spooled row
	order    int                   // the position of the field's top column
	children map[string]*jsonField // the members, if the field has held an object
	quoted   string                // the key as its first row spelled it, with its quotes
	next     *jsonField            // the field whose key followed this one most recently
	seenIn   int                   // the number of the last object that had the key

	hasNumbers, hasText, hasScalars bool
}

// A jsonReader turns JSON objects into rows. The columns are the keys, in the order of their first appearance.
type jsonReader struct {
	decoder *jsontext.Decoder
	root    jsonField
	fields  []*jsonField
	line    int
	objects int      // how many objects have been started, nested ones included
	cells   []string // the current row, as far as its last value
}

// openJSON opens a file of JSON Lines, or a JSON list of objects.
func (o *opener) openJSON(file unpack.File) (*sheet, error) {
	spool, err := o.spoolFor(file)
	if err != nil {
		return nil, err
	}
	content, err := file.Open()
	if err != nil {
		return nil, err
	}
	defer content.Close()
	r, rows := &jsonReader{decoder: new(jsontext.Decoder)}, 0
	err = EachObject(charset.Decode(content.Reader, o.spec.GetCharset()), func(line int, object []byte) error {
		rows++
		// The decoder would find repeated keys by building a set for every row, which is slow for a wide table.
		r.decoder.Reset(bytes.NewBuffer(object), jsontext.AllowDuplicateNames(true))
		r.line, r.cells = line, r.cells[:0]
		if err := r.readObject(&r.root, 0); err != nil {
			return LineError{line, err}
		}
		return cmp.Or(checkCells(file, rows, len(r.fields)), spool.writeRow(line, r.cells))
	})
	isScalar := func(f *jsonField) bool { return f.title == f.top && f.hasScalars }
	switch {
	case rows == 1 && o.trained == nil && (errors.Is(err, errTooWide) || !slices.ContainsFunc(r.fields, isScalar)),
		rows == 1 && o.trained == nil && slices.ContainsFunc(r.fields, (*jsonField).holdsRecords):
		return nil, advise(errors.New("the file is one JSON object, which holds the whole table"), objectRows)
	case err != nil:
		return nil, err
	case len(r.fields) == 0:
		return nil, errNoRows
	}
	spooled, err := spool.endSection()
	if err != nil {
		return nil, err
	}
	s, err := r.sheet(spooled)
	if err != nil {
		return nil, err
	}
	return s, checkCells(file, rows, len(s.columns))
}

// listOfRecords describes a column that cannot be read, such as the messages of a chat.
const listOfRecords = "lists of records"

func (f *jsonField) holdsRecords() bool { return f.unreadable == listOfRecords }

// sheet returns the spooled rows as a sheet. A key that has held only objects has no column, since its members do.
func (r *jsonReader) sheet(spooled section) (*sheet, error) {
	width := len(r.fields)
	kept := slices.DeleteFunc(r.fields, func(f *jsonField) bool {
		return len(f.children) > 0 && !f.hasScalars && f.length == 0 && f.unreadable == ""
	})
	slices.SortStableFunc(kept, func(a, b *jsonField) int { return a.order - b.order })
	fields := make([]*field, len(kept))
	for i, f := range kept {
		f.kind = declared(f.hasNumbers, f.hasText)
		if f.hasScalars && (f.length > 0 || len(f.children) > 0) {
			f.unreadable = "single values in some rows, and lists or records in others"
		}
		fields[i] = &f.field
	}
	return spread("line", fields, func(visit func(int, []string) error) error {
		values := make([]string, len(kept))
		return spooled.eachRow(width, func(at int, cells []string) error {
			for i, f := range kept {
				values[i] = cells[f.cell]
			}
			return visit(at, values)
		})
	})
}

// member returns the field for a key of an object, and adds the field the first time.
func (r *jsonReader) member(parent *jsonField, key string) (*jsonField, error) {
	if f := parent.children[key]; f != nil {
		return f, nil
	} else if len(r.fields) > maxColumns {
		return nil, errTooWide
	} else if err := checkText(key, shortenName); err != nil {
		return nil, fmt.Errorf("the name of a column: %w", err)
	}
	f := &jsonField{cell: len(r.fields), order: len(r.fields)}
	f.title, f.top = Tidy(key), Tidy(key)
	if parent != &r.root {
		f.title, f.top, f.order = parent.title+"."+f.title, parent.top, parent.order
	}
	if parent.children == nil {
		parent.children = map[string]*jsonField{}
	}
	parent.children[key], r.fields = f, append(r.fields, f)
	return f, nil
}

// readKey reads the next key of an object, and returns its field. previous is the field of the key before it, or nil.
// Most files keep their keys in one order, so the field that came next in the last row is tried first.
func (r *jsonReader) readKey(parent, previous *jsonField) (*jsonField, error) {
	quoted, err := r.decoder.ReadValue()
	if err != nil {
		return nil, err
	} else if previous != nil && previous.next != nil && previous.next.quoted == string(quoted) {
		return previous.next, nil
	}
	key, err := jsontext.AppendUnquote(nil, quoted)
	if err != nil {
		return nil, err
	}
	f, err := r.member(parent, string(key))
	if err == nil && f.quoted == "" {
		f.quoted = string(quoted)
	}
	if previous != nil {
		previous.next = f
	}
	return f, err
}

// readObject reads the next value, which is an object, into the cells of parent's members.
func (r *jsonReader) readObject(parent *jsonField, depth int) error {
	r.objects++
	object := r.objects
	_, err := r.decoder.ReadToken()
	var f *jsonField
	for err == nil && r.decoder.PeekKind() == '"' {
		f, err = r.readKey(parent, f)
		if err != nil {
			return err
		} else if f.seenIn == object {
			return advise(errors.New("an object has two members of one name"), renameColumn)
		}
		f.seenIn = object
		err = r.readValue(f, depth)
	}
	if err == nil {
		_, err = r.decoder.ReadToken()
	}
	return err
}

// readValue reads the next value into the cell of a field.
func (r *jsonReader) readValue(f *jsonField, depth int) (err error) {
	var cell string
	switch next := r.decoder.PeekKind(); {
	case next == '{' && depth == maxDepth:
		f.unreadable = fmt.Sprintf("records that are nested more than %d deep", maxDepth)
		return r.decoder.SkipValue()
	case next == '{':
		return r.readObject(f, depth+1)
	case next == '[':
		cell, err = r.readList(f)
	default:
		f.hasScalars = f.hasScalars || next != 'n'
		cell, err = r.readScalar(f)
	}
	for cell != "" && len(r.cells) <= f.cell {
		r.cells = append(r.cells, "")
	}
	if cell != "" {
		r.cells[f.cell] = cell
	}
	return err
}

// readScalar reads the next value, which is neither an object nor a list, as text.
func (r *jsonReader) readScalar(f *jsonField) (string, error) {
	token, err := r.decoder.ReadToken()
	if err != nil {
		return "", err
	}
	switch token.Kind() {
	case 'n':
		return "", nil
	case '0':
		f.hasNumbers = true
		return unambiguous(token.String()), nil
	case '"':
		cell := Tidy(token.String())
		f.hasText = f.hasText || !isMissing(cell)
		return cell, nil
	}
	return token.String(), nil
}

// readList reads the next value, which is a list, and joins its elements. Lists inside the list are flattened.
func (r *jsonReader) readList(f *jsonField) (string, error) {
	var elements []string
	for outside := r.decoder.StackDepth(); ; {
		var err error
		switch r.decoder.PeekKind() {
		case '{':
			f.unreadable, err = listOfRecords, r.decoder.SkipValue()
		case '[', ']':
			_, err = r.decoder.ReadToken()
		default:
			var element string
			element, err = r.readScalar(f)
			if len(elements) <= maxColumns {
				elements = append(elements, element)
			}
		}
		if err != nil {
			return "", err
		} else if r.decoder.StackDepth() == outside {
			break
		}
	}
	if len(elements) > 0 {
		f.seeList("line", r.line, len(elements))
	}
	if f.unreadable != "" {
		return "", nil
	}
	return strings.Join(elements, elementSeparator), nil
}
