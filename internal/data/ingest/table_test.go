package ingest

import (
	"bytes"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/parquet-go/parquet-go"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"

	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/testkit/idxtest"
)

func replace(text, pattern, with string) string {
	return regexp.MustCompile(pattern).ReplaceAllString(text, with)
}

func TestTableValues(t *testing.T) {
	r := read(t, file(t, "t.csv", "Size,Kind,Ok,y\n1,b,TRUE,cat\n2,a,false,dog\n6,b,True,cat\n3,b,False,Eel\n"), "")
	equal(t, "[{size []} {kind [a b]} {ok [false true]}] [Eel cat dog]", r.Columns, r.Classes)
	equal(t, "[[1 0 1 0 1 1] [2 1 0 1 0 2] [3 0 1 1 0 0] [6 0 1 0 1 1]]", r.sorted())
	equal(t, "[3 0.25 0.75 0.5 0.5] [1.8708287 0.4330127 0.4330127 0.5 0.5]", r.Mean, r.Deviation)
	r = read(t, file(t, "t.csv", "y,c,zip,note\n1.5,7,10,x\n2.5,7,9,y\n"), `label: "Y" ignore: "note" categorical: "3"`)
	equal(t, "[{c []} {zip [9 10]}] [] [[7 0 1 1.5] [7 1 0 2.5]] [1 0.5 0.5]",
		r.Columns, r.Classes, r.sorted(), r.Deviation)
}

func TestMomentsAreOfTheTrainingRowsAlone(t *testing.T) {
	r := read(t, file(t, "f.csv", flowers()), "validation: 0.25")
	equal(t, "20 7 3 87454f8037e9553a6f3be57b64b74e62d6f4ec20009cdbb7137e98817dfc9e35",
		r.Train.Rows, r.Validation.Rows, r.Test.Rows, r.Hash())
	var sum, squares float64
	for _, row := range r.rows(dataset.Train) {
		sum, squares = sum+float64(row[1]), squares+float64(row[1])*float64(row[1])
	}
	mean := sum / 20
	if r.Mean[1] != float32(mean) || math.Abs(float64(r.Deviation[1])/math.Sqrt(squares/20-mean*mean)-1) > 1e-6 {
		t.Errorf("mean %v and deviation %v", r.Mean[1], r.Deviation[1])
	}
	if whole := read(t, file(t, "f.csv", flowers()), ""); whole.Test.Shards[0] != r.Test.Shards[0] {
		t.Error("validation changed the test rows")
	}
}

func TestTablesAsPeopleSaveThem(t *testing.T) {
	clean := flowers()
	want := read(t, file(t, "f.csv", clean), "")
	german := strings.NewReplacer(",", ";", ".", ",").Replace(clean)
	head, body, _ := strings.Cut(clean, "\n")
	utf16 := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder()
	typography := strings.NewReplacer(
		"é", "e\u0301", " ", "\u00a0", "-", "−", "length", "LENGTH ", "1000.25", "1.00025E+3")
	const titles = "\ufeffsep=;\r\nBlumen, 2025;;;\r\n;;;\r\n"
	archive := files{"f.csv": []byte(clean), "README.txt": {'x'}, "__MACOSX/._f.csv": {0}}
	for name, text := range map[string]string{
		"byte-order mark":   "\ufeff" + clean,
		"CRLF":              replace(clean, "\n", "\r\n"),
		"CR":                replace(clean, "\n", "\r"),
		"no last line end":  strings.TrimSpace(clean),
		"UTF-16":            must(utf16.String(replace(clean, ",", "\t"))),
		"bars":              replace(clean, ",", " | "),
		"decimal commas":    german,
		"all at once":       titles + replace(german, "\n", "\r\n\r\n") + ";;;\r\n",
		"thousands":         replace(german, `;(\d)(\d{3})`, ";$1.$2"),
		"quoted thousands":  replace(clean, `,(\d)(\d{3}\.25)`, `,"$1,$2"`),
		"quotes":            replace(clean, `[^,\n]+`, ` "$0" `),
		"comments":          "# made today\nRows,30,,\n" + head + "\n# first\n" + body,
		"numpy's header":    "# " + clean,
		"code fence":        "```csv\n" + clean + "```\n",
		"empty last column": replace(clean, "\n", ",\n"),
		"comma after rows":  head + "\n" + replace(body, "\n", ",\n"),
		"index column":      "," + head + "\n" + replace(body, `(?m)^.`, "7,$0"),
		"typography":        typography.Replace(clean),
		"gzip":              string(zipped([]byte(clean))),
		"zip":               string(zipOf("a/", archive)),
	} {
		sameHash(t, name, want, file(t, "data", text), "")
	}
	unmarked := file(t, "f.csv", must(unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM).NewEncoder().String(clean)))
	refused(t, unmarked, "", "without a byte-order mark", "set charset to utf-16le or utf-16be")
	sameHash(t, "UTF-16 without a mark", want, unmarked, `charset: "utf-16be"`)
	legacy := file(t, "f.csv", must(charmap.Windows1252.NewEncoder().String(clean)))
	refused(t, legacy, "", `line 4, column "colour"`, "set charset")
	sameHash(t, "Windows-1252", want, legacy, `charset: "windows-1252"`)
	sameHash(t, "skip_lines", want, file(t, "f.csv", "a,b,c,d\n"+clean), "skip_lines: 1")
}

