package ingest

import (
	"fmt"
	"math"
	"path/filepath"
	"strings"
	"testing"

	"github.com/assay/assay/internal/testkit/idxtest"
)

func TestAFileOfLabelsAloneIsNotTakenForATable(t *testing.T) {
	const numbers = "id,label\n1,a\n2,b\n3,a\n"
	for _, content := range []files{
		dots("train/1 train/2 train/3", "train.csv", numbers),
		dots("1 2 3", "train.csv", numbers),
		dots("jpeg/train/x jpeg/train/y jpeg/train/z", "train.csv", "id,label\nx.png,a\ny.png,b\nz.png,a\n"),
		dots("", "train.csv", numbers, "train.zip", string(zipOf("", dots("1 2 3")))),
	} {
		folder := idxtest.Folder(t, content)
		alone := filepath.Join(folder, "train.csv")
		refused(t, alone, "", `column "id" names images`, "give the file's folder as the source", "set format to table")
		equal(t, "1a 2b 3a", strings.Trim(read(t, folder, "").labelled(), " |"))
	}
	folder := idxtest.Folder(t, dots("train/1 train/2 train/3", "train.csv", "id,age,label\n1,50,a\n2,60,b\n3,9,a\n"))
	alone := filepath.Join(folder, "train.csv")
	equal(t, "[id age]", inputNames(read(t, alone, `format: "table"`)))
	equal(t, "[age]", inputNames(read(t, alone, `ignore: "id"`)))
	refused(t, folder, `file: "train.csv"`, "remove file and set label_file to train.csv")
	equal(t, "1a 2b 3a", strings.Trim(read(t, folder, `label_file: "train.csv"`).labelled(), " |"))

	other := idxtest.Folder(t, dots("pets/1 pets/2 pets/3", "pets/labels.csv", numbers, "train.csv", numbers))
	equal(t, "[id]", inputNames(read(t, filepath.Join(other, "train.csv"), "")))
}

func TestPredictingReadsTheImagesThatATableNames(t *testing.T) {
	layout := &read(t, idxtest.Folder(t, dots("a/1 b/1")), "").Layout
	images := dots("train/1 train/2 train/3 test/1 test/2")
	packed := merged(dots("train/1 train/2"), files{"test.zip": zipOf("", dots("2 1"))})
	for _, c := range []struct {
		images               files
		name, text, id, want string
	}{
		{images, "test.csv", "Id\n2\n1\n", "", "Id=2:5 Id=1:4 <nil>"},
		{images, "sample_submission.csv", "image,label\n2.png,0\n1.png,0\n", "", "image=2.png:5 image=1.png:4 <nil>"},
		{images, "test.parquet", parquetOfCells([]string{"id"}, [][]any{{2}, {1}}), "", "id=2:5 id=1:4 <nil>"},
		{packed, "test.csv", "id\n2\n1\n", "", "id=2:1 id=1:2 <nil>"},
		{images, "test.csv", "id\n1\n2\n3\n", "", `line 4 names the image "3", which is not in or below`},
		{merged(images, dots("test/3")), "test.csv", "id\n1\n2\n3\n", "", "id=3:1 <nil>"},
		{images, "rows.csv", "id\n1\n2\n", "", "write the folder and the extension"},
		{images, "rows.csv", "id\ntest/1.png\ntrain/2.png\n", "", "id=test/1.png:4 id=train/2.png:2 <nil>"},
		{images, "test.csv", "a,b\n1,2\n2,1\n", "", "set --id to one of a, b"},
		{images, "test.csv", "a,b\n1,2\n2,1\n", "b", "b=2:5 b=1:4 <nil>"},
	} {
		path, got := filepath.Join(idxtest.Folder(t, merged(c.images, dots("", c.name, c.text))), c.name), ""
		err := Inputs(t.Context(), InputConfig{Path: path, Layout: layout, ID: c.id}, func(input Input) error {
			got += fmt.Sprintf("%s=%s:%v ", input.ID.Column, input.ID.Value, math.Round(255*float64(input.Values[0])))
			return nil
		})
		says(t, got+fmt.Sprint(err), c.want)
	}
}
