package ingest

import (
	"fmt"
	"math"
	"strconv"

	"github.com/assay/assay/internal/engine/dataset"
)

// numbered extends a list of classes to n entries, and names each new class by its index.
func numbered(classes []string, n int) []string {
	for len(classes) < n {
		classes = append(classes, strconv.Itoa(len(classes)))
	}
	return classes
}

// wantsClasses reports whether an array's labels are classes rather than real values. Unless the label_kind option is
// set, integer labels are classes and floating-point labels are real values.
func (r *reading) wantsClasses(floating bool) bool {
	return r.Spec.GetLabelKind() == "classes" || r.Spec.LabelKind == nil && !floating
}

// admitLabels checks that each target of a stored row is a valid class index, and extends the layout's list of
// classes to include that index.
func (s *source) admitLabels(targets []byte, file string, row int) error {
	for i := range len(targets) / 4 {
		label := float64(floatAt(targets, i))
		if label < 0 || label >= dataset.MaxClasses || label != math.Trunc(label) {
			return fmt.Errorf("%s: row %d has the label %v, and classes are whole numbers from 0 to %d; "+
				"renumber them, or set label_kind to real", file, row, float32(label), dataset.MaxClasses-1)
		}
		setFloat(targets, i, float32(int(label))) // The conversion through int turns -0 into 0.
		s.layout.Classes = numbered(s.layout.Classes, int(label)+1)
	}
	return nil
}
