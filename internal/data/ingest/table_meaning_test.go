package ingest

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/assay/assay/internal/data/ingest/table"
	"github.com/assay/assay/internal/engine/dataset"
)

// The tests in this file cover tables whose rows or values could be lost or changed without an error.

func TestTextIsNeverTakenForAMissingNumber(t *testing.T) {
	rooms := file(t, "t.csv", column("rooms,a,y", 40, func(i int) string {
		return fmt.Sprintf(
			"%s,%s,%d",
			[]string{"1", "2", "3", "more"}[i%4],
			[]string{"1", "2", "inf", "NA", "5"}[i%5],
			i%2,
		)
	}))
	for _, missing := range []string{`missing: "fill"`, `missing: "drop"`} {
		refused(t, rooms, missing, `column "rooms": "more" is not a number (the column has text in 10 cells`)
	}
	r := read(t, rooms, `missing: "fill" categorical: "rooms"`)
	equal(t, "[{rooms [1 2 3 more]} {a []}]", r.Columns)
	says(t, r.notes, `filled with their column's mean: 16 in "a"`)
	says(t, read(t, rooms, `missing: "drop" numeric: "rooms"`).notes,
		`22 of 40 rows lack a value, and are dropped: 10 in "rooms", 16 in "a"`)
}

func TestHeadersThatDoNotLookLikeOnes(t *testing.T) {
	const csv = "a,b,label\n2.15,0.12,p\n-1.65,-2.55,q\n0.5,3,p\n"
	readsAs(t, csv, texts{"r.txt": `"a" "b" "label"
"1" 2.15 0.12 "p"
"Mazda RX4" -1.65 -2.55 "q"
"3" 0.5 3 "p"`}, "")
	const unquoted = "a\tb\tlabel\n1\t2.15\t0.12\tp\n2\t-1.65\t-2.55\tq\n3\t0.5\t3\tp\n"
	refused(t, file(t, "r.tsv", unquoted), "", "could name every column but the first")
	readsAs(t, csv, texts{"r.tsv": unquoted}, `label: "label"`)

	for _, axis := range []string{"400,410,420,430", "901.5,903,907,911", "0.1,0.2,0.3,0.4", "4000,3998,3997,3990"} {
		spectra := file(t, "s.csv", column(axis, 40, func(i int) string {
			return fmt.Sprintf("0.%d,0.%d,0.%d,0.%d", 7*i%97+1, 31*i%89+1, 17*i%83+5, 13*i%79+1)
		}))
		refused(t, spectra, "", "could be the columns' names or a row of data")
		equal(t, "40 41", len(read(t, spectra, `header: true label: "4"`).sorted()),
			len(read(t, spectra, "header: false").sorted()))
	}
	equal(t, "4", len(read(t, file(t, "t.csv", "1,2,3.5\n4,5,6.5\n7,8,9.5\n2,1,0.5\n"), "").sorted()))
}

func TestStrayQuotesSwallowNoRows(t *testing.T) {
	sizes := func(delimiter string, odd map[int]string) string {
		return file(t, "t.txt", strings.ReplaceAll(column("size,a,y", 300, func(i int) string {
			if line, found := odd[i]; found {
				return line
			}
			return fmt.Sprintf("%s,%d,%d", []string{"small", "large"}[i%2], i%7, i%2)
		}), ",", delimiter))
	}
	pairs := map[int]string{10: `"big,3,0`, 14: `big",0,0`, 250: `"big,4,1`, 251: `big",1,1`}
	for _, odd := range []map[int]string{pairs, {0: `"big,3,0`}, {5: `"big,3,0`, 9: `"big,3,0`}, {299: `"big,3,0`}} {
		r := read(t, sizes("\t", odd), `format: "table"`)
		equal(t, "300", len(r.sorted()))
		says(t, r.notes, "a quote that would swallow whole rows is read as text")
	}
	refused(t, sizes(",", pairs), `format: "table"`, "line 12 opens a quote that closes on line 16")
	equal(t, "300 295", len(read(t, sizes(",", pairs), `format: "table" quotes: false`).sorted()),
		len(read(t, sizes(",", pairs), `format: "table" quotes: true`).sorted()))
	for _, delimiter := range []string{",", "\t"} {
		r := read(t, sizes(delimiter, map[int]string{7: "\"very\nbig\",1,1"}), `format: "table"`)
		equal(t, "[large small very big] 300", r.Columns[0].Categories, len(r.sorted()))
	}
}

