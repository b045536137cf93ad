package ingest

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/testkit/idxtest"
)

func inputsOf(t testing.TB, path string, layout *dataset.Layout) (names []string, rows [][]float32, err error) {
	err = Inputs(t.Context(), InputConfig{Path: path, Layout: layout}, func(input Input) error {
		names, rows = append(names, input.Name), append(rows, slices.Clone(input.Values))
		return nil
	})
	return names, rows, err
}

func TestInputsAreTheTrainingRows(t *testing.T) {
	photos := idxtest.Folder(t, files{
		"a/1.jpg": jpegOf(pattern(20, 9, 1)), "b/2.png": pngOf(pattern(3, 4, 2)), "b/notes.txt": {'x'},
	})
	table := file(t, "f.csv", flowers())
	for source, options := range map[string]string{photos: "resize: [5, 6]", table: ""} {
		r := read(t, source, options)
		_, rows, err := inputsOf(t, source, &r.Layout)
		slices.SortFunc(rows, slices.Compare)
		sameInputs := func(inputs, row []float32) bool { return slices.Equal(inputs, row[:len(row)-1]) }
		if err != nil || !slices.EqualFunc(rows, r.sorted(), sameInputs) {
			t.Errorf("%s: %v, %v", source, rows, err)
		}
	}
	layout := &read(t, photos, "resize: [5, 6] channels: 1").Layout
	names, all, _ := inputsOf(t, photos, layout)
	name, one, _ := inputsOf(t, filepath.Join(photos, "b/2.png"), layout)
	equal(t, "[a/1.jpg b/2.png] [2.png] true", names, name, slices.Equal(all[1], one[0]))
	stop := errors.New("enough")
	equal(
		t,
		"enough",
		Inputs(t.Context(), InputConfig{Path: photos, Layout: layout}, func(Input) error { return stop }),
	)
}

func TestInputsOfTablesAndArrays(t *testing.T) {
	flower := &read(t, file(t, "f.csv", flowers()), "").Layout
	line := &read(t, file(t, "xy.txt", "0 1\n1.5 4\n"), "").Layout
	coded := &read(t, file(t, "t.csv", "zip,y\n10,0.5\n9,1\n,2\n"), `categorical: "zip" missing: "fill"`).Layout
	colour := &dataset.Layout{Shape: []int{3, 1, 2}, Storage: dataset.Pixels, Targets: 1}
	plain := &dataset.Layout{Shape: []int{2}, Storage: dataset.Float32, Targets: 1}
	for _, c := range []struct {
		layout     *dataset.Layout
		file, want string
	}{
		{flower, "id;Colour;weight;length\nx;red;7;1,5\n", "[row 1] [[1.5 7 0 0 1]]"},
		{flower, "1.5,7,café\n", "[row 1] [[1.5 7 1 0 0]]"},
		{
			flower, "length,weight,colour\n1,2,pink\n",
			`line 2, column "colour": the model has never seen "pink": it knows café, dark blue, red`,
		},
		{flower, "length,weight,colour\n1,,red\n", `line 2, column "weight": the cell is empty`},
		{flower, "length,colour\n1,red\n", `lacks the column "weight"`},
		{flower, string(pngOf(pattern(2, 2, 0))), "is an image file"},
		{line, "3\n4.5\n", "[row 1 row 2] [[3] [4.5]]"},
		{coded, "a,zip\n1,10.0\n1,\n", "[[0 0 1] [1 0 0]]"},
		{plain, "a,b\n1,2\n", "[row 1] [[1 2]]"},
		{plain, string(array("<i8", []int64{1, 2, 3, 4}, 2, 2)), "[row 1 row 2] [[1 2] [3 4]]"},
		{plain, string(array("<f4", []float32{1, 2}, 2)), "[row 1] [[1 2]]"},
		{
			plain, string(array("<f4", []float32{1, 2, 3}, 1, 3)),
			"is float32 [1 3], and the model takes an array with rows of shape [2]",
		},
		{colour, string(array("|u1", []byte{255, 0, 51, 0, 255, 0}, 1, 1, 2, 3)), "[row 1] [[1 0 0 1 0.2 0]]"},
		{colour, string(array("|u1", []byte{255, 0, 51, 0, 255, 0}, 3, 1, 2)), "[row 1] [[1 0 0.2 0 1 0]]"},
		{colour, string(array("<f4", make([]float32, 6), 1, 3, 1, 2)), "or a uint8 array"},
		{colour, "a,b\n1,2\n", "the model takes images"},
	} {
		names, rows, err := inputsOf(t, file(t, "input", c.file), c.layout)
		if got := fmt.Sprint(names, rows, err); !strings.Contains(got, c.want) {
			t.Errorf("got %s, want %s", got, c.want)
		}
	}
}
