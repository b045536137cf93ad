package table

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"github.com/assay/assay/internal/data/ingest/unpack"
)

// ARFF is the format of Weka and OpenML. It is parsed here, because Go has no maintained library for it.

// arffAttribute matches the declaration of a column, and captures its name and its type.
var arffAttribute = regexp.MustCompile(`(?i)^@attribute\s+('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^\s{]+)\s*(.+)$`)

// An arffHeader holds the declarations at the top of an ARFF file.
type arffHeader struct {
	columns []heading
	// omitted holds the value that each column has where a sparse row leaves it out.
	omitted  []string
	dataLine int // the line that says @data, or 0
}

// openARFF opens an ARFF file, whose rows may be dense or sparse.
func (o *opener) openARFF(file unpack.File) (*sheet, error) {
	var h arffHeader
	rows := 0
	if err := o.eachARFFLine(file, func(at int, line string) error {
		if h.dataLine == 0 {
			return h.declare(at, line)
		}
		rows++
		return checkCells(file, rows, len(h.columns))
	}); err != nil {
		return nil, err
	} else if h.dataLine == 0 || len(h.columns) == 0 {
		return nil, advise(errors.New("the ARFF file lacks its @attribute lines or its @data line"), saveAgain)
	} else if rows == 0 {
		return nil, headerOnlyError{}
	}
	s := &sheet{unit: "line", headed: true, columns: h.columns}
	s.rows = func(visit func(int, []string) error) error {
		s.passed.blanks = tally{}
		cells := make([]string, len(h.omitted))
		return o.eachARFFLine(file, func(at int, line string) error {
			if at <= h.dataLine {
				return nil
			} else if err := h.parseRow(cells, line); err != nil {
				return LineError{at, err}
			} else if filled(cells) == 0 {
				s.passed.blanks.see(place{s, at}, "")
				return nil
			}
			return visit(at, cells)
		})
	}
	return s, nil
}

// eachARFFLine calls visit with each line that is neither blank nor a comment.
func (o *opener) eachARFFLine(file unpack.File, visit func(at int, line string) error) error {
	s, done, err := openScanner(file, o.spec, ',')
	if err != nil {
		return err
	}
	defer done()
	for {
		s.startRecord()
		line, err := s.readLine()
		if line = strings.TrimSpace(line); err == nil && line != "" && line[0] != '%' {
			err = visit(s.lines, line)
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// declare reads one line of the header.
func (h *arffHeader) declare(at int, line string) error {
	switch strings.ToLower(strings.Fields(line)[0]) {
	case "@relation":
		return nil
	case "@data":
		h.dataLine = at
		return nil
	}
	parts := arffAttribute.FindStringSubmatch(line)
	if parts == nil {
		return LineError{at, fmt.Errorf("%.40q is not @relation, @attribute with a name and a type, or @data", line)}
	} else if len(h.columns) > maxColumns {
		return errTooWide
	}
	column, omitted := heading{title: parts[1]}, "0"
	if quote := column.title[0]; quote == '\'' || quote == '"' {
		column.title, _, _ = cutARFFValue(column.title)
	}
	switch declaration := strings.ToLower(strings.Fields(parts[2])[0]); {
	case declaration[0] == '{':
		column.kind = nominal
		omitted, _, _ = cutARFFValue(strings.TrimSuffix(parts[2][1:], "}"))
	case declaration == "numeric" || declaration == "real" || declaration == "integer":
		column.kind = numbers
	case declaration == "string" || declaration == "date":
		column.kind, omitted = text, ""
	default:
		return LineError{at, fmt.Errorf("the type %.40q is not numeric, string, date or a set of names", parts[2])}
	}
	column.title = Tidy(column.title)
	h.columns, h.omitted = append(h.columns, column), append(h.omitted, strings.Clone(omitted))
	return nil
}

// parseRow fills cells from a dense row, such as 1,a,? or from a sparse one, such as {0 1, 2 a}.
func (h *arffHeader) parseRow(cells []string, line string) error {
	line = withoutARFFComment(line)
	isSparse := line[0] == '{' && line[len(line)-1] == '}'
	if isSparse {
		copy(cells, h.omitted)
		line = strings.TrimSpace(line[1 : len(line)-1])
	}
	count, previous := 0, -1
	for more := line != ""; more; count++ {
		column := count
		if isSparse {
			line = strings.TrimLeft(line, " \t")
			end := max(strings.IndexAny(line, " \t"), 0)
			n, err := strconv.Atoi(line[:end])
			if err != nil || n < 0 || n >= len(cells) {
				return fmt.Errorf("%.20q does not start with the number of a column, from 0 to %d", line, len(cells)-1)
			} else if n <= previous {
				return fmt.Errorf("column %d follows column %d, and a sparse row must list them in order", n, previous)
			}
			column, previous, line = n, n, line[end:]
		}
		var value string
		value, line, more = cutARFFValue(line)
		if column < len(cells) && h.columns[column].kind == numbers {
			cells[column] = unambiguous(value)
		} else if column < len(cells) {
			cells[column] = value
		}
	}
	if !isSparse && count != len(cells) {
		return advise(fmt.Errorf("the row has %d cells, and the table has %d columns", count, len(cells)), mendLine)
	}
	return nil
}

// withoutARFFComment removes a comment from the end of a row. It starts at a % that follows a space, outside quotes.
func withoutARFFComment(line string) string {
	if !strings.Contains(line, "%") {
		return line
	}
	var quote byte
	for i := 0; i < len(line); i++ {
		startsValue := i == 0 || strings.IndexByte(", \t", line[i-1]) >= 0
		switch b := line[i]; {
		case quote != 0 && b == '\\':
			i++
		case quote != 0 && b == quote:
			quote = 0
		case quote != 0:
		case startsValue && (b == '\'' || b == '"'):
			quote = b
		case b == '%' && i > 0 && (line[i-1] == ' ' || line[i-1] == '\t'):
			return strings.TrimSpace(line[:i])
		}
	}
	return line
}

// cutARFFValue removes the first value from a list with commas. A value may stand in single or double quotes, within
// which a backslash escapes the next character. A bare ? is a missing value, and is returned as "".
func cutARFFValue(list string) (value, rest string, more bool) {
	// Most values are bare numbers, which need no tidying.
	for i := 0; i < len(list) && list[i] >= '+' && list[i] <= '9'; i++ {
		if list[i] == ',' {
			return list[:i], list[i+1:], true
		}
	}
	list = strings.TrimLeft(list, " \t")
	if list != "" && (list[0] == '\'' || list[0] == '"') {
		var unquoted []byte
		for i := 1; i < len(list); i++ {
			b := list[i]
			if b == list[0] {
				tail, rest, more := strings.Cut(list[i+1:], ",")
				return Tidy(string(unquoted) + tail), rest, more
			} else if b == '\\' && i+1 < len(list) {
				i++
				b = list[i]
				if b == 'n' || b == 'r' || b == 't' {
					b = ' '
				}
			}
			unquoted = append(unquoted, b)
		}
	}
	value, rest, more = strings.Cut(list, ",")
	if value = Tidy(value); value == "?" {
		value = ""
	}
	return value, rest, more
}
