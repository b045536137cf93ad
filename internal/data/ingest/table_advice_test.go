package ingest

import (
	"cmp"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	stored "github.com/parquet-go/parquet-go/format"

	"github.com/assay/assay/internal/data/ingest/table"
)

// A cure is what a user does on reading a piece of advice. Its zero fields change nothing.
type cure struct {
	options  string // options to add to those of the case
	instead  string // options to use in place of those of the case
	old, new string // a change to the text of every file
	file     string // other content for a case's only file
}

// An adviceCase is a table that gets advice, in an error or in a note.
type adviceCase struct {
	// file is the content of the source's only file. A source with more has files instead.
	file    string
	files   texts
	options string
	// trainedOn is empty unless the source is read for a model. It is then the table that the model is trained on,
	// and the options apply to that table.
	trainedOn string
	// isScored says that the source has labels, on which that model is scored.
	isScored bool
	// cures holds a cure for each piece of advice that the case gets, by the name of its constant in table/advice.go.
	cures map[string]cure
}

type cures = map[string]cure

func edit(from, to string) cure { return cure{old: from, new: to} }
func option(text string) cure   { return cure{options: text} }

// run reads the source after a cure. It returns the error, and otherwise the notes.
func (c adviceCase) run(t *testing.T, with cure) (said string, ok bool) {
	source := texts{"t.csv": cmp.Or(with.file, c.file)}
	if c.files != nil {
		source = maps.Clone(c.files)
	}
	for name, text := range source {
		if with.old != "" {
			source[name] = strings.ReplaceAll(text, with.old, with.new)
		}
	}
	options := cmp.Or(with.instead, c.options) + " " + with.options
	if c.isScored {
		model := &read(t, file(t, "t.csv", c.trainedOn), options).Layout
		_, err := ReadLabelled(t.Context(), Config{Spec: from(folderOfTexts(t, source)), Put: Discard}, model, nil)
		return fmt.Sprint(err), err == nil
	} else if c.trainedOn != "" {
		_, err := predictWith(t, texts{"t.csv": c.trainedOn}, options, source)
		return fmt.Sprint(err), err == nil
	}
	r, err := try(t, folderOfTexts(t, source), options)
	if err != nil {
		return err.Error(), false
	}
	return r.notes, true
}

const (
	tidyTable = "a,y\n1,p\n2,q\n"
	tidyRows  = `{"a": 1, "y": "p"}` + "\n" + `{"a": 2, "y": "q"}` + "\n"
)

// counting returns a table of 120 rows, in which line is formatted with the number of the row.
func counting(header, line string) string {
	return column(header, 120, func(i int) string { return strings.ReplaceAll(line, "#", fmt.Sprint(i+100)) })
}

