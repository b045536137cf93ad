package ingest

import (
	"archive/zip"
	"bytes"
	"compress/flate"
	"encoding/binary"
	"fmt"
	"io"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/compress"
	stored "github.com/parquet-go/parquet-go/format"
)

func forgedParquet() map[string]string {
	sound := parquetOfCells([]string{"a", "y"}, [][]any{{1, "p"}, {2, "q"}},
		parquet.Compression(&parquet.Snappy), parquet.DataPageVersion(1))
	page := func(forge func(h *stored.PageHeader)) string {
		return withFirstPage(sound, func(h *stored.PageHeader, body []byte) []byte { forge(h); return body })
	}
	footer := func(forge func(m *stored.FileMetaData)) string {
		return withFooter(sound, func(m *stored.FileMetaData, pages []byte) []byte { forge(m); return pages })
	}
	return map[string]string{
		"claims 1099511627776 rows": footer(func(m *stored.FileMetaData) { m.NumRows = 1 << 40 }),
		"does not have the table's": footer(func(m *stored.FileMetaData) { m.NumRows = 1 << 27 }),
		"in 1099511627776 bytes": footer(
			func(m *stored.FileMetaData) { m.RowGroups[0].TotalByteSize = 1 << 40 },
		),
		"its row groups have 2":          footer(func(m *stored.FileMetaData) { m.NumRows = 1 }),
		"does not fit in a file":         sound[:len(sound)-8] + "\xff\xff\xff\x7fPAR1",
		"a page lies outside its column": page(func(h *stored.PageHeader) { h.CompressedPageSize = 1<<31 - 1 }),
		"more than 67108864 bytes":       page(func(h *stored.PageHeader) { h.UncompressedPageSize = 1<<31 - 1 }),
		"or 16777216 values":             page(func(h *stored.PageHeader) { h.DataPageHeader.V.NumValues = 1<<31 - 1 }),
		"more bytes than its header says": withFirstPage(sound, func(h *stored.PageHeader, body []byte) []byte {
			body = append(binary.AppendUvarint(nil, 1<<31-1), body[1:]...)
			h.CompressedPageSize = int32(len(body))
			return body
		}),
	}
}

func forgedWorkbooks() map[string]string {
	sound := sheetOf([]any{"a", "y"}, []any{1, "p"}, []any{2, "q"})
	sheet := func(from, to string) string {
		return withPart(sound, "xl/worksheets/sheet2.xml", func(xml string) string {
			return strings.Replace(xml, from, to, 1)
		})
	}
	huge := []byte(sound)
	binary.LittleEndian.PutUint32(huge[bytes.Index(huge, []byte("PK\x01\x02"))+24:], 1<<32-2)
	return map[string]string{
		"the workbook unpacks to more than": string(huge),
		"row 2000000000 follows row 2":      sheet(`<row r="3"`, `<row r="2000000000"`),
		"follows column":                    sheet(`r="B3"`, `r="ZZZZZZZ3"`),
		"too many elements in one row":      sheet(`<row r="3">`, `<row r="3">`+strings.Repeat("<a>", 100)),
		"more than 16777216 bytes":          sheet(`<v>2</v>`, "<v>"+strings.Repeat("2", 17<<20)+"</v>"),
	}
}

// A forgery is the content of a file that must be refused, and some words of the error.
type forgery struct{ want, content string }

// pageBombs returns Parquet files whose first page has a modest size in its header, and unpacks to far more.
func pageBombs() (bombs []forgery) {
	zeros := make([]byte, 1<<20)
	for _, c := range []struct {
		codec  compress.Codec
		copies int // Streams of gzip and of zstd can be joined.
		want   string
	}{
		{&parquet.Gzip, 2048, "more bytes than its header says"},
		{&parquet.Zstd, 2048, "more bytes than its header says"},
		{&parquet.Brotli, 1, "more bytes than its header says"},
		{&parquet.Lz4Raw, 1, "destination buffer too short"},
	} {
		sound := parquetOfCells([]string{"a", "y"}, [][]any{{1, "p"}, {2, "q"}},
			parquet.Compression(c.codec), parquet.DataPageVersion(1))
		bombs = append(bombs, forgery{c.want, withFirstPage(sound, func(h *stored.PageHeader, _ []byte) []byte {
			body := bytes.Repeat(must(c.codec.Encode(nil, zeros)), c.copies)
			h.CompressedPageSize = int32(len(body))
			return body
		})})
	}
	return bombs
}

