package ingest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/parquet-go/parquet-go"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/unicode/norm"
)

// A drawnTable is a random table. A cell is nil, a string, a bool, an int or a float64.
type drawnTable struct {
	names []string
	rows  [][]any
}

func pickOne[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func drawTable(random *rand.Rand) (d drawnTable) {
	words := []string{"red", "dark blue", "café", "a, b", "x;y", `5" disk`, "it's", "東京", "1st", "{brace}"}
	kinds := []func(row int) any{
		func(int) any { return random.IntN(5000) - 100 },
		func(int) any { return float64(random.IntN(9000)+1000) / 1000 }, // A number like 1.234 may be ambiguous.
		func(int) any { return float64(random.IntN(4_000_000)-2_000_000) / 100 },
		func(int) any { return random.NormFloat64() * 1e-5 },
		func(int) any { return random.IntN(2) == 0 },
		func(int) any { return pickOne(random, words...) },
	}
	var columns []func(int) any
	for i := range 1 + random.IntN(5) {
		d.names = append(d.names, fmt.Sprint(pickOne(random, "size ", "größe_", "C"), i))
		columns = append(columns, pickOne(random, kinds...))
	}
	d.names = append(d.names, "label")
	columns = append(columns, pickOne(random, kinds[2],
		func(row int) any { return row % 3 }, func(row int) any { return words[row%4] }))
	for row := range 25 + random.IntN(20) {
		var cells []any
		for i, draw := range columns {
			cells = append(cells, draw(row))
			if row%7 == 5 && i < len(columns)-1 && random.IntN(3) == 0 {
				cells[i] = nil
			}
		}
		d.rows = append(d.rows, cells)
	}
	return d
}

// A spellingStyle is one way to write a table as delimited text. The zero value is plain CSV.
type spellingStyle struct {
	delimiter, lineEnd, gap, title          string
	comma, thousands, quoteAll, loud, index bool
}

func (s spellingStyle) cell(value any) string {
	text := fmt.Sprint(value)
	switch value.(type) {
	case nil:
		return ""
	case bool:
		if s.loud {
			text = strings.ToUpper(text)
		}
	case string:
		if s.loud {
			text = norm.NFD.String(strings.ReplaceAll(text, " ", "\u00a0"))
		}
	case int, float64:
		if whole := strings.TrimLeft(strings.Split(text, ".")[0], "-"); s.thousands && len(whole) > 3 &&
			!strings.Contains(text, "e") {
			text = strings.Replace(text, whole, whole[:len(whole)-3]+","+whole[len(whole)-3:], 1)
		}
		if s.comma {
			text = strings.NewReplacer(".", ",", ",", ".").Replace(text)
		}
	}
	if s.quoteAll || strings.ContainsAny(text, cmp.Or(s.delimiter, ",")+`"`) {
		return `"` + strings.ReplaceAll(text, `"`, `""`) + `"`
	}
	return text
}

func (d drawnTable) header() (cells []any) {
	for _, name := range d.names {
		cells = append(cells, name)
	}
	return cells
}

func (d drawnTable) delimited(s spellingStyle) string {
	lines := []string{s.title}
	for i, row := range append([][]any{d.header()}, d.rows...) {
		var cells []string
		if s.index {
			cells = []string{strings.TrimPrefix(strconv.Itoa(i), "0")}
		}
		for _, value := range row {
			cells = append(cells, s.cell(value))
		}
		lines = append(lines, strings.Join(cells, cmp.Or(s.delimiter, ",")+s.gap))
	}
	return strings.Join(lines, cmp.Or(s.lineEnd, "\n"))
}

func (d drawnTable) json(random *rand.Rand) string {
	var objects []string
	for i, row := range d.rows {
		var members []string
		for k, value := range row {
			if value != nil || random.IntN(2) == 0 || i == 0 {
				members = append(
					members,
					fmt.Sprintf("%s: %s", must(json.Marshal(d.names[k])), must(json.Marshal(value))),
				)
			}
		}
		if i > 0 {
			random.Shuffle(len(members), func(a, b int) { members[a], members[b] = members[b], members[a] })
		}
		objects = append(objects, "{"+strings.Join(members, ", ")+"}")
	}
	return pickOne(random, strings.Join(objects, "\n"), "[\n"+strings.Join(objects, ",\n")+"]")
}

func (d drawnTable) arff() string {
	text := "@relation drawn\n"
	for i, name := range d.names {
		declared := "numeric"
		switch d.rows[0][i].(type) {
		case string, bool:
			declared = "string"
		}
		text += fmt.Sprintf("@attribute '%s' %s\n", name, declared)
	}
	return text + column("@data", len(d.rows), func(i int) string {
		var cells []string
		for _, value := range d.rows[i] {
			if word, isText := value.(string); isText {
				value = "'" + strings.ReplaceAll(word, "'", `\'`) + "'"
			}
			cells = append(cells, fmt.Sprint(cmp.Or(value, "?")))
		}
		return strings.Join(cells, ",")
	})
}

// showsComma reports whether some number of the table has a comma when it is written in a style.
func (d drawnTable) showsComma(s spellingStyle) bool {
	return slices.ContainsFunc(slices.Concat(d.rows...), func(value any) bool {
		_, isFloat := value.(float64)
		return isFloat && strings.Contains(s.cell(value), ",")
	})
}

// write returns a table in a random format and spelling. If the text may have two readings, it also returns the
// option that settles which is meant.
func (d drawnTable) write(random *rand.Rand) (extension, content, settledBy string) {
	coin := func() bool { return random.IntN(2) == 0 }
	switch random.IntN(8) {
	case 0:
		codec := pickOne(random, parquet.Compression(&parquet.Snappy), parquet.Compression(&parquet.Gzip))
		return ".parquet", parquetOfCells(
			d.names,
			d.rows,
			codec,
			parquet.MaxRowsPerRowGroup(int64(5+random.IntN(50))),
		), ""
	case 1:
		return ".jsonl", d.json(random), ""
	case 2:
		return ".xlsx", sheetOf(
			slices.Concat(pickOne(random, nil, [][]any{{"Results"}, {}}), [][]any{d.header()}, d.rows)...), ""
	case 3:
		return ".arff", d.arff(), ""
	}
	s := spellingStyle{
		delimiter: pickOne(random, ",", ";", "\t", "|"), lineEnd: pickOne(random, "\n", "\r\n", "\r", "\n\n"),
		gap: pickOne(random, "", " "), title: pickOne(random, "", "Results", "# exported"),
		comma: coin(), thousands: coin(), quoteAll: coin(), loud: coin(), index: coin(),
	}
	// If commas separate the cells and no number has a decimal comma, then 1.234 for 1234 makes the plain CSV file of
	// another table. No reader could tell the two apart, so that one spelling is left out.
	if s.comma && s.delimiter == "," && !d.showsComma(s) {
		s.thousands = false
	}
	content, settledBy = d.delimited(s), `decimal: "point"`
	if s.comma {
		settledBy = `decimal: "comma"`
	}
	utf16 := must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(content))
	return ".csv", pickOne(random, content, "\ufeff"+content, utf16), settledBy
}