func TestRowsThatAreNotUsedAreCounted(t *testing.T) {
	says(
		t,
		read(t, file(t, "t.csv", "a,y\n1,p\n# one\n,\n2,q\n# two\n"), "").notes,
		"comments are passed over, first on line 3: 2 of them",
		"without any value are passed over, first on line 4: 1 of",
	)
	nulls := parquetOfCells([]string{"a", "y"}, [][]any{{1, "p"}, {nil, nil}, {2, "q"}})
	says(
		t,
		read(t, file(t, "t.parquet", nulls), "").notes,
		"without any value are passed over, first on row 2: 1 of them",
	)
	says(t, read(t, folderOfTexts(t, texts{"train.csv": "a,y\n1,p\n2,q\n", "test.csv": "a,b,y\n1,2,p\n"}), "").notes,
		"test.csv: these columns are left out, since train.csv lacks them: b")
	says(
		t,
		readsAs(t, "a,y\n1,p\n2,q\n", texts{"t.csv": "a,y\n1,p\n2,q\noops,r\n"}, "max_rows: 2"),
		"cut to its first 2",
	)
}

func TestSpellingsOfOneValueAreOneValueOrAQuestion(t *testing.T) {
	for _, other := range []string{"SOUTH", "south.", "ｓｏｕｔｈ"} {
		text := "site,y\nsouth,0.5\n" + other + ",1.5\nnorth,2.5\nsouth,3.5\n"
		refused(t, file(t, "t.csv", text), "", `"south"`, other, "set spellings to merge")
		readsAs(t, strings.Replace(text, other, "south", 1), texts{"t.csv": text}, `spellings: "merge"`)
		equal(t, "3", len(read(t, file(t, "t.csv", text), `spellings: "keep"`).Columns[0].Categories))
	}
	dotted := folderOfTexts(t, texts{"train.csv": "a,y\n1,<=50K\n2,>50K\n", "test.csv": "a,y\n3,>50K.\n4,>50K.\n"})
	r := read(t, dotted, `spellings: "merge"`)
	equal(t, "[<=50K >50K] [[3 1] [4 1]]", r.Classes, r.rows(dataset.Test))
}

func TestACompetitionsTestFileIsLeftForPredicting(t *testing.T) {
	train := column("Age,Survived", 20, func(i int) string { return fmt.Sprint(i, ",", i%2) })
	for _, test := range []string{"Age\n5\n6\n", "ImageId,Age\n1,5\n2,6\n", "Age,Survived\n5,\n6,?\n"} {
		content := texts{"train.csv": train, "test.csv": test, "sampleSubmission.csv": "Id,Survived\n1,0\n"}
		says(t, readsAs(t, train, content, ""), "test.csv has no labels", "left out: sampleSubmission.csv")
	}
}

func TestSeveralLabelsAreRealValues(t *testing.T) {
	path := file(t, "t.csv", "u,a,v,kind\n1,5,0,p\n2,6,1,q\n3,7,,q\n")
	r := read(t, path, `label: "v, u" missing: "fill"`)
	equal(t, "2 [] [[5 1 0 0 1] [6 0 1 1 2]]", r.Targets, r.Classes, r.sorted())
	refused(t, path, `label: "u,kind"`, `column "kind" holds classes`)
	equal(t, "[b]", inputNames(read(t, file(t, "t.csv", "\"a,b\",b\n0.5,1\n1.5,2\n"), `label: "a,b"`)))
}

