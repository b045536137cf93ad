package table

import (
	"archive/zip"
	"cmp"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/assay/assay/internal/data/ingest/unpack"
)

// The library for workbooks holds every part of a file in memory except its large sheets, and passes over mistakes in
// their XML. So it is given a copy with only the parts that one sheet needs, whose sizes are checked first.

const (
	maxPartBytes     = 8 << 20 // the limit on a part that is held in memory, such as the styles
	maxSharedStrings = 1 << 21 // the limit on the different texts in a workbook

	workbookXML      = "xl/workbook.xml"
	workbookRels     = "xl/_rels/workbook.xml.rels"
	sharedStringsXML = "xl/sharedstrings.xml"
	// chosenSheetXML is the name under which the library streams a sheet. See writeCopy.
	chosenSheetXML = "xl/worksheets/sheet"
)

// A workbook is the zip archive of an Excel file.
type workbook struct {
	parts map[string]*zip.File // by their names in lower case
}

// A worksheet is one tab of a workbook.
type worksheet struct {
	Name  string `xml:"name,attr"`
	State string `xml:"state,attr"` // "hidden" or "veryHidden", unless the tab is shown
	ID    string `xml:"id,attr"`
	part  *zip.File
}

func damagedWorkbook(cause error) error {
	return advise(fmt.Errorf("the workbook is cut off or damaged (%w)", cause), saveAgain)
}

func openWorkbookParts(file unpack.File) (*workbook, error) {
	content, err := file.RandomAccess()
	if err != nil {
		return nil, err
	}
	archive, err := zip.NewReader(content, content.Size())
	if err != nil {
		return nil, damagedWorkbook(err)
	}
	w, left := &workbook{parts: map[string]*zip.File{}}, uint64(file.Limit())
	for _, part := range archive.File {
		if part.UncompressedSize64 > left {
			return nil, advise(
				fmt.Errorf("the workbook unpacks to more than %d bytes, the limit for a source of its size",
					file.Limit()),
				saveAsCSV,
			)
		}
		left -= part.UncompressedSize64
		w.parts[strings.ToLower(part.Name)] = part
	}
	if w.parts[workbookXML] == nil || w.parts[workbookRels] == nil {
		return nil, advise(errors.New("the file is an Office document, and is not an .xlsx workbook"), saveAsCSV)
	}
	return w, nil
}

// checkSize refuses a part that is too large to be held in memory.
func checkSize(part *zip.File) error {
	if part.UncompressedSize64 > maxPartBytes {
		return advise(fmt.Errorf("the workbook's %.80s has %d bytes, and the limit is %d",
			part.Name, part.UncompressedSize64, maxPartBytes), saveAsCSV)
	}
	return nil
}

// decode parses a small part into the struct that into points to.
func (w *workbook) decode(name string, into any) error {
	if err := checkSize(w.parts[name]); err != nil {
		return err
	}
	r, err := w.parts[name].Open()
	if err == nil {
		err = errors.Join(xml.NewDecoder(r).Decode(into), r.Close())
	}
	if err != nil {
		return damagedWorkbook(err)
	}
	return nil
}

// sheets returns the tabs that are sheets of cells, in their order.
func (w *workbook) sheets() (sheets []worksheet, _ error) {
	var book struct {
		Sheets []worksheet `xml:"sheets>sheet"`
	}
	var links struct {
		All []struct {
			ID     string `xml:"Id,attr"`
			Target string `xml:"Target,attr"`
		} `xml:"Relationship"`
	}
	if err := cmp.Or(w.decode(workbookXML, &book), w.decode(workbookRels, &links)); err != nil {
		return nil, err
	}
	targets := map[string]string{}
	for _, link := range links.All {
		target, isAbsolute := strings.CutPrefix(link.Target, "/")
		if !isAbsolute {
			target = path.Join("xl", target)
		}
		targets[link.ID] = strings.ToLower(target)
	}
	seen := map[*zip.File]bool{nil: true}
	for _, s := range book.Sheets {
		if s.part = w.parts[targets[s.ID]]; !seen[s.part] {
			seen[s.part], sheets = true, append(sheets, s)
		}
	}
	return sheets, nil
}

// chooseWorksheet returns the sheet that the sheet option names, or else the only one that is shown and has cells.
func (o *opener) chooseWorksheet(file unpack.File, w *workbook) (worksheet, error) {
	sheets, err := w.sheets()
	if err != nil {
		return worksheet{}, err
	}
	var names []string
	var candidates []worksheet
	for _, s := range sheets {
		if s.isEmpty() {
			continue
		}
		names = append(names, s.Name)
		isNamed := strings.EqualFold(Tidy(s.Name), Tidy(o.spec.GetSheet()))
		if isNamed || o.spec.Sheet == nil && !strings.Contains(strings.ToLower(s.State), "hidden") {
			candidates = append(candidates, s)
		}
	}
	switch {
	case len(names) == 0:
		return worksheet{}, errNoRows
	case len(candidates) != 1 && o.spec.Sheet != nil:
		return worksheet{}, advise(fmt.Errorf("no sheet with cells is named %.80q", o.spec.GetSheet()),
			chooseSheet.among(names))
	case len(candidates) != 1:
		return worksheet{}, advise(errors.New("the workbook does not show which of its sheets is the table"),
			chooseSheet.among(names))
	case len(names) > 1:
		others := slices.DeleteFunc(names, func(name string) bool { return name == candidates[0].Name })
		o.note("%s: the sheet %q is read, and these are left out: %s", file.Name, candidates[0].Name, List(others))
	}
	return candidates[0], nil
}

// isEmpty reports whether a sheet is sound and has no values.
func (s worksheet) isEmpty() bool {
	return eachRowOfTypes(s.part, func(int, []cellType) error { return io.EOF }) == nil
}

// writeCopy writes a workbook with only one sheet's parts to a file.
func (w *workbook) writeCopy(name string, s worksheet) error {
	if !strings.HasPrefix(strings.ToLower(s.part.Name), chosenSheetXML) { // The library would not stream the sheet.
		if err := checkSize(s.part); err != nil {
			return err
		}
	}
	kept := []*zip.File{s.part}
	for _, name := range []string{"[content_types].xml", "_rels/.rels", workbookXML, workbookRels, "xl/styles.xml"} {
		if part := w.parts[name]; part != nil {
			if err := checkSize(part); err != nil {
				return err
			}
			kept = append(kept, part)
		}
	}
	if part := w.parts[sharedStringsXML]; part != nil {
		if err := checkSharedStrings(part); err != nil {
			return err
		}
		kept = append(kept, part)
	}
	file, err := os.Create(name)
	if err != nil {
		return err
	}
	archive := zip.NewWriter(file)
	for _, part := range kept {
		err = cmp.Or(err, archive.Copy(part))
	}
	return cmp.Or(err, archive.Close(), file.Close())
}
