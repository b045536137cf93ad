package ingest

import (
	"fmt"
	"math"
	"strconv"

	"github.com/assay/assay/internal/engine/dataset"
)

// numbered extends a list of classes that go by their numbers.
func numbered(classes []string, n int) []string {
	for len(classes) < n {
		classes = append(classes, strconv.Itoa(len(classes)))
	}
	return classes
}

// wantsClasses reports whether an array's labels are classes. Unless the user says, whole
// types are, and floating-point types are not.
func (r *reading) wantsClasses(floating bool) bool {
	return r.Spec.GetLabelKind() == "classes" || r.Spec.LabelKind == nil && !floating
}

// admitLabels makes room among the classes for a row's stored targets.
func (s *source) admitLabels(targets []byte, file string, row int) error {
	for i := range len(targets) / 4 {
		label := float64(floatAt(targets, i))
		if label < 0 || label >= dataset.MaxClasses || label != math.Trunc(label) {
			return fmt.Errorf("%s: row %d has the label %v, and classes are whole numbers from 0 to %d; renumber them, or set label_kind to real", file, row, float32(label), dataset.MaxClasses-1)
		}
		setFloat(targets, i, float32(int(label))) // and not -0
		s.layout.Classes = numbered(s.layout.Classes, int(label)+1)
	}
	return nil
}
