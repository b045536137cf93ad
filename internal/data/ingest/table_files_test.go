package ingest

import (
	"archive/zip"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	stored "github.com/parquet-go/parquet-go/format"
	"github.com/xuri/excelize/v2"

	"github.com/assay/assay/internal/testkit/idxtest"
)

// This file holds the helpers that write tables in each format.

// texts maps the names of files to their content.
type texts map[string]string

// folderOfTexts writes files into a new folder, and returns its path.
func folderOfTexts(t testing.TB, content texts) string {
	all := files{}
	for name, text := range content {
		all[name] = []byte(text)
	}
	return idxtest.Folder(t, all)
}

// workbookOf returns a workbook with one sheet for each entry of sheets, in the order of their names. Each of the
// edits may then change the workbook.
func workbookOf(sheets map[string][][]any, edits ...func(*excelize.File) error) string {
	book := excelize.NewFile() // Its own sheet stays empty, as the spare sheets of a new workbook do.
	for _, name := range slices.Sorted(maps.Keys(sheets)) {
		must(book.NewSheet(name))
		for i, row := range sheets[name] {
			must(0, book.SetSheetRow(name, fmt.Sprint("A", i+1), &row))
		}
	}
	for _, edit := range edits {
		must(0, edit(book))
	}
	return must(book.WriteToBuffer()).String()
}

func sheetOf(rows ...[]any) string { return workbookOf(map[string][][]any{"data": rows}) }

// withPart returns a workbook in which one part has been replaced by the result of edit.
func withPart(workbook, name string, edit func(string) string) string {
	parts := files{}
	for _, part := range must(zip.NewReader(strings.NewReader(workbook), int64(len(workbook)))).File {
		parts[part.Name] = must(io.ReadAll(must(part.Open())))
	}
	parts[name] = []byte(edit(string(parts[name])))
	return string(zipOf("", parts))
}

// An orderedGroup is a Parquet record whose members keep their order. A parquet.Group sorts them.
type orderedGroup struct {
	parquet.Group
	names []string
}

func (g orderedGroup) Fields() []parquet.Field {
	fields, places := g.Group.Fields(), map[string]int{}
	for i, name := range g.names {
		places[name] = i
	}
	slices.SortFunc(fields, func(a, b parquet.Field) int { return places[a.Name()] - places[b.Name()] })
	return fields
}

// parquetOfCells returns a Parquet file of optional columns. A cell is nil, a string, a bool, an int or a float64.
func parquetOfCells(names []string, rows [][]any, options ...parquet.WriterOption) string {
	group := orderedGroup{parquet.Group{}, names}
	for i, name := range names {
		group.Group[name] = parquet.Optional(parquet.String())
		for _, row := range rows {
			switch row[i].(type) {
			case bool:
				group.Group[name] = parquet.Optional(parquet.Leaf(parquet.BooleanType))
			case int:
				group.Group[name] = parquet.Optional(parquet.Int(64))
			case float64:
				group.Group[name] = parquet.Optional(parquet.Leaf(parquet.DoubleType))
			}
		}
	}
	var out bytes.Buffer
	w := parquet.NewWriter(&out, append(options, parquet.NewSchema("table", group))...)
	for _, cells := range rows {
		var row parquet.Row
		for i, cell := range cells {
			defined := 1
			if cell == nil {
				defined = 0
			}
			row = append(row, parquet.ValueOf(cell).Level(0, defined, i))
		}
		must(w.WriteRows([]parquet.Row{row}))
	}
	must(0, w.Close())
	return out.String()
}

// withFooter returns a Parquet file whose metadata edit has changed. edit also gets the bytes before the metadata, and
// returns those that take their place.
func withFooter(data string, edit func(m *stored.FileMetaData, pages []byte) []byte) string {
	m := *must(parquet.OpenFile(strings.NewReader(data), int64(len(data)))).Metadata()
	footerBytes := int(binary.LittleEndian.Uint32([]byte(data[len(data)-8:])))
	pages := edit(&m, []byte(data[:len(data)-8-footerBytes]))
	footer := must(thrift.Marshal(new(thrift.CompactProtocol), &m))
	return string(binary.LittleEndian.AppendUint32(append(pages, footer...), uint32(len(footer)))) + "PAR1"
}

// withFirstPage returns a Parquet file in which edit has changed the first page of the first column.
func withFirstPage(data string, edit func(h *stored.PageHeader, body []byte) []byte) string {
	return withFooter(data, func(m *stored.FileMetaData, pages []byte) []byte {
		chunk, protocol := &m.RowGroups[0].Columns[0].MetaData, new(thrift.CompactProtocol)
		r := bytes.NewReader(pages[chunk.DataPageOffset:])
		var h stored.PageHeader
		must(0, thrift.NewDecoder(protocol.NewReader(r)).Decode(&h))
		body := slices.Clone(pages[len(pages)-r.Len():][:h.CompressedPageSize])
		h.CRC, body = 0, edit(&h, body)
		page := append(must(thrift.Marshal(protocol, &h)), body...)
		chunk.DataPageOffset, chunk.TotalCompressedSize = int64(len(pages)), int64(len(page))
		return append(pages, page...)
	})
}