func TestTwoColumnsOfNumbers(t *testing.T) {
	for _, text := range []string{
		"0 1\n1.5 4\n2 5.5\n",
		"  0\t 1 \r\n 1.5   4\r\n\r\n2 5.5",
		"# a line, measured twice\n0 1\n1,5 4\n2 5,5\n",
		"Some points on a line\n0 1\n1.5 4\n# so far\n2 5.5\n",
		"x y\n0 1\n1.5 4\n2 5.5\n",
		"# x y\n0e0 1.0\n1.5 4\n2 5.5\n",
		"0, 1\n1.5, 4\n2, 5.5\n",
	} {
		equal(t, "[[0 1] [1.5 4] [2 5.5]]", read(t, file(t, "xy.txt", text), "").sorted())
	}
	equal(t, "[[1.5 2.5] [3.5 4.25]]", read(t, file(t, "xy.txt", "1,5 2,5\n3,5 4,25\n"), "").sorted())
	refused(t, file(t, "xy.txt", "0 1\n1 3\n2\n3 7\n4 9\n"), "", "line 3 has 1 cells")
}

func TestMissingCells(t *testing.T) {
	gaps := file(t, "t.csv", "a,b,y\n1,u,0.5\n,u,1.5\n5,,2.5\nNA,w,3.5\n9,v,\n3,v,4.5\n")
	refused(t, gaps, "", `t.csv: line 3, column "a": the cell is empty`, "set missing to drop or fill")
	sameHash(t, "drop", read(t, file(t, "t.csv", "a,b,y\n1,u,0.5\n3,v,4.5\n"), ""), gaps, `missing: "drop"`)
	refused(t, file(t, "t.csv", "a;y\n1,5;p\n2.5;q\n"), `decimal: "comma"`, `"2.5" has the wrong decimal mark`)
	filled := read(t, gaps, `missing: "fill"`)
	equal(t, "[(missing) u v w] [[1 0 1 0 0 0.5] [3 0 0 0 1 3.5] [3 0 0 1 0 4.5] [3 0 1 0 0 1.5] [5 1 0 0 0 2.5]]",
		filled.Columns[1].Categories, filled.sorted())
	if !strings.Contains(filled.notes, "1 of 6 rows lack a value") ||
		!strings.Contains(filled.notes, `mean: 2 in "a"`) {
		t.Error(filled.notes)
	}
}

func column(header string, rows int, line func(i int) string) string {
	lines := []string{header}
	for i := range rows {
		lines = append(lines, line(i))
	}
	return strings.Join(lines, "\n") + "\n"
}

