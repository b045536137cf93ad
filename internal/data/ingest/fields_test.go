package ingest

import (
	"maps"
	"testing"

	"github.com/assay/assay/internal/engine/dataset"
)

func TestNamedArraysBecomeFields(t *testing.T) {
	const both = `inputs: ["Mask", "ids"] `
	ids, mask := array("<i8", []int64{1, 2, 3, 1 << 24}, 2, 2), array("|u1", []byte{255, 0}, 2)
	npz := func(more files) string {
		content := files{"ids_train.npy": ids, "train_Mask.npy": mask}
		maps.Copy(content, more)
		return file(t, "a.npz", zipOf("", content))
	}
	r := read(t, npz(nil), both)
	equal(t, "[{Mask []} {ids [2]}] [3] 0 [[0 3 1.6777216e+07] [255 1 2]]", r.Fields, r.Shape, r.Targets, r.sorted())

	y := array("<i4", []int32{2, 0}, 2)
	r = read(t, npz(files{"y.npy": y, "ids_val.npy": ids, "y_val.npy": y}), `inputs: "ids"`)
	equal(t, "[2] [0 1 2] [[1 2 2] [3 1.6777216e+07 0]]", r.Shape, r.Classes, r.rows(dataset.Validation))
	equal(t, "the array train_Mask.npy is not among the inputs, and is passed over", r.notes)

	refused(t, npz(nil), `inputs: ["ids", "types"]`, "no array named types_train", "train_Mask.npy")
	refused(t, npz(nil), `inputs: ["ids", "ids"]`, `inputs names "ids" twice`)
	refused(t, npz(files{"ids.npy": ids}), both, "look like the same part")
	refused(t, npz(files{"ids_test.npy": ids}), both, "the test split has no array named Mask_test")
	refused(t, npz(files{"ids_test.npy": mask, "Mask_test.npy": mask}), both, "differ from those of ids_train.npy")
	refused(t, npz(files{"ids_test.npy": ids, "Mask_test.npy": mask, "y_test.npy": y}), both, "rows have none")
	refused(t, npz(files{"y.npy": array("<i4", []int32{1}, 1)}), both, "has 2 rows but y.npy has 1")
	refused(t, npz(files{"train_Mask.npy": array("<i4", []int32{0, 1<<24 + 1}, 2)}), both, "row 2 is 16777217")
	refused(t, file(t, "a.csv", flowers()), both, "inputs does not apply to a table")
}

func TestTheShareOfTestRowsCanBeSet(t *testing.T) {
	source := file(t, "a.csv", flowers())
	usual := read(t, source, "")
	all := usual.Train.Rows + usual.Test.Rows
	if none := read(t, source, "test: 0"); none.Train.Rows != all || none.Test.Rows != 0 {
		t.Errorf("with no test rows, the splits have %d and %d of %d rows", none.Train.Rows, none.Test.Rows, all)
	}
	half := read(t, source, "test: 0.5 validation: 0.2")
	if half.Test.Rows != all/2 || half.Validation.Rows != all/10 || half.Train.Rows != all*2/5 {
		t.Errorf("the splits have %d, %d and %d of %d rows", half.Train.Rows, half.Validation.Rows, half.Test.Rows, all)
	}
	refused(t, source, "test: 1", "test is 1, and must be a share")
	refused(t, source, "test: 0.0001", "would hold out 0")
	x, y := array("<f4", []float32{1, 2}, 2), array("<f4", []float32{1, 0}, 2)
	own := zipOf("", files{"x_train.npy": x, "y_train.npy": y, "x_test.npy": x, "y_test.npy": y})
	refused(t, file(t, "a.npz", own), "test: 0.2", "test rows of its own")
}