func TestAllOfATablesProblemsAreReportedAtOnce(t *testing.T) {
	text := column("name,ticket,rooms,age,site,unused,y", 120, func(i int) string {
		ticket, age := fmt.Sprint(1000+i), fmt.Sprint(i)
		if i%4 == 0 {
			ticket, age = "PC "+ticket, ""
		}
		return fmt.Sprintf("n%d,%s,%s,%s,%s,,%d",
			i, ticket, []string{"1", "2", "more"}[i%3], age, []string{"north", "North"}[i%2], i%2)
	})
	const options = "ignore: [name, ticket, unused], categorical: [rooms], missing: fill, spellings: merge"
	refused(t, file(t, "t.csv", text+"1,2\n3\n"), "", "the table has 7 problems", "line 122 has 2 cells",
		"(2 lines have the wrong number)", "(30 cells of the column have no value)", "settle 6 of them: "+options)
	read(t, file(t, "t.csv", text), `ignore: ["name", "ticket", "unused"] categorical: "rooms" missing: "fill" `+
		`spellings: "merge"`)
}

func TestTheTrueLimitOnColumnsIsNamed(t *testing.T) {
	wide := func(columns int) string {
		return file(t, "t.csv", column(numberedHeader(columns), 2, func(i int) string {
			return strings.Repeat(fmt.Sprint(i, ","), columns-1) + fmt.Sprint(i, ".5")
		}))
	}
	equal(t, "[131072]", read(t, wide(1<<17+1), "").Shape)
	refused(t, wide(1<<17+2), "", "line 1: the table has more than 131072 columns besides its label")
}

// numberedHeader returns a CSV header with the given number of columns, the last of which is y.
func numberedHeader(columns int) string {
	var header strings.Builder
	for i := range columns - 1 {
		fmt.Fprintf(&header, "c%d,", i)
	}
	return header.String() + "y"
}

// The first release gave these hashes, with the label named.
func TestTablesKeepTheHashesOfTheFirstRelease(t *testing.T) {
	coded := parquetOfCells([]string{"a", "b", "y"}, [][]any{{1.234, true, "10"}, {nil, false, "9"}, {1e-7, nil, "10"}})
	for _, c := range []struct{ content, options, hash string }{
		{"a;b;y\n1.234,5;x;1\nNA;;0\n-2;TRUE;1\ninf;x;\n", `missing: "fill"`, "16001940da5ba4d9"},
		{"zip,b,y\n10,1,0.5\n9.0,,1.5\n9,2,2.5\n", `missing: "drop" categorical: "zip"`, "5efd904a17e66a25"},
		{"site,y\nsouth,p\nSouth,q\n", `spellings: "keep"`, "3717d51257a26fcb"},
		{coded, `missing: "fill"`, "bae09138efbd6963"},
	} {
		path := file(t, "t", c.content)
		equal(t, c.hash, read(t, path, `label: "y" `+c.options).Hash().String()[:16])
	}
}

// predictWith trains on one source, and returns the ids and the inputs that a model reads from another.
func predictWith(t *testing.T, train texts, options string, input texts) (string, error) {
	t.Helper()
	c := Config{Spec: withOptions(folderOfTexts(t, train), options), Summary: new(Summary)}
	m := must(InMemory(t.Context(), c))
	s := c.Summary.Reading
	reading := &dataset.Reading{
		Delimiter: s.GetDelimiter(), Decimal: s.GetDecimal(), Charset: s.GetCharset(), Numeric: s.GetNumeric(),
	}
	for i := 0; s.GetFill() && i < len(m.Mean); i++ {
		reading.Means = append(reading.Means, float64(m.Mean[i])+m.Offset(i))
	}
	var rows []string
	err := Inputs(t.Context(), InputConfig{Path: folderOfTexts(t, input), Layout: &m.Layout, Reading: reading},
		func(input Input) error {
			rows = append(rows, fmt.Sprintf("%s=%s%v", input.ID.Column, input.ID.Value, input.Values))
			return nil
		})
	return strings.Join(rows, " "), err
}

