package ingest

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/compress"
	stored "github.com/parquet-go/parquet-go/format"
	"github.com/xuri/excelize/v2"
)

// readsAs checks that a source gives the same dataset as a CSV file does, and returns the source's notes.
func readsAs(t *testing.T, csv string, content texts, options string) (notes string) {
	t.Helper()
	want, got := read(t, file(t, "t.csv", csv), options), read(t, folderOfTexts(t, content), options)
	if got.Hash() != want.Hash() {
		t.Errorf("got  %v %v %v\nwant %v %v %v",
			got.Columns, got.Classes, got.sorted(), want.Columns, want.Classes, want.sorted())
	}
	return got.notes
}

func says(t *testing.T, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Errorf("no %q in:\n%s", phrase, text)
		}
	}
}

func TestPandasIndexIsLeftOut(t *testing.T) {
	indexed := parquetOfCells([]string{"area", "price", "id"}, [][]any{{1, 0.5, 63}, {2, 1.5, 27}},
		parquet.KeyValueMetadata("pandas", `{"index_columns": ["id", {"kind": "range"}]}`))
	says(t, readsAs(t, "area,price\n1,0.5\n2,1.5\n", texts{"t.parquet": indexed}, ""), `"id" is the table's index`)
	readsAs(t, "area,price,id\n1,0.5,63\n2,1.5,27\n", texts{"t.parquet": indexed}, `label: "price" numeric: "id"`)
}

func TestDeclaredTextStaysText(t *testing.T) {
	rows := [][]any{{"007", "1.1"}, {"7", "1.10"}, {"7", "1.2"}, {"007", "2.1"}}
	for name, content := range (texts{
		"t.parquet": parquetOfCells([]string{"agent", "code"}, rows),
		"t.xlsx":    sheetOf(append([][]any{{"agent", "code"}}, rows...)...),
		"t.jsonl": column("", 4, func(i int) string {
			return fmt.Sprintf(`{"agent": %q, "code": %q}`, rows[i]...)
		}),
		"t.arff": column("@relation r\n@attribute agent string\n@attribute code {1.1,1.10,1.2,2.1}\n@data", 4,
			func(i int) string { return fmt.Sprintf("%s,%s", rows[i]...) }),
	}) {
		r := read(t, file(t, name, content), "")
		equal(t, "[{agent [007 7]}] [1.1 1.10 1.2 2.1]", r.Columns, r.Classes)
		says(t, r.notes, `column "agent" is declared to be text`)
	}
	readsAs(t, "x,y\n1,10\n2,9\n3,10\n", texts{
		"t.parquet": parquetOfCells([]string{"x", "y"}, [][]any{{1, "10"}, {2, "9"}, {3, "10"}}),
	}, "")
	codes := file(t, "t.csv", "a,code\n1,1.1\n2,1.10\n3,1.2\n")
	refused(t, codes, `label_kind: "classes"`, `both "1.1" and "1.10"`)
	equal(t, "[1.1 1.10 1.2]", read(t, codes, `label_kind: "classes" spellings: "keep"`).Classes)
	equal(t, "[1.1 1.2]", read(t, codes, `label_kind: "classes" spellings: "merge"`).Classes)
}

