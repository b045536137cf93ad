package ingest

import (
	"fmt"
	"strconv"

	"github.com/assay/assay/internal/data/ingest/table"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/sys/spelling"
)

// seenClasses records which classes occur in each split. The entry is nil for a split that the source does not have.
type seenClasses [dataset.Test + 1][]bool

// watchClasses wraps each stream so that it records the class of every row that passes. Rows with several labels are
// not watched, because they are sequences, in which a rare token may well occur only in the test split.
func watchClasses(layout *dataset.Layout, streams *[dataset.Test + 1]rowStream) (seen seenClasses) {
	if layout.Storage == dataset.Text || layout.Targets != 1 {
		return seen
	}
	inputBytes := layout.InputBytes()
	for split, s := range streams {
		if s.each == nil {
			continue
		}
		has := make([]bool, dataset.MaxClasses) // An array source knows its class count only at the end.
		seen[split] = has
		streams[split].each = func(emit func([]byte) error) error {
			return s.each(func(row []byte) error {
				if label := floatAt(row[inputBytes:], 0); label >= 0 && label < dataset.MaxClasses {
					has[int(label)] = true
				}
				return emit(row)
			})
		}
	}
	return seen
}

// refuseUnseen returns an error if the validation or test split has classes that the training split lacks. No model
// could get such rows right, and such a class is nearly always a misspelling of a training class.
func (seen seenClasses) refuseUnseen(classes []string) error {
	const mostNamed = 5
	if seen[dataset.Train] == nil {
		return nil
	}
	var known []string
	for class, name := range classes {
		if seen[dataset.Train][class] {
			known = append(known, name)
		}
	}
	for _, split := range []dataset.Split{dataset.Validation, dataset.Test} {
		var unseen []string
		for class, name := range classes {
			if seen[split] == nil || !seen[split][class] || seen[dataset.Train][class] {
				continue
			}
			text := fmt.Sprintf("%.40q", name)
			if len(unseen) < mostNamed {
				text += nearClass(name, known)
			}
			unseen = append(unseen, text)
		}
		if len(unseen) > 0 {
			return fmt.Errorf("the %s rows have labels that no training row has: %s; spell them as training does, "+
				"or set unseen_classes if they are other classes, which the model will always get wrong",
				split, table.List(unseen))
		}
	}
	return nil
}

// nearClass returns a parenthetical remark that names the known class with the most similar name, or "" if no class
// is similar.
func nearClass(name string, known []string) string {
	_, notNumber := strconv.ParseFloat(name, 64)
	if notNumber == nil { // Numbers get no suggestion, because 11 is not a misspelling of 1.
		return ""
	}
	nearest, found := spelling.Nearest(name, known)
	if !found {
		return ""
	}
	return fmt.Sprintf(" (training has %.40q)", nearest)
}
