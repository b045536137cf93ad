package ingest

import (
	"github.com/assay/assay/internal/data/ingest/table"
	"github.com/assay/assay/internal/engine/dataset"
)

// seenClasses records which classes occur in each split. The entry is nil for a split that the source does not have.
type seenClasses [dataset.Test + 1][]bool

// watchClasses wraps each stream so that it records the class of every row that passes. Rows with several labels are
// not watched, because they are sequences, in which a rare token may well occur only in the test split.
func watchClasses(layout *dataset.Layout, streams *[dataset.Test + 1]rowStream) (seen seenClasses) {
	if layout.Storage == dataset.Text || layout.Targets != 1 {
		return seen
	}
	for split, s := range streams {
		if s.each != nil {
			has := make([]bool, dataset.MaxClasses) // An array source knows its class count only at the end.
			seen[split], streams[split] = has, watchLabels(s, layout, func(class int) { has[class] = true })
		}
	}
	return seen
}

// refuseUnseen returns an error if the validation or test split has classes that the training split lacks.
func (seen seenClasses) refuseUnseen(classes []string) error {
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
			if seen[split] != nil && seen[split][class] && !seen[dataset.Train][class] {
				unseen = append(unseen, name)
			}
		}
		if len(unseen) > 0 {
			return table.RefuseUnseen(split, unseen, known)
		}
	}
	return nil
}

// nearClass returns a parenthetical remark that names the known class with the most similar name, or "".
func nearClass(name string, known []string) string { return table.NearClass(name, known) }