func TestListsAndRecordsAreSpreadOverColumns(t *testing.T) {
	type place struct {
		City string `parquet:"city"`
		Zone int32  `parquet:"zone"`
	}
	type row struct {
		Emb   []float32 `parquet:"emb,list"`
		Home  place     `parquet:"home"`
		Label string    `parquet:"label"`
	}
	const csv = "emb.0,emb.1,home.city,home.zone,label\n1.125,2,a,1,p\n,,b,2,q\n3,4,a,3,p\n"
	rows := []row{
		{[]float32{1.125, 2}, place{"a", 1}, "p"},
		{nil, place{"b", 2}, "q"},
		{[]float32{3, 4}, place{"a", 3}, "p"},
	}
	for name, content := range (texts{
		"t.parquet": string(parquetOf(rows, parquet.MaxRowsPerRowGroup(2))),
		"t.jsonl": `{"emb": [1.125, 2], "home": {"city": "a"   , "zone": 1}, "label": "p"}` + "\n" +
			`{"label": "q", "emb": null, "home": {"zone": 2, "city": "b"}}` + "\n" +
			`{"emb": [[3], [4]], "home": {"city": "a", "zone": 3}, "label": "p"}`,
	}) {
		readsAs(t, csv, texts{name: content}, `missing: "fill"`)
		path := file(t, name, content)
		equal(t, "[home.city home.zone]", inputNames(read(t, path, `ignore: "emb" label: "3"`)))
		equal(t, "[emb.0 emb.1]", inputNames(read(t, path, `ignore: "home" missing: "fill"`)))
		r := read(t, path, `label: "emb" missing: "drop"`)
		equal(t, "2 [[1 1 1 1.125 2] [1 3 1 3 4]]", r.Targets, r.sorted())
	}
	rows[2].Emb = []float32{1, 2, 3}
	refused(t, file(t, "t.parquet", parquetOf(rows)), "", "a list of 2 values on row 1 and of 3 on row 3")
	refused(t, file(t, "t.jsonl", `{"a":[1,2],"y":1}`+"\n"+`{"a":3,"y":2}`), "", "single values in some rows")
}

func TestParquetOfHalvesAndOfEmptyPages(t *testing.T) {
	type row struct {
		A [2]byte `parquet:"a"`
		Y float64 `parquet:"y"`
	}
	halves := withFooter(string(parquetOf([]row{{[2]byte{0x00, 0x3e}, 0.5}, {[2]byte{0x01, 0xc0}, 1.5}})),
		func(m *stored.FileMetaData, pages []byte) []byte {
			m.Schema[1].LogicalType.Value = new(stored.Float16Type)
			return pages
		})
	readsAs(t, "a,y\n1.5,0.5\n-2.001953125,1.5\n", texts{"t.parquet": halves}, "")

	// Spark stores no bytes at all for the values of a page of nulls, although the page is marked as compressed.
	nulls := parquetOfCells([]string{"a", "y"}, [][]any{{nil, 0.5}, {1.0, 1.5}, {3.0, 2.5}},
		parquet.MaxRowsPerRowGroup(1), parquet.Compression(&parquet.Snappy), parquet.DataPageVersion(2))
	nulls = withFirstPage(nulls, func(h *stored.PageHeader, body []byte) []byte {
		h.CompressedPageSize = h.DataPageHeaderV2.V.DefinitionLevelsByteLength
		h.DataPageHeaderV2.V.IsCompressed.V = true
		return body[:h.CompressedPageSize]
	})
	readsAs(t, "a,y\n,0.5\n1,1.5\n3,2.5\n", texts{"t.parquet": nulls}, `missing: "fill"`)
}

func TestParquetInEveryCodecAndEncoding(t *testing.T) {
	type row struct {
		A int64  `parquet:"a,delta"`
		B *bool  `parquet:"b,optional"`
		Y string `parquet:"y,dict"`
	}
	var rows []row
	csv := column("a,b,y", 500, func(i int) string {
		rows = append(rows, row{int64(i * i), new(i%3 == 0), fmt.Sprint("c", i/100)})
		return fmt.Sprint(i*i, ",", i%3 == 0, ",c", i/100)
	})
	for _, codec := range []compress.Codec{
		&parquet.Uncompressed, &parquet.Snappy, &parquet.Gzip, &parquet.Zstd, &parquet.Brotli, &parquet.Lz4Raw,
	} {
		for version := 1; version <= 2; version++ {
			readsAs(t, csv, texts{"t.parquet": string(parquetOf(rows, parquet.Compression(codec),
				parquet.DataPageVersion(version), parquet.MaxRowsPerRowGroup(200)))}, "")
		}
	}
}