func adviceOnColumns() []adviceCase {
	ignoreA, categoricalA := option(`ignore: "a"`), option(`categorical: "a"`)
	gapsInA, merge := option(`numeric: "a" missing: "fill"`), option(`spellings: "merge"`)
	return []adviceCase{
		{file: "a,b,y\n,1,p\n,2,q\n", cures: cures{"ignoreColumn": ignoreA}},
		{file: "a,b,y\n1,1,\n2,2.5,\n", cures: cures{"otherLabel": {instead: `label: "b" ignore: "y"`}}},
		{file: counting("a,b,y", "n#,1,#.5"), cures: cures{"ignoreColumn": ignoreA, "categoricalColumn": categoricalA}},
		{
			file: counting("", `{"a": "#", "b": 1, "y": #.5}`),
			cures: cures{
				"ignoreColumn":      ignoreA,
				"categoricalColumn": categoricalA,
				"numericColumn":     option(`numeric: "a"`),
			},
		},
		{file: `{"a": "1", "y": "p"} {"a": "2", "y": "q"}`, options: `label: "y"`, cures: cures{
			"numericColumn": option(`numeric: "a"`),
		}},
		{file: "a,y\nNA,p\nu,q\n", options: `label: "y"`, cures: cures{
			"emptyTheCells": {old: "NA", options: `missing: "fill"`},
		}},
		{file: counting("a,y", "1,#.5") + strings.Repeat("more,1\n", 9), cures: cures{
			"categoricalColumn": categoricalA, "numericWithGaps": gapsInA,
		}},
		{file: counting("a,b,y", "#,1,#.5") + strings.Repeat("PC 1,1,1\n", 9), cures: cures{
			"ignoreColumn": ignoreA, "numericWithGaps": gapsInA,
		}},
		{file: counting("a,y", "#,#.5") + "1O,1\n", cures: cures{
			"mendCell": edit("O", "0"), "numericWithGaps": gapsInA, "categoricalColumn": categoricalA,
		}},
		{file: "a,b,y\ncm,1,1.5\n" + counting("", "#,1,#.5"), options: "header: true", cures: cures{
			"mendCell": edit("cm", "1"), "numericWithGaps": gapsInA, "categoricalColumn": categoricalA,
			"removeUnits": edit("cm,1,1.5\n", ""), "skipToHeader": option(`skip_lines: 1 label: "3"`),
		}},
		{file: "id,a,y\n1,5,p\n2,5,q\n", options: `label: "y"`, cures: cures{"ignoreIDs": option(`ignore: "id"`)}},
		{file: "a,b,y\n1,1,p\n2,2,q\n,3,p\n,4,q\n,5,q\n", cures: cures{
			"ignoreColumn": ignoreA, "dropOrFill": option(`missing: "drop"`),
		}},
		{file: "a,b,y\n$1,1,p\n$2,2,q\n", cures: cures{"plainNumbers": edit("$", ""), "ignoreColumn": ignoreA}},
		{file: "a;y\n1,5;p\n2.5;q\n", cures: cures{"oneDecimalMark": edit(",", ".")}},
		{file: "a;y\n1.500;p\n2;q\n", cures: cures{"setDecimal": option(`decimal: "comma"`)}},
		{
			file:  "a,y\nup,p\nUp,q\n",
			cures: cures{"mergeSpellings": merge, "keepSpellings": option(`spellings: "keep"`)},
		},
		{file: "a,a,y\n1,2,p\n3,4,q\n", cures: cures{"renameColumn": edit("a,a", "a,b")}},
		{file: strings.Repeat("a", 2000) + tidyTable, cures: cures{"shortenName": edit("aaaa", "")}},
		{file: tidyTable, options: `ignore: "b"`, cures: cures{"nameAColumn": {instead: `label: "y"`}}},
		{file: "a,b,y\n1,2,p\n3,4,q\n", options: `ignore: "a" categorical: "a"`, cures: cures{
			"listOnce": {instead: `ignore: "a"`},
		}},
		{file: tidyTable, options: `ignore: ["a", "y"]`, cures: cures{"ignoreLess": {instead: " "}}},
		{file: `{"a": [1], "b": 1, "y": "p"} {"a": [1, 2], "b": 2, "y": "q"}`, cures: cures{"ignoreColumn": ignoreA}},
	}
}

func adviceOnRows() []adviceCase {
	asText := option("quotes: false")
	return []adviceCase{
		{
			file:  tidyTable + ",q\n",
			cures: cures{"mendCell": edit("\n,", "\n3,"), "dropOrFill": option(`missing: "fill"`)},
		},
		{
			file:  tidyTable + "3,\n",
			cures: cures{"mendCell": edit("3,", "3,p"), "dropUnlabelled": option(`missing: "drop"`)},
		},
		{file: "a,b,y\n,1,p\n,2,q\n3,,q\n", options: `missing: "drop"`, cures: cures{
			"ignoreColumn": option(`ignore: "a"`), "fillInstead": {instead: `missing: "fill"`},
		}},
		{
			file:    "site,x,y\n" + partyRows(0, 20, "a,") + partyRows(1, 20, "b,") + ",1,2.5\n",
			options: `slots_by: "site"`,
			cures:   cures{"giveAParty": edit("\n,", "\nb,")},
		},
		{file: "a,y\nu,1.5\nu,2\nTotal,3.5\n", cures: cures{
			"removeSummary": edit("Total,3.5\n", ""), "categoricalColumn": option(`categorical: "a"`),
		}},
		{file: "a:1,y\nu:1,p\nu:2,q\nv:2,q\nu:3,4,p\n", options: "header: true", cures: cures{
			"mendLine": edit("u:3,4", `"u:3,4"`), "setDelimiter": option(`delimiter: ":" label: "a"`),
		}},
		{file: "a,y\nu,p\nu,q\n\"v,q\n", cures: cures{"closeQuote": edit("v", `v"`), "quotesAreText": asText}},
		{
			file:  "a,y\nu,p\nu,q\n\"v,q\nw\",p\n",
			cures: cures{"quotesAreText": asText, "quotesEnclose": option("quotes: true")},
		},
		{
			file:  tidyRows + `{"y": "` + strings.Repeat(" ", table.MaxRowBytes+1<<20),
			cures: cures{"closeRow": {file: tidyRows}},
		},
		{file: `{"a": {"0": 1, "1": 2}, "y": {"0": "p", "1": "q"}}`, cures: cures{"objectRows": {file: tidyRows}}},
		{
			file:    tidyRows + `{"a": NaN, "y": "q"}`,
			options: `missing: "drop"`,
			cures:   cures{"nullForNaN": edit("NaN", "null")},
		},
	}
}

