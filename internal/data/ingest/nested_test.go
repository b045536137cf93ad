package ingest

import (
	"fmt"
	"testing"
)

func TestNestedListsMustHaveOneShape(t *testing.T) {
	const first = `{"a": [[1, 2], [3, 4]], "b": 1, "y": "p"}` + "\n"
	source := func(list string) string { return file(t, "t.jsonl", first+`{"a": `+list+`, "b": 2, "y": "q"}`) }
	want := read(t, source("[[5, 6], [7, 8]]"), "")
	equal(t, "[[1 2 3 4 1 0] [5 6 7 8 2 1]]", want.sorted())
	for list, cause := range map[string]string{
		"[[5], [6, 7, 8]]":     "a ragged list on line 2",
		"[[5, 6], 7, 8]":       "a ragged list on line 2",
		"[5, 6, [7, 8]]":       "a ragged list on line 2",
		"[[5, 6], [], [7, 8]]": "a ragged list on line 2",
		"[5, 6, 7, 8, []]":     "a ragged list on line 2",
		"[[5, 6], null]":       "a ragged list on line 2",
		"[[5], [6], [7], [8]]": "shape [2 2] on line 1 and of shape [4 1] on line 2",
		"[5, 6, 7, 8]":         "shape [2 2] on line 1 and of shape [4] on line 2",
	} {
		refused(t, source(list), "", `column "a"`, cause)
		equal(t, "[b]", inputNames(read(t, source(list), `ignore: "a"`)))
	}
	_, _, err := inputsOf(t, source("[[5], [6, 7, 8]]"), &want.Layout)
	says(t, fmt.Sprint(err), "a ragged list on line 2")

	type row struct {
		A [][]int32 `parquet:"a,list"`
		B int32     `parquet:"b"`
		Y string    `parquet:"y"`
	}
	stored := func(list ...[]int32) string {
		return file(t, "t.parquet", parquetOf([]row{{[][]int32{{1, 2}, {3, 4}}, 1, "p"}, {list, 2, "q"}}))
	}
	sameHash(t, "Parquet", want, stored([]int32{5, 6}, []int32{7, 8}), "")
	refused(t, stored([]int32{5}, []int32{6, 7, 8}), "", "a ragged list on row 2")
	refused(t, stored([]int32{5, 6, 7, 8}), "", "shape [2 2] on row 1 and of shape [1 4] on row 2")
}

func TestARecordWithARepeatedKeyIsRefused(t *testing.T) {
	l := &adviceLog{T: t}
	for row, want := range map[string]string{
		`{"text": "a", "text": "b"}`:                       `r.jsonl line 2: the row has the key "text" twice`,
		`{"text": "a", "\u0074ext": null}`:                 `line 2: the row has the key "text" twice`,
		`{"messages": [{"content": "a", "content": "b"}]}`: `line 2: the row has the key "messages/0/content" twice`,
		`{"messages": [{"role": "a"}, {"role": "b"}]}`:     "<nil>",
		`{"text": "half of a pair: \ud83d"}`:               "<nil>",
	} {
		says(t, fmt.Sprint(l.records("r.jsonl", `{"text": "a"}`+"\n"+row, "")), want)
	}
}

func TestJSONKeysAreFoundInAnyOrderAndUnderAnyParent(t *testing.T) {
	var forwards, reversed string
	for i := range 100 {
		member := fmt.Sprintf(`"k%d": {"v": %[1]d}, `, i)
		forwards, reversed = forwards+member, member+reversed
	}
	source := func(second string) string {
		return file(t, "t.jsonl", "{"+forwards+`"y": "p"}`+"\n{"+second+`"y": "q"}`)
	}
	want := read(t, source(forwards), "")
	equal(t, "100 99", len(want.Columns), want.sorted()[1][99])
	sameHash(t, "reversed", want, source(reversed), "")
	refused(t, source(reversed+`"\u006b7": 1, `), "", "line 2", "two members of one name")
}