func TestPredictingReadsWhatTrainingRead(t *testing.T) {
	const german, colours = "a;b;y\n1,5;2;p\n2,25;1.000;q\n", "a,colour,y\n1,green,p\n,red,q\n5,red,q\n"
	for _, c := range []struct{ train, options, input, want string }{
		{german, "", "a;b\n1,234;2.000\n", "row=1[1.234 2000]"},
		{german, "", "1,234;7\n", "row=1[1.234 7]"},
		{german, "", "a,b\n1.234,7\n", "row=1[1.234 7]"},
		{german, "", `{"a": 1.234, "b": 7}`, "row=1[1.234 7]"},
		{"a;y\n1,5;p\n2,5;q\n", "", "a\n1,5\n2,125\n", "row=1[1.5] row=2[2.125]"},
		{"a;y\n1,5;p\n2,5;q\n", "", "1,5\n", "row=1[1.5]"},
		{"a,y\n\"1,5\",p\n\"2,5\",q\n", "", "a\n\"1,125\"\n", "row=1[1.125]"},
		{"a:b:y\n1:2:p\n3:4:q\n", `delimiter: ":"`, "Made by:me\nb:a\n5:6\n", "row=1[6 5]"},
		{colours, `missing: "fill"`, "a,colour\n,Green\nNA,RED.\n", "row=1[3 1 0] row=2[3 0 1]"},
		{colours, `missing: "fill"`, "a,colour\n1,pink\n", "row=1[1 0.33333334 0.6666667]"},
		{colours + "2,,p\n", `missing: "fill"`, "a,colour\n1,\n1,pink\n", "row=1[1 1 0 0] row=2[1 1 0 0]"},
		{colours, `missing: "fill"`, "a,colour\nmore,red\n", `line 2, column "a": "more" is not a number`},
		{colours, `missing: "fill" numeric: "a"`, "a,colour\nmore,red\n", "row=1[3 0 1]"},
		{colours, `missing: "drop"`, "a,colour\n,red\n", `line 2, column "a": the cell is empty`},
		{"c,y\ncaf\xe9,p\ntea,q\n", `charset: "latin1"`, "c\ncaf\xe9\n", "row=1[1 0]"},
		{"c,y\ncaf\xe9,p\ntea,q\n", `charset: "latin1"`, "c\ncafé\n", "row=1[1 0]"},
		{"c,y\n#f00,p\n#0f0,q\n", "", "c\n#f00\n#0f0\n", "row=1[0 1] row=2[1 0]"},
		{"a,y\n1,p\n2,q\n", "", "PassengerId,a\n0892,5\n", "PassengerId=0892[5]"},
		{"a,store_id,y\n1,1,p\n2,2,q\n", "", "a,store_id,paid\n5,6,7\n", "row=1[5 6]"},
		{"a,y\n1,p\n2,q\n", "", sheetOf([]any{"a", "ID"}, []any{5, 12345678}), "ID=12345678[5]"},
	} {
		got, err := predictWith(t, texts{"t.csv": c.train}, c.options, texts{"new": c.input})
		if got != c.want && (err == nil || !strings.Contains(err.Error(), c.want)) {
			t.Errorf("%.40q gives %s, %v, and should give %s", c.input, got, err, c.want)
		}
	}
	parts := texts{"site=a/0.csv": "a,y\n1,p\n", "site=b/0.csv": "a,y\n2,q\n"}
	equal(t, "row=1[7 0 1]", must(predictWith(t, parts, "", texts{"site=b/0.csv": "a\n7\n"})))
}

func TestTheSummaryShowsTheFirstRowsAndCountsTheClasses(t *testing.T) {
	source := file(t, "t.csv", "id;a;site;y\n1;1.234,5;south;p\n2;;SOUTH;q\n3;2;south;\n4;3;north;q\n5;4;north;q\n")
	c := Config{Spec: withOptions(source, `ignore: "id" missing: "fill" spellings: "merge" test: 0`), ShownRows: 3}
	c.Summary = new(Summary)
	must(InMemory(t.Context(), c))
	equal(t, `[["1234.5" "SOUTH" "p"] ["" "SOUTH" "q"] ["3" "north" "q"]]`, fmt.Sprintf("%q", c.Summary.FirstRows))
	equal(t, "[[1 3] [0 0] [0 0]]", c.Summary.ClassCounts)
	want := []table.ColumnSummary{
		{Name: "a", Role: "input", Type: "numbers"}, {Name: "site", Role: "input", Type: "categories"},
		{Name: "y", Role: "label", Type: "categories"}, {Name: "id", Role: "left out"},
	}
	if !slices.Equal(c.Summary.Columns, want) {
		t.Error(c.Summary.Columns)
	}
}