func adviceOnLabels() []adviceCase {
	asClasses, asReal, labelA := option(`label_kind: "classes"`), option(`label_kind: "real"`), option(`label: "a"`)
	merge, unseen := option(`spellings: "merge"`), option("unseen_classes: true")
	ages := column("a,y", 120, func(i int) string { return fmt.Sprint(i, ",", 18+i%40) })
	return []adviceCase{
		{file: "a,b,c\n1.5,2,3\n4,5,6\n", cures: cures{"chooseLabel": labelA}},
		{file: "a,y\n1.5,0\n2,1\n3,1\n", cures: cures{"otherLabel": labelA, "otherLabelKind": asReal}},
		{file: "a,y\n1.5,p\n2,p\n", cures: cures{"otherLabel": labelA}},
		{file: "a,y\n1.5,p\n2,q\n", options: `label_kind: "real"`, cures: cures{"otherLabel": labelA}},
		{file: ages, cures: cures{"chooseLabelKind": asReal}},
		{file: counting("", `{"a": #.5, "y": "#.5"}`), cures: cures{
			"labelIsReal": asReal, "labelIsClasses": asClasses, "otherLabel": option(`label: "a" numeric: "y"`),
		}},
		{file: "a,b,y\n1,2,p\n3,4,q\n", options: `label: "b,y"`, cures: cures{"oneLabel": {instead: `label: "y"`}}},
		{file: tidyTable + "3,NA\n", cures: cures{
			"emptyAndDrop": {old: "NA", options: `missing: "drop"`}, "labelIsClasses": asClasses,
		}},
		{file: "a,y\n1,cat\n2,Cat\n3,dog\n", cures: cures{"mergeSpellings": merge, "labelIsClasses": asClasses}},
		{files: texts{"train.csv": tidyTable, "test.csv": "a,y\n1,p.\n"}, cures: cures{
			"mergeSpellings": merge, "allowUnseen": unseen,
		}},
		{files: texts{"train.csv": tidyTable, "test.csv": "a,y\n1,pp\n"}, cures: cures{
			"spellAsTraining": edit("pp", "p"), "allowUnseen": unseen,
		}},
		{file: "a,y\n1,1760000000000.5\n2,1760000000001\n", cures: cures{"subtractOffset": edit("176000000000", "")}},
	}
}

func adviceOnFiles() []adviceCase {
	rows := [][]any{{"a", "y"}, {1, "p"}, {2, "q"}}
	sound := parquetOfCells([]string{"a", "y"}, rows[1:])
	largePage := withFirstPage(sound, func(h *stored.PageHeader, body []byte) []byte {
		h.UncompressedPageSize = 1 << 30
		return body
	})
	manyStyles := withPart(sheetOf(rows...), "xl/styles.xml", func(xml string) string {
		return xml + strings.Repeat(" ", 9<<20)
	})
	return []adviceCase{
		{file: "a:y\n1:0.5\n2:1.5\n", cures: cures{
			"setDelimiter": option(`delimiter: ":"`), "formatIsText": option(`format: "text" context: 4`),
		}},
		{file: "NA,r\n1,p\n2,q\n", options: `missing: "drop"`, cures: cures{
			"setHeader": option("header: true"), "skipTitle": option("skip_lines: 1"),
		}},
		{file: "a,y\n1,0.5,p\n2,1.5,q\n", cures: cures{
			"rowNamesHeader": option("header: true"), "skipTitle": option("skip_lines: 1"),
		}},
		{
			file:  "a,y\n1.5,0.5,p\n2,1.5,q\n",
			cures: cures{"nameEvery": edit("a,", "b,a,"), "skipTitle": option("skip_lines: 1")},
		},
		{file: "a,y\n1,caf\xe9\n2,tea\n", cures: cures{
			"setCharset": option(`charset: "windows-1252"`), "saveAsUTF8": edit("\xe9", "é"),
		}},
		{file: sound[:len(sound)-9], cures: cures{"saveAgain": {file: sound}}},
		{file: largePage, cures: cures{"smallerPages": {file: sound}}},
		{file: manyStyles, cures: cures{"saveAsCSV": {file: tidyTable}}},
		{
			file:  workbookOf(map[string][][]any{"old": rows, "new": rows}),
			cures: cures{"chooseSheet": option(`sheet: "New"`)},
		},
		{files: texts{"1.csv": tidyTable, "2.csv": "a,b,y\n3,4,p\n"}, cures: cures{
			"ignoreColumn": option(`ignore: "b"`), "readOneFile": option(`file: "1.csv"`),
		}},
	}
}