// longRuns returns Parquet files whose first page has two values by its header, and a run of two billion inside.
func longRuns() (forged []forgery) {
	run := append(binary.AppendUvarint(nil, (1<<31-1)<<1), 1)
	sound := parquetOfCells([]string{"a", "y"}, [][]any{{1, "p"}, {nil, "q"}},
		parquet.Compression(&parquet.Uncompressed), parquet.DataPageVersion(1))
	const levels = "\x02\x00\x00\x00\x04\x01" // Both values are present.
	for encoding, body := range map[stored.Encoding]string{
		stored.Plain:             "\x06\x00\x00\x00" + string(run),
		stored.RLEDictionary:     levels + "\x01" + string(run),
		stored.DeltaBinaryPacked: levels + "\x80\x01\x04" + string(binary.AppendUvarint(nil, 1<<31-1)) + "\x00",
	} {
		forged = append(forged, forgery{"far more values", withFirstPage(sound,
			func(h *stored.PageHeader, _ []byte) []byte {
				h.CompressedPageSize, h.UncompressedPageSize = int32(len(body)), int32(len(body))
				h.DataPageHeader.V.Encoding = encoding
				return []byte(body)
			})})
	}
	return forged
}

// workbookBomb returns a workbook whose sheet unpacks to 2 GiB of spaces, and declares the given size.
func workbookBomb(declared uint64) string {
	var block, out bytes.Buffer
	packer := must(flate.NewWriter(&block, flate.BestCompression))
	must(packer.Write(bytes.Repeat([]byte(" "), 1<<20)))
	must(0, packer.Flush())
	bomb, w := bytes.Repeat(block.Bytes(), 2048), zip.NewWriter(&out)
	sound := sheetOf([]any{"a", "y"}, []any{1, "p"})
	for _, part := range must(zip.NewReader(strings.NewReader(sound), int64(len(sound)))).File {
		if part.Name != "xl/worksheets/sheet2.xml" {
			must(0, w.Copy(part))
			continue
		}
		must(must(w.CreateRaw(&zip.FileHeader{
			Name: part.Name, Method: zip.Deflate, CompressedSize64: uint64(len(bomb)), UncompressedSize64: declared,
		})).Write(bomb))
	}
	must(0, w.Close())
	return out.String()
}

func forgeries() []forgery {
	var keys, attributes strings.Builder
	for i := range 20_000 {
		fmt.Fprintf(&keys, `"k%d": 1, `, i)
		fmt.Fprintf(&attributes, "@attribute a%d real\n", i)
	}
	emptyRows := strings.Repeat("{}\n", 100_000)
	others := map[string]string{
		"rows of 20001 columns would take": "{" + keys.String() + `"y": 1}` + emptyRows,
		"rows of 20000 columns would take": "@relation r\n" + attributes.String() + "@data\n" + emptyRows,
		"exceeded max depth":               `{"a": ` + strings.Repeat("[", 1<<20),
		"a list of more than 131072":       `{"y": 1, "a": [` + strings.Repeat("1,", 1<<18) + "1]}",
	}
	all := append(slices.Concat(pageBombs(), longRuns()),
		forgery{"the workbook unpacks to more than", workbookBomb(2 << 30)},
		forgery{"more than 16777216 bytes", workbookBomb(1 << 30)},
		forgery{"not a valid zip file", workbookBomb(1000)},
	)
	for _, forged := range []map[string]string{forgedParquet(), forgedWorkbooks(), others} {
		for want, content := range forged {
			all = append(all, forgery{want, content})
		}
	}
	return all
}

func TestForgedTablesAreRefusedInLittleMemory(t *testing.T) {
	for _, f := range forgeries() {
		path := file(t, "t", f.content)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		refused(t, path, "", f.want)
		runtime.ReadMemStats(&after)
		if allocated := (after.TotalAlloc - before.TotalAlloc) >> 20; allocated > 150 {
			t.Errorf("%s: refusing the file allocated %d MiB in all", f.want, allocated)
		}
	}
}

// tableOfSize returns a table of random numbers with a label of three classes.
func tableOfSize(rows, columns int) drawnTable {
	random, d := rand.New(rand.NewPCG(1, 2)), drawnTable{names: strings.Split(numberedHeader(columns), ",")}
	for row := range rows {
		cells := make([]any, columns)
		for i := range cells {
			cells[i] = float64(random.IntN(1e7)) / 1e5
		}
		cells[columns-1] = fmt.Sprint("class ", row%3)
		d.rows = append(d.rows, cells)
	}
	return d
}

// BenchmarkTableGrowth reads each format at a size, and at ten times the rows, the columns or the files. The time
// should grow about tenfold.
func BenchmarkTableGrowth(b *testing.B) {
	writers := []struct {
		name  string
		write func(drawnTable) string
	}{
		{"csv", func(d drawnTable) string { return d.delimited(spellingStyle{}) }},
		{"parquet", func(d drawnTable) string { return parquetOfCells(d.names, d.rows) }},
		{"jsonl", func(d drawnTable) string { return d.json(rand.New(rand.NewPCG(1, 2))) }},
		{"xlsx", func(d drawnTable) string { return sheetOf(slices.Concat([][]any{d.header()}, d.rows)...) }},
		{"arff", drawnTable.arff},
	}
	sizes := [][3]int{{2000, 10, 1}, {20_000, 10, 1}, {8, 1600, 1}, {8, 16_000, 1}, {9, 5, 100}, {9, 5, 1000}}
	for _, w := range writers {
		for _, size := range sizes {
			b.Run(fmt.Sprintf("%s/rows=%d/columns=%d/files=%d", w.name, size[0], size[1], size[2]), func(b *testing.B) {
				content, part := texts{}, w.write(tableOfSize(size[0], size[1]))
				for i := range size[2] {
					content[fmt.Sprint(i, ".", w.name)] = part
				}
				c := Config{Spec: from(folderOfTexts(b, content)), Put: Discard}
				for b.Loop() {
					must(Read(b.Context(), c))
				}
			})
		}
	}
}