func TestWholeNumberLabels(t *testing.T) {
	labelled := func(label func(i int) int) string {
		return file(t, "t.csv", column("x,y", 120, func(i int) string { return fmt.Sprint(i, ",", label(i)) }))
	}
	equal(t, "[-1 2 10]", read(t, labelled(func(i int) int { return []int{10, -1, 2}[i%3] }), "").Classes)
	equal(t, "40", len(read(t, labelled(func(i int) int { return i % 40 }), "").Classes))
	equal(t, "[]", read(t, labelled(func(i int) int { return 2*i + 1 }), "").Classes)
	equal(t, "[]", read(t, labelled(func(i int) int { return i % 3 }), `label_kind: "real"`).Classes)
	ages := labelled(func(i int) int { return 18 + i%40 })
	refused(t, ages, "", "from 18 to 57", "set label_kind")
	equal(t, "40", len(read(t, ages, `label_kind: "classes"`).Classes))
}

func TestAmbiguousTablesNameTheOptionThatSettlesThem(t *testing.T) {
	for _, c := range []struct{ text, says, options, rows string }{
		{"a;y\n1.234;0\n2.500;1\n7;0\n", "set decimal", `decimal: "comma"`, "[[7 0] [1234 0] [2500 1]]"},
		{"a\ty\n1,234\t0\n2,500\t1\n7\t0\n", "set decimal", `decimal: "comma"`, "[[1.234 0] [2.5 1] [7 0]]"},
		{"a\ty\n2.730\t0\n527\t1\n7\t0\n", "set decimal", `decimal: "comma"`, "[[7 0] [527 1] [2730 0]]"},
		{"0,1,2\n5,6,0.5\n7,8,1.5\n", "set header", `header: true label: "2"`, "[[5 6 0.5] [7 8 1.5]]"},
		{"400,id,y\n5,6,0.5\n7,8,1.5\n", "set header", "header: true", "[[5 6 0.5] [7 8 1.5]]"},
		{
			"doors,y\n2,0.5\n4,1.5\n5more,2.5\n", "under categorical", `categorical: "doors"`,
			"[[0 0 1 2.5] [0 1 0 1.5] [1 0 0 0.5]]",
		},
		{"a,b,y\n1,,0.5\n2,,1.5\n", "under ignore", `ignore: "b"`, "[[1 0.5] [2 1.5]]"},
		{"NA,r\n1,p\n2,q\n", "set header", `header: false missing: "drop"`, "[[1 0] [2 1]]"},
		{"By,me\nOn,Monday\nx,y\n1,0.5\n2,1.5\n3,2\n", "set skip_lines", "skip_lines: 2", "[[1 0.5] [2 1.5] [3 2]]"},
		{"a:y\n1:0.5\n2:1.5\n", "set delimiter", `delimiter: ":"`, "[[1 0.5] [2 1.5]]"},
	} {
		path := file(t, "t.csv", c.text)
		refused(t, path, "", c.says)
		equal(t, c.rows, read(t, path, c.options).sorted())
	}
}

func TestBadTablesAreRefusedWithTheCause(t *testing.T) {
	clean := flowers()
	for text, want := range map[string]string{
		clean + "1.5,7":                           "line 32 has 2 cells, and the table has 4",
		clean + "1.5,7,red,setosa,more":           "line 32 has 5 cells",
		clean + "1.5,1e39,red,setosa":             "too large for a float32",
		clean + "1.5,0x10,red,setosa":             `"0x10" is not a number`,
		clean + "(1.5),7,red,setosa":              "is not a plain number",
		clean + "\"1,5\",7,red,setosa":            "has a decimal comma, but",
		clean + "1,2,Total,setosa":                "looks like a summary",
		"c,b,y\n#f00,1,2.5\n#0f0,4\n#f00,1,4.5\n": "line 3 has 2 cells",
		clean + clean:                             `line 32, column "length": "length" is not a number`,
		replace(clean, "red", `"red`):             "line 2 opens a quote that runs into",
		clean + "1,2,\"red,setosa\n":              "line 32 opens a quote that is never closed",
		replace(clean, "weight", "length"):        "columns 1 and 2 are both named",
		replace(clean, "^length,", ""):            "line 1 has 3 cells, and most lines have 4",
		replace(clean, `\.25`, " kg"):             "numbers with units",
		replace(clean, "virginica", "setosa"):     "nothing to learn",
		"a,b\n":                                   "a header and no rows",
		"<!DOCTYPE html><p>a,b\n1,2\n":            "looks like a web page",
		`[[1, 2], [3, 4]]`:                        "looks like JSON",
		"a,y\n" + strings.Repeat(",", 1<<18):      "more than 131072 columns",
		column("a,y", 10_001, func(i int) string { return fmt.Sprint("id", i, ",0.5") }): "more than 10000 categories",
	} {
		refused(t, file(t, "t.csv", text), "", want)
	}
	refused(t, file(t, "t.csv", clean), `label: "kind"`, `label names "kind"`, "length, weight, colour, class")
}

