package table

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/xuri/excelize/v2"

	"github.com/assay/assay/internal/data/ingest/unpack"
)

// A grid describes the cells of a sheet that has been copied to the spool.
type grid struct {
	rows int
	// first is the index of the first column that has a value, and end is one past the last.
	first, end int
	// lastNumber and lastText hold, for each column, the last row in which it has a value of that type.
	lastNumber, lastText [excelize.MaxColumns]int
}

// openWorkbook opens one sheet of an Excel workbook. Its header is found as that of a CSV file is.
func (o *opener) openWorkbook(file unpack.File) (*sheet, error) {
	w, err := openWorkbookParts(file)
	if err != nil {
		return nil, err
	}
	chosen, err := o.chooseWorksheet(file, w)
	if err != nil {
		return nil, err
	}
	spool, err := o.spoolFor(file)
	if err != nil {
		return nil, err
	}
	g := &grid{first: excelize.MaxColumns}
	if err := w.eachRow(chosen, func(row int, cells []string, types []cellType) error {
		if row <= int(o.spec.GetSkipLines()) || filled(cells) == 0 {
			return nil
		}
		g.add(row, cells, types)
		return cmp.Or(checkCells(file, g.rows, g.end), spool.writeRow(row, cells))
	}); err != nil {
		return nil, err
	}
	spooled, err := spool.endSection()
	if err != nil {
		return nil, err
	}
	first, end := g.first, g.end
	sample, err := takeSample(func(visit func(record) error) error {
		return spooled.eachRow(end, func(row int, cells []string) error {
			return visit(record{line: row, cells: cells[first:]})
		})
	}, 0)
	if err != nil {
		return nil, err
	}
	s, firstRow, err := o.sheetOf(file, sample, "row")
	if err != nil {
		return nil, err
	}
	for i := range s.columns {
		s.columns[i].kind = declared(g.lastNumber[first+i] >= firstRow, g.lastText[first+i] >= firstRow)
	}
	return s, nil
}

// add records where a row has values, and of which types.
func (g *grid) add(row int, cells []string, types []cellType) {
	g.rows++
	for _, t := range types {
		i := t.column - 1
		if cells[i] == "" {
			continue
		}
		g.first, g.end = min(g.first, i), max(g.end, i+1)
		if t.isNumber() && isNumber(cells[i]) {
			g.lastNumber[i] = row
		} else if t.isText() && !isMissing(cells[i]) {
			g.lastText[i] = row
		}
	}
}

func (t cellType) isNumber() bool { return t.code == "" || t.code == "n" }
func (t cellType) isText() bool   { return t.code == "s" || t.code == "str" || t.code == "inlineStr" }

// eachRow calls visit with the normalised cells of each row of a sheet. A formula has the value that was saved with
// it, and a number has all its digits, however it is displayed.
func (w *workbook) eachRow(s worksheet, visit func(row int, cells []string, types []cellType) error) (err error) {
	// The whole sheet is checked first. The library reads ahead without a limit, and takes a damaged sheet into memory.
	if err := eachRowOfTypes(s.part, func(int, []cellType) error { return nil }); err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "assay-ingest-*")
	if err != nil {
		return err
	}
	defer func() {
		if cause := recover(); cause != nil {
			err = damagedWorkbook(fmt.Errorf("%v", cause))
		}
		err = errors.Join(err, os.RemoveAll(dir))
	}()
	name := filepath.Join(dir, "sheet.xlsx")
	if err := w.writeCopy(name, s); err != nil {
		return err
	}
	book, err := excelize.OpenFile(name,
		excelize.Options{TmpDir: dir, UnzipXMLSizeLimit: 1 << 20, UnzipSizeLimit: unpack.MaxBytes})
	if err != nil {
		return damagedWorkbook(err)
	}
	defer func() { _ = book.Close() }() // The workbook was only read.
	rows, err := book.Rows(s.Name)
	if err != nil {
		return damagedWorkbook(err)
	}
	defer func() { _ = rows.Close() }()
	values, reached := newCellSpeller(book), 0
	var cells []string
	return eachRowOfTypes(s.part, func(row int, types []cellType) error {
		var raw []string
		for ; reached < row; reached++ { // The library visits the empty rows too.
			var err error
			if rows.Next() {
				raw, err = rows.Columns(excelize.Options{RawCellValue: true})
			} else {
				err = fmt.Errorf("row %d cannot be read", row)
			}
			if err != nil {
				return damagedWorkbook(err)
			}
		}
		width := types[len(types)-1].column
		cells = slices.Grow(cells[:0], width)[:width]
		clear(cells)
		for _, t := range types {
			if t.column <= len(raw) {
				cells[t.column-1] = values.spell(raw[t.column-1], t)
			}
		}
		return visit(row, cells, types)
	})
}

// A cellSpeller writes the raw values of a workbook's cells as a CSV file would have them.
type cellSpeller struct {
	book     *excelize.File
	from1904 bool         // whether dates count their days from 1904, and not from 1900
	isDate   map[int]bool // for each style that has been met, whether it shows a number as a date
}

func newCellSpeller(book *excelize.File) *cellSpeller {
	properties, _ := book.GetWorkbookProps() // Without properties, the defaults apply.
	return &cellSpeller{book, properties.Date1904 != nil && *properties.Date1904, map[int]bool{}}
}

func (c *cellSpeller) spell(raw string, t cellType) string {
	if t.code == "b" && raw != "" {
		return strconv.FormatBool(raw != "0")
	} else if !t.isNumber() {
		return Tidy(raw)
	}
	value, ok := parsePlain(raw)
	if !ok {
		return Tidy(raw)
	} else if !c.showsDate(t.style) {
		return spellFloat(value)
	}
	date, err := excelize.ExcelDateToTime(value, c.from1904)
	if err != nil {
		return spellFloat(value)
	}
	return strings.TrimSuffix(date.Format(time.DateTime), " 00:00:00")
}

// formatLiteral matches the parts of a number format that are displayed as they are, or that set a colour or a locale.
var formatLiteral = regexp.MustCompile(`"[^"]*"|\[[^]]*\]|[\\_*].`)

// showsDate reports whether a style shows a number as a date. A time of day or a duration stays a number of days.
func (c *cellSpeller) showsDate(id int) bool {
	isDate, known := c.isDate[id]
	if known {
		return isDate
	}
	style, err := c.book.GetStyle(id)
	if err != nil {
		return false
	}
	n := style.NumFmt // These are the built-in formats of dates, the Western ones and then the Asian ones.
	isDate = n >= 14 && n <= 17 || n == 22 || n >= 27 && n <= 31 || n == 36 || n >= 50 && n <= 58
	if style.CustomNumFmt != nil {
		isDate = strings.ContainsAny(formatLiteral.ReplaceAllString(*style.CustomNumFmt, ""), "dDyY")
	}
	c.isDate[id] = isDate
	return isDate
}