func TestOneTableHasOneHashHoweverItIsWritten(t *testing.T) {
	const spellings, options = 10, `missing: "fill" `
	tables := 20
	if os.Getenv("ASSAY_TEST_LONG") != "" {
		tables = 500
	}
	asked := 0
	for seed := range uint64(tables) {
		random := rand.New(rand.NewPCG(seed, 24))
		d := drawTable(random)
		want := read(t, file(t, "t.csv", d.delimited(spellingStyle{})), options)
		for spelling := range spellings {
			parts, content := pickOne(random, 1, 1, 2), texts{}
			var settledBy string
			style := random.Uint64()
			for i, rows := range slices.Collect(slices.Chunk(d.rows, (len(d.rows)+parts-1)/parts)) {
				var extension, text string
				extension, text, settledBy = drawnTable{d.names, rows}.write(rand.New(rand.NewPCG(style, 0)))
				content[fmt.Sprint("rows-", i, extension)] = pickOne(random, text, string(zipped([]byte(text))))
			}
			source := folderOfTexts(t, content)
			got, err := try(t, source, options)
			if err != nil && strings.Contains(err.Error(), "set decimal to point or comma") && settledBy != "" {
				asked++
				got, err = try(t, source, options+settledBy)
			}
			if err != nil || got.Hash() != want.Hash() {
				t.Errorf("seed %d, spelling %d: %v\n%.300q", seed, spelling, err, content)
			}
		}
	}
	if t.Logf("%d of %d spellings were asked about", asked, tables*spellings); asked > tables*spellings/10 {
		t.Fail()
	}
}