func TestWorkbooksAsPeopleKeepThem(t *testing.T) {
	day := func(n int) time.Time { return time.Date(2024, 1, n, 0, 0, 0, 0, time.UTC) }
	sheets := map[string][][]any{
		"sales": {
			{nil, "Sales of 2024"}, {}, {nil, "Share", "Paid", "Day", "Y"},
			{nil, 0.1234, true, day(1), 1.234}, {}, {nil, "#DIV/0!", false, day(2), 2.5}, {nil, 0.5, true, day(1), 7},
		},
		"notes": {{"checked"}},
	}
	workbook := workbookOf(sheets, func(book *excelize.File) error {
		must(0, book.SetCellStyle("sales", "B4", "B7", must(book.NewStyle(&excelize.Style{NumFmt: 9})))) // 12%
		must(
			0,
			book.SetCellStyle("sales", "E4", "E7", must(book.NewStyle(&excelize.Style{CustomNumFmt: new(`0 "days"`)}))),
		)
		return book.SetSheetVisible("notes", false)
	})
	const csv = "share,paid,day,y\n0.1234,TRUE,2024-01-01,1.234\n,FALSE,2024-01-02,2.5\n0.5,TRUE,2024-01-01,7\n"
	says(t, readsAs(t, csv, texts{"book": workbook}, `missing: "fill"`),
		`the sheet "sales" is read, and these are left out: notes`, "row 3 is the header")
	refused(t, file(t, "t.xlsx", workbook), "", `row 6, column "share": "#DIV/0!" is not a number`)
	readsAs(t, csv, texts{"t.zip": string(zipOf("", files{"t.xlsx": []byte(workbook)}))}, `missing: "fill"`)
	readsAs(t, "1,2.5\n3,4.5\n", texts{"t.xlsx": sheetOf([]any{1, 2.5}, []any{3, 4.5})}, "")

	cut := withPart(workbook, "xl/worksheets/sheet3.xml", func(xml string) string {
		before, _, _ := strings.Cut(xml, `<row r="7"`)
		return before
	})
	refused(t, file(t, "t.xlsx", cut), `missing: "fill"`, "the workbook is cut off or damaged", "unexpected EOF")
}

func TestJSONAsProgramsWriteIt(t *testing.T) {
	const csv = "a,kind,y\n1.234,u,p\n2000,,q\n,u,q\n"
	rows := []string{
		`{"a": 1.234, "kind": "u", "y": "p"}`,
		`{"y": "q", "a": 2e3}`,
		`{"a": "NA", "kind": "\u0075", "y": "q"}`,
	}
	for _, content := range []texts{
		{"t.jsonl": strings.Join(rows, "\r\n\r\n")},
		{"rows.txt": "\ufeff" + strings.Join(rows, "\n")},
		{"t.json": "[\n" + strings.Join(rows, ",\n") + "\n]", "README.md": "rows", "dataset_info.json": "{}"},
		{"t-0.jsonl.gz": string(zipped([]byte(rows[0]))), "t-1.jsonl": rows[1] + rows[2]},
	} {
		readsAs(t, csv, content, `missing: "fill"`)
	}
	for text, want := range map[string]string{
		rows[0] + "\n" + `{"a": 1`:            "line 2: the row is not valid JSON",
		rows[0] + "\n" + `{"a": 1, "a": 2}`:   "line 2: an object has two members of one name",
		"// made today\n" + rows[0]:           "line 1: the row is not valid JSON",
		`{"a": {"0": 1}, "y": {"0": 2}}`:      "the file is one JSON object",
		`{"n": 1, "rows": [` + rows[0] + `]}`: "the file is one JSON object",
	} {
		refused(t, file(t, "t.json", text), "", want)
	}
}