func adviceOnInputs() []adviceCase {
	const three = "a,b,y\n1,u,p\n2,v,q\n"
	return []adviceCase{
		{trainedOn: three, file: "1,u,7\n2,u,8\n", cures: cures{"addHeader": edit("1,u", "a,b,c\n1,u")}},
		{trainedOn: three, isScored: true, file: three + "3,u,r\n", cures: cures{
			"spellAsModel": edit(",r", ",p"), "leaveOutClass": {file: three},
		}},
		{trainedOn: three, file: "a,c\n1,u\n", cures: cures{"addColumn": {file: "a,c,b\n1,u,v\n"}}},
		{trainedOn: three, file: "a,b\n1,w\n", cures: cures{
			"giveAValue": edit("w", "v"), "trainWithFill": option(`missing: "fill"`),
		}},
		{trainedOn: `{"a": [1], "y": "p"} {"a": [2], "y": "q"}`, file: `{"a": [1, 2]}`, cures: cures{
			"sameListLengths": edit(", 2", ""),
		}},
	}
}

// stringsIn calls visit with each string literal of a Go file, and with the name of any constant that it defines.
func stringsIn(path string, visit func(constant, text string)) {
	constant := ""
	ast.Inspect(must(parser.ParseFile(token.NewFileSet(), path, nil, 0)), func(node ast.Node) bool {
		if spec, ok := node.(*ast.ValueSpec); ok {
			constant = spec.Names[0].Name
		} else if literal, ok := node.(*ast.BasicLit); ok && literal.Kind == token.STRING {
			visit(constant, must(strconv.Unquote(literal.Value)))
			constant = ""
		}
		return true
	})
}

func TestEveryPieceOfAdviceOnATableWorks(t *testing.T) {
	all := map[string]string{}
	stringsIn("table/advice.go", func(constant, text string) { all[constant] = text })
	delete(all, "")
	untested := maps.Clone(all)
	cases := slices.Concat(adviceOnColumns(), adviceOnRows(), adviceOnLabels(), adviceOnFiles(), adviceOnInputs())
	for _, c := range cases {
		said, wasRead := c.run(t, cure{})
		var given []string
		for name, text := range all {
			if regexp.MustCompile(`(?m)(; |, or )`+regexp.QuoteMeta(text)+`(, or |$| [^\n]*$)`).MatchString(said) &&
				(strings.HasSuffix(text, "one of") || !strings.Contains(said, text+" ")) {
				given = append(given, name)
			}
		}
		if slices.Sort(given); !slices.Equal(given, slices.Sorted(maps.Keys(c.cures))) {
			t.Errorf("%s\nhas the advice %v, and the case follows %v", said, given, slices.Sorted(maps.Keys(c.cures)))
		}
		for name, with := range c.cures {
			if after, ok := c.run(t, with); !ok || wasRead && after == said {
				t.Errorf("%s\nafter following %q:\n%s", said, all[name], after)
			}
			delete(untested, name)
		}
	}
	if len(untested) > 0 {
		t.Errorf("no case follows this advice: %v", untested)
	}
}

// Advice follows a semicolon, so a semicolon in any other string is advice that the test above would not see.
func TestAllAdviceOnTablesIsInOneFile(t *testing.T) {
	looksLikeAdvice := regexp.MustCompile(`; |\b(set|list) (\w+ to|it under|the column)\b`)
	for _, path := range must(filepath.Glob("table/*.go")) {
		stringsIn(path, func(_, text string) {
			if filepath.Base(path) != "advice.go" && looksLikeAdvice.MatchString(text) {
				t.Errorf("%s has the advice %q, which belongs in advice.go", path, text)
			}
		})
	}
}
