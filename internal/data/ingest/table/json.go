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
	cell       int  // the number of the field's key, which is also the position of its cell in a spooled row
	order      int  // the position of the field's top column
	hasMembers bool // whether the field has held an object with keys
}

// A jsonReader turns JSON objects into rows. The columns are the keys, in the order of their first appearance.
type jsonReader struct {
	decoder *jsontext.Decoder
	index   keyIndex
	name    []byte // the key that was read last, without its quotes
	fields  []*jsonField
	line    int
	objects int      // how many objects have been started, nested ones included
	cells   []string // the current row, as far as its last value
	nesting nesting  // the shape of the list that is being read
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
	r, rows := &jsonReader{decoder: new(jsontext.Decoder), index: newKeyIndex()}, 0
	err = EachObject(charset.Decode(content.Reader, o.spec.GetCharset()), func(line int, object []byte) error {
		rows++
		// The decoder would find repeated keys by building a set for every row, which is slow for a wide table.
		r.decoder.Reset(bytes.NewBuffer(object), jsontext.AllowDuplicateNames(true))
		r.line, r.cells = line, r.cells[:0]
		if err := r.readObject(topLevel, 0); err != nil {
			return LineError{line, err}
		}
		return cmp.Or(checkCells(file, rows, len(r.fields)), spool.writeRow(line, r.cells))
	})
	isScalar := func(f *jsonField) bool { return f.title == f.top && r.index.keys[f.cell].hasScalars }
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
		return f.hasMembers && !r.index.keys[f.cell].hasScalars && f.length == 0 && f.unreadable == ""
	})
	slices.SortStableFunc(kept, func(a, b *jsonField) int { return a.order - b.order })
	fields, positions := make([]*field, len(kept)), make([]int, len(kept))
	for i, f := range kept {
		seen := r.index.keys[f.cell]
		f.kind = declared(seen.hasNumbers, seen.hasText)
		if seen.hasScalars && (f.length > 0 || f.hasMembers) {
			f.unreadable = "single values in some rows, and lists or records in others"
		}
		fields[i], positions[i] = &f.field, f.cell
	}
	return spread("line", fields, func(visit func(int, []string) error) error {
		values := make([]string, len(kept))
		return spooled.eachRow(width, func(at int, cells []string) error {
			for i, position := range positions {
				values[i] = cells[position]
			}
			return visit(at, values)
		})
	})
}

// addField adds a key that has not occurred before, and returns its number.
func (r *jsonReader) addField(parent int, name []byte) (int, error) {
	text := string(name)
	if len(r.fields) > maxColumns {
		return 0, errTooWide
	} else if err := checkText(text, shortenName); err != nil {
		return 0, fmt.Errorf("the name of a column: %w", err)
	}
	f := &jsonField{cell: len(r.fields), order: len(r.fields)}
	f.title = Tidy(text)
	f.top = f.title
	if parent != topLevel {
		outer := r.fields[parent]
		f.title, f.top, f.order, outer.hasMembers = outer.title+"."+f.title, outer.top, outer.order, true
	}
	r.fields = append(r.fields, f)
	return r.index.add(parent, name), nil
}

// readKey reads the next key of an object, and returns its number.
func (r *jsonReader) readKey(parent int) (int, error) {
	quoted, err := r.decoder.ReadValue()
	if err != nil {
		return 0, err
	}
	r.name, err = jsontext.AppendUnquote(r.name[:0], quoted)
	if err != nil {
		return 0, err
	} else if key, found := r.index.find(parent, r.name); found {
		return key, nil
	}
	return r.addField(parent, r.name)
}

// readObject reads the next value, which is an object, into the cells of parent's members.
func (r *jsonReader) readObject(parent, depth int) error {
	r.objects++
	object := r.objects
	_, err := r.decoder.ReadToken()
	for err == nil && r.decoder.PeekKind() == '"' {
		var key int
		key, err = r.readKey(parent)
		if err != nil {
			return err
		} else if r.index.keys[key].seenIn == object {
			return advise(errors.New("an object has two members of one name"), renameColumn)
		}
		r.index.keys[key].seenIn = object
		err = r.readValue(key, depth)
	}
	if err == nil {
		_, err = r.decoder.ReadToken()
	}
	return err
}

// readValue reads the next value into the cell of a key.
func (r *jsonReader) readValue(key, depth int) (err error) {
	var cell string
	switch next := r.decoder.PeekKind(); {
	case next == '{' && depth == maxDepth:
		r.fields[key].unreadable = fmt.Sprintf("records that are nested more than %d deep", maxDepth)
		return r.decoder.SkipValue()
	case next == '{':
		return r.readObject(key, depth+1)
	case next == '[':
		cell, err = r.readList(r.fields[key])
	default:
		seen := &r.index.keys[key]
		seen.hasScalars = seen.hasScalars || next != 'n'
		cell, err = r.readScalar(seen)
	}
	for cell != "" && len(r.cells) <= key {
		r.cells = append(r.cells, "")
	}
	if cell != "" {
		r.cells[key] = cell
	}
	return err
}

// readScalar reads the next value, which is neither an object nor a list, as text.
func (r *jsonReader) readScalar(seen *jsonKey) (string, error) {
	token, err := r.decoder.ReadToken()
	if err != nil {
		return "", err
	}
	switch token.Kind() {
	case 'n':
		return "", nil
	case '0':
		seen.hasNumbers = true
		return unambiguous(token.String()), nil
	case '"':
		cell := Tidy(token.String())
		seen.hasText = seen.hasText || !isMissing(cell)
		return cell, nil
	}
	return token.String(), nil
}

// readList reads the next value, which is a list, and joins its elements. Lists inside the list are flattened, so they
// must have one shape, or else an element would land in another's column.
func (r *jsonReader) readList(f *jsonField) (string, error) {
	var elements []string
	r.nesting.reset()
	for outside := r.decoder.StackDepth(); ; {
		var err error
		switch r.decoder.PeekKind() {
		case '{':
			f.unreadable, err = listOfRecords, r.decoder.SkipValue()
		case '[':
			r.nesting.open()
			_, err = r.decoder.ReadToken()
		case ']':
			r.nesting.close()
			_, err = r.decoder.ReadToken()
		default:
			var element string
			r.nesting.value()
			element, err = r.readScalar(&r.index.keys[f.cell])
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
		f.seeNested("line", r.line, len(elements), &r.nesting)
	}
	if f.unreadable != "" {
		return "", nil
	}
	return strings.Join(elements, elementSeparator), nil
}
