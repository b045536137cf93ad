package table

import (
	"archive/zip"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"strconv"

	"github.com/xuri/excelize/v2"
)

// The library streams the values of a sheet's cells, but not their types. Those are read here from the same XML.

// A cellType holds the attributes that say what a cell's value means.
type cellType struct {
	column int    // counted from 1
	code   string // "s", "str" or "inlineStr" for text, "b" for a boolean, and "n" or "" for a number
	style  int
}

// These limits keep the library's memory small on a forged part.
const (
	maxXMLDepth    = 32
	maxRowElements = 1 << 18
)

// eachElement calls visit at the start and at the end of each element of an XML part. It limits the size of each
// element that is named unit, and of the text between two of them. An error from visit is returned unchanged.
func eachElement(part *zip.File, unit string, visit func(name string, start *xml.StartElement) error) error {
	r, err := part.Open()
	if err != nil {
		return damagedWorkbook(err)
	}
	defer func() { _ = r.Close() }() // The part was only read.
	limit := &RowLimit{Reader: r}
	decoder := xml.NewDecoder(limit)
	for depth, elements := 0, 0; ; {
		token, err := decoder.Token()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return damagedWorkbook(fmt.Errorf("%s: %.100s", part.Name, err.Error()))
		}
		switch t := token.(type) {
		case xml.StartElement:
			depth, elements = depth+1, elements+1
			err = visit(t.Name.Local, &t)
		case xml.EndElement:
			depth--
			if t.Name.Local == unit && depth <= 2 {
				elements = 0
				limit.StartRow()
			}
			err = visit(t.Name.Local, nil)
		}
		if err != nil {
			return err
		} else if depth > maxXMLDepth || elements > maxRowElements {
			return damagedWorkbook(fmt.Errorf("%s has too many elements in one %s", part.Name, unit))
		}
	}
}

// checkSharedStrings returns an error if a workbook's list of texts is damaged, or is longer than the limit.
func checkSharedStrings(part *zip.File) error {
	count := 0
	return eachElement(part, "si", func(name string, start *xml.StartElement) error {
		if name == "si" && start != nil {
			count++
		}
		if count > maxSharedStrings {
			return advise(fmt.Errorf("the workbook has more than %d different texts, which is the limit",
				maxSharedStrings), saveAsCSV)
		}
		return nil
	})
}

// eachRowOfTypes calls visit for each row of a sheet that has values, with the types of the cells that have one.
func eachRowOfTypes(part *zip.File, visit func(row int, types []cellType) error) error {
	var types []cellType
	var cell cellType
	row := 0
	return eachElement(part, "row", func(name string, start *xml.StartElement) (err error) {
		switch {
		case name == "row" && start != nil:
			previous := row
			row, types, cell = row+1, types[:0], cellType{}
			if number := attribute(start, "r"); number != "" {
				row, err = strconv.Atoi(number)
			}
			if row <= previous || row > excelize.TotalRows {
				err = fmt.Errorf("row %d follows row %d", row, previous)
			}
		case name == "row" && len(types) > 0:
			return visit(row, types)
		case name == "c" && start != nil:
			previous := cell.column
			cell = cellType{column: previous + 1, code: attribute(start, "t")}
			cell.style, _ = strconv.Atoi(attribute(start, "s")) // A cell without a style has style 0.
			if reference := attribute(start, "r"); reference != "" {
				cell.column, _, err = excelize.CellNameToCoordinates(reference)
			}
			if cell.column <= previous || cell.column > excelize.MaxColumns {
				err = fmt.Errorf("column %d follows column %d in row %d", cell.column, previous, row)
			}
		case (name == "v" || name == "is") && start != nil && cell.column > 0:
			types = append(types, cell)
		}
		if err != nil {
			return damagedWorkbook(err)
		}
		return nil
	})
}

func attribute(element *xml.StartElement, name string) string {
	for _, a := range element.Attr {
		if a.Name.Local == name {
			return a.Value
		}
	}
	return ""
}