func TestARFFDenseAndSparse(t *testing.T) {
	const header = "% From the lab\n@RELATION r\n\n@ATTRIBUTE 'sepal length'\tREAL\n@attribute site {'a, b', c}\n" +
		"@attribute class{no,yes}\n@DATA\n"
	const csv = "sepal length,site,class\n1.234,\"a, b\",no\n,c,yes\n0,c,no\n"
	readsAs(t, csv, texts{"t": header + "1.234, 'a\\, b', no\n% half way\n?,c,yes\n0,\"c\",no\n"}, `missing: "fill"`)
	readsAs(t, csv, texts{"t": header + "{0 1.234}\n{0 ?, 1 c, 2 yes}\n{1 c}\n"}, `missing: "fill"`)
	readsAs(t, csv, texts{"t": header + "1.234,'a, b',no % it's odd\n?,c,yes\n{1 c}\t% sparse\n"}, `missing: "fill"`)
	refused(t, file(t, "t.arff", header+"{0 1, 0 2}\n"), "", "column 0 follows column 0")
	refused(t, file(t, "t.arff", header+"1,c\n"), "", "line 8: the row has 2 cells")
	refused(t, file(t, "t.arff", header+"{3 1}\n"), "", "the number of a column, from 0 to 2")
	refused(t, file(t, "t.arff", "@relation r\n@attribute bag relational\n"), "", `line 2: the type "relational"`)
}

func TestPartitionFoldersAreColumns(t *testing.T) {
	part := func(a int, label string) string { return parquetOfCells([]string{"a", "label"}, [][]any{{a, label}}) }
	readsAs(t, "a,label,site,year\n1,p,dev,2023\n2,q,dev,2024\n3,p,new york,\n", texts{
		"day=1/site=dev/year=2023/0.parquet":                              part(1, "p"),
		"day=1/site=dev/year=2024/0.parquet":                              part(2, "q"),
		"day=1/site=new%20york/year=__HIVE_DEFAULT_PARTITION__/0.parquet": part(3, "p"),
		"_SUCCESS": "",
	}, `missing: "fill"`)
	readsAs(t, "a,label,set\n1,p,a\n2,q,b\n",
		texts{"set=a/0.parquet": part(1, "p"), "set=b/0.parquet": part(2, "q")}, "")
	readsAs(t, "a,label\n1,cat\n2,dog\n", texts{"label=cat/a.csv": "a\n1\n", "label=dog/a.csv": "a\n2\n"}, "")
	r := read(t, folderOfTexts(t, texts{
		"split=train/0.parquet": part(
			1,
			"p",
		),
		"split=train/1.parquet": part(2, "q"),
		"split=test/0.parquet":  part(3, "p"),
	}), "")
	equal(t, "[a] 2 1", inputNames(r), r.Train.Rows, r.Test.Rows)
}

func TestFilesAreJoinedIfTheirNamesShowThatTheyAreParts(t *testing.T) {
	const first, second, whole = "a,y\n1,p\n", "y;a\nq;2\n", "a,y\n1,p\n2,q\n"
	for _, names := range [][2]string{
		{"2024-01.csv", "2024-02.csv"}, {"sales_feb.csv", "sales_jan.csv"}, {"2023/rows.csv", "2024/rows.csv"},
		{"train-00000-of-00002.csv", "train-00001-of-00002.csv"},
	} {
		says(t, readsAs(t, whole, texts{names[0]: first, names[1]: second}, ""), "2 files are joined", names[1])
	}
	for _, names := range [][2]string{
		{"north.csv", "south.csv"}, {"data_v1.csv", "data_v2.csv"}, {"data (1).csv", "data (2).csv"},
		{"t1.csv", "t1.csv.gz"}, {"data.csv", "data2.csv"},
	} {
		content := texts{names[0]: first, names[1]: second}
		refused(t, folderOfTexts(t, content), "", "set join", "set file")
		readsAs(t, whole, content, "join: true")
	}
	says(t, readsAs(t, whole, texts{"0.csv": "a,y\n", "1.csv": first, "2.csv": second}, ""), "have no rows: 0.csv")
}