func TestTableSplitsAreMatchedByName(t *testing.T) {
	content := files{"train.csv": []byte("a,b,y\n1,2,p\n3,4,q\n"), "my_test.csv": []byte("y;b;a\nr;6;5\n")}
	r := read(t, idxtest.Folder(t, content), "unseen_classes: true")
	equal(t, "[p q r] 2 [[5 6 2]]", r.Classes, r.Train.Rows, r.rows(dataset.Test))
	content["other.csv"] = content["train.csv"]
	refused(t, idxtest.Folder(t, content), "", "set file")
	equal(t, "[p q]", read(t, idxtest.Folder(t, content), `file: "other.csv"`).Classes)
}

func parquetOf[T any](rows []T, options ...parquet.WriterOption) []byte {
	var out bytes.Buffer
	must(0, parquet.Write(&out, rows, options...))
	return out.Bytes()
}

func TestParquetEqualsItsCSV(t *testing.T) {
	type flower struct {
		Length  float32 `parquet:"length"`
		Weight  int64   `parquet:"weight,decimal(2:12)"`
		Colour  *string `parquet:"colour,dict,snappy"`
		Tags    []int32 `parquet:"tags,list"`
		Species string  `parquet:"class,zstd"`
		Index   int64   `parquet:"__index_level_0__"`
	}
	var rows []flower
	for _, line := range strings.Split(strings.TrimSpace(flowers()), "\n")[1:] {
		c := strings.Split(line, ",")
		length, weight := must(strconv.ParseFloat(c[0], 32)), must(strconv.ParseFloat(c[1], 64))
		rows = append(rows, flower{
			Length: float32(length), Weight: int64(100 * weight), Colour: &c[2],
			Tags: []int32{1, 2}, Species: c[3], Index: 5,
		})
	}
	want, data := read(t, file(t, "f.csv", flowers()), ""), parquetOf(rows, parquet.MaxRowsPerRowGroup(7))
	sameHash(t, "one file", want, file(t, "f", data), `ignore: "tags"`)
	sameHash(t, "gzip", want, file(t, "f", zipped(data)), `ignore: "tags"`)
	parts := files{"part-0.parquet": parquetOf(rows[:9]), "part-1.parquet": parquetOf(rows[9:]), "_SUCCESS": nil}
	sameHash(t, "parts", want, idxtest.Folder(t, parts), `ignore: "tags"`)
	equal(t, "[length weight colour tags.0 tags.1]", inputNames(read(t, file(t, "f", data), "")))
	refused(t, file(t, "f", data[:len(data)-9]), "", "cut off or damaged")
	refused(t, file(t, "f", data), `delimiter: ","`, "delimiter does not apply to a Parquet file")
	type index struct {
		Index int64 `parquet:"__index_level_0__"`
	}
	refused(t, file(t, "f", parquetOf([]index{{1}})), "", "no column besides its index")
	rows[11].Colour = nil
	refused(t, file(t, "f", parquetOf(rows)), `ignore: "tags"`, `row 12, column "colour": the cell is empty`)
}