// repeatToLongSize writes a header, and then the rows again and again until the file is long.
func repeatToLongSize(w io.Writer, header, rows string) {
	must(io.WriteString(w, header))
	for range longBytes/len(rows) + 1 {
		must(io.WriteString(w, rows))
	}
}

func writeLongJSON(w io.Writer) {
	random := rand.New(rand.NewPCG(1, 2))
	repeatToLongSize(w, "", column("", 1000, func(i int) string {
		embedding := make([]string, 40)
		for k := range embedding {
			embedding[k] = fmt.Sprint(random.NormFloat64())
		}
		return fmt.Sprintf(`{"embedding": [%s], "kind": "kind %d", "label": "class %d"}`,
			strings.Join(embedding, ", "), i%7, i%10)
	}))
}

func writeLongARFF(w io.Writer) {
	header, rows, _ := strings.Cut(tableOfSize(1000, 40).arff(), "@data\n")
	repeatToLongSize(w, header+"@data\n", rows)
}

func writeLongLists(w io.Writer) {
	type row struct {
		Embedding []float64 `parquet:"embedding,list"`
		Label     string    `parquet:"label"`
	}
	const length = 256
	random, rows := rand.New(rand.NewPCG(1, 2)), make([]row, 4096)
	for i := range rows {
		rows[i].Label = fmt.Sprint("class ", i%10)
		for range length {
			rows[i].Embedding = append(rows[i].Embedding, float64(random.IntN(2000)))
		}
	}
	out := parquet.NewGenericWriter[row](w, parquet.MaxRowsPerRowGroup(512)) // That makes 2,048 groups.
	for range longBytes / (8 * length * len(rows)) {
		must(out.Write(rows))
	}
	must(0, out.Close())
}

func FuzzTypedTables(f *testing.F) {
	options := []string{
		"",
		`missing: "fill" spellings: "merge"`,
		`missing: "drop" label: "1"`,
		`numeric: "1" label: "2,3"`,
	}
	for i := range options {
		f.Add(uint8(i), `{"a": [1, 2], "b": {"c": "u"}, "y": 1.234}`+"\n"+`{"a": null, "b": {"c": "U"}, "y": 2}`)
		f.Add(uint8(i), `[{"a": true, "y": "p"}, {"a": "NA", "y": "q"}]`)
		f.Add(
			uint8(i),
			"@relation r\n@attribute 'a b' real\n@attribute c {u,'v'}\n@attribute y string\n@data\n1,u,p\n{0 ?,2 q}\n",
		)
	}
	f.Fuzz(func(t *testing.T, choice uint8, text string) {
		refusedOrSound(t, options[int(choice)%len(options)], files{"data": []byte(text)})
	})
}

// FuzzWorksheet changes a sheet's XML, since few changes to a whole workbook would get past its checksums.
func FuzzWorksheet(f *testing.F) {
	sound := sheetOf([]any{"a", "y"}, []any{1, "p"})
	f.Add(
		`<row r="1"><c r="A1" t="s"><v>0</v></c><c t="s"><v>1</v></c></row>` +
			`<row><c t="b"><v>1</v></c><c><v>1.5</v></c></row>`,
	)
	f.Add(`<row r="2"><c r="B2" s="1"><f>1</f><v>1</v></c><c t="inlineStr"><is><t>p</t></is></c></row>`)
	f.Fuzz(func(t *testing.T, rows string) {
		workbook := withPart(sound, "xl/worksheets/sheet2.xml", func(string) string {
			return "<worksheet><sheetData>" + rows + "</sheetData></worksheet>"
		})
		refusedOrSound(t, `missing: "fill"`, files{"data": []byte(workbook)})
	})
}

func FuzzPartitionFolders(f *testing.F) {
	f.Add("site=a/year=1", "site=b%20c/year=__HIVE_DEFAULT_PARTITION__")
	f.Fuzz(func(t *testing.T, first, second string) {
		part := []byte(tidyTable)
		refusedOrSound(t, `missing: "fill" join: true`, files{first + "/0.csv": part, second + "/1.csv": part})
	})
}

func FuzzTableInputs(f *testing.F) {
	f.Add("id;length;weight;colour\nx;1,5;;Red\n")
	f.Add(`{"length": 1, "weight": 2, "colour": "café"}`)
	layout := &read(f, file(f, "f.csv", flowers()), "").Layout
	f.Fuzz(func(t *testing.T, text string) {
		_, rows, _ := inputsOf(t, file(t, "input", text), layout)
		for _, row := range rows {
			if len(row) != layout.Inputs() || row[2]+row[3]+row[4] != 1 {
				t.Errorf("a row is read as %v", row)
			}
		}
	})
}
