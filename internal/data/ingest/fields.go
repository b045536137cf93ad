package ingest

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/assay/assay/internal/data/ingest/npy"
	"github.com/assay/assay/internal/data/ingest/table"
	"github.com/assay/assay/internal/data/ingest/unpack"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/dataset"
)

// fieldsFormat reads the NumPy arrays that the option inputs names, as the fields of a row.
var fieldsFormat = &format{
	noun: "named NumPy arrays", open: (*reading).openFields, options: "inputs label_kind unseen_classes",
}

// labelNames lists what an array of labels may be called.
var labelNames = []string{"y", "labels"}

func isArray(f unpack.File) bool { return f.Ext() == ".npy" }

// fieldRole returns the split that an array belongs to, and the place of its name in names. The split's word may stand
// before or after the name, and an array without one has training rows.
func fieldRole(f unpack.File, names []string) (split dataset.Split, place int, ok bool) {
	stem := strings.TrimSuffix(path.Base(f.Name), path.Ext(f.Name))
	if place = slices.Index(names, stem); place >= 0 {
		return dataset.Train, place, true
	}
	for place, name := range names {
		word, isLast := strings.CutPrefix(stem, name+"_")
		if !isLast {
			word, _ = strings.CutSuffix(stem, "_"+name)
		}
		if split, ok = table.SplitsByWord[word]; ok && word != stem {
			return split, place, true
		}
	}
	return 0, 0, false
}

// findFields returns, for each split, its array of each input and then its array of labels. An absent array is nil.
func (r *reading) findFields(files []unpack.File) (splits [dataset.Test + 1][]*npy.Array, err error) {
	inputs := r.Spec.GetInputs()
	for _, f := range filter(files, isArray) {
		split, place, ok := fieldRole(f, slices.Concat(inputs, labelNames))
		if !ok {
			r.note("the array %s is not among the inputs, and is passed over", f.Name)
			continue
		} else if splits[split] == nil {
			splits[split] = make([]*npy.Array, len(inputs)+1)
		}
		found := &splits[split][min(place, len(inputs))]
		if *found != nil {
			return splits, fmt.Errorf("both %s and %s look like the same part of the %s split; keep one",
				(*found).Name, f.Name, split)
		}
		if *found, err = npy.Open(f); err != nil {
			return splits, err
		}
	}
	if splits[dataset.Train] == nil {
		splits[dataset.Train] = make([]*npy.Array, len(inputs)+1)
	}
	if test := splits[dataset.Test]; test != nil && test[0] != nil && splits[dataset.Train][len(inputs)] != nil &&
		r.lacksLabels(test[len(inputs)]) {
		r.noteUnlabelled(test[0].Name)
		splits[dataset.Test] = nil
	}
	for split, arrays := range splits {
		for i, a := range arrays {
			name, like := append(slices.Clone(inputs), "y")[i], splits[dataset.Train][i]
			switch isLabels := i == len(inputs); {
			case a == nil && like == nil && isLabels:
			case a == nil:
				return splits, fmt.Errorf("the %s split has no array named %s_%[1]s; the source holds %[3]s",
					dataset.Split(split), name, listFiles(files))
			case like == nil:
				return splits, fmt.Errorf("%s has labels, and the training rows have none", a.Name)
			case a.IsText():
				return splits, fmt.Errorf("%s holds text, and named inputs and their labels must be numbers", a.Name)
			case a.Shape[0] != arrays[0].Shape[0]:
				return splits, fmt.Errorf("%s has %d rows but %s has %d", arrays[0].Name, arrays[0].Shape[0],
					a.Name, a.Shape[0])
			case !slices.Equal(a.Shape[1:], like.Shape[1:]) || isLabels && a.IsFloat() != like.IsFloat():
				return splits, unlike(a, like)
			}
		}
	}
	return splits, nil
}

func (r *reading) openFields(files []unpack.File) (*source, error) {
	splits, err := r.findFields(files)
	if err != nil {
		return nil, err
	}
	a, train := new(arrays), splits[dataset.Train]
	for i, name := range r.Spec.GetInputs() {
		a.layout.Fields = append(a.layout.Fields, dataset.Field{Name: name, Shape: slices.Clone(train[i].Shape[1:])})
	}
	a.layout.Storage, a.layout.Shape = dataset.Float32, dataset.ShapeOfFields(a.layout.Fields)
	if labels := train[len(train)-1]; labels != nil {
		a.layout.Targets, a.classes = labels.Values(), r.wantsClasses(labels.IsFloat())
	}
	for split, parts := range splits {
		if parts != nil {
			each := func(emit func([]byte) error) error { return a.fieldRows(parts, emit) }
			a.splits[split] = rowStream{parts[0].Shape[0], each}
		}
	}
	return &a.source, nil
}

// fieldRows reads the rows of one split, from its arrays as findFields lists them.
func (a *arrays) fieldRows(parts []*npy.Array, emit func([]byte) error) error {
	var readers []*npy.Rows
	for _, part := range parts[:len(a.layout.Fields)+min(a.layout.Targets, 1)] {
		rows, err := part.Rows()
		if err != nil {
			return err
		}
		defer rows.Close()
		readers = append(readers, rows)
	}
	values := make([]float32, max(a.layout.Inputs(), a.layout.Targets))
	return counted(parts[0].Shape[0], &a.layout, func(row []byte) error {
		for i, f := range a.layout.Fields {
			raw, err := readers[i].Next()
			if err != nil {
				return err
			}
			field := values[:f.Size()]
			if err := cmp.Or(readers[i].Floats(field, raw), refuseRounded(readers[i], field, raw)); err != nil {
				return err
			}
			row = row[copy(row, codec.Bytes(field)):]
		}
		if a.layout.Targets == 0 {
			return nil
		}
		return a.readLabels(row, readers[len(readers)-1], values[:a.layout.Targets])
	}).each(emit)
}

// refuseRounded returns an error if float32 has changed a whole number of a row, which would turn one id into another.
func refuseRounded(rows *npy.Rows, values []float32, raw []byte) error {
	for i := 0; i < len(values) && !rows.IsFloat(); i++ {
		if exact := rows.Number(raw, i); float64(values[i]) != exact {
			return fmt.Errorf("%s: value %d of row %d is %.0f, and Assay holds whole numbers exactly only up to 2^24",
				rows.Name, i+1, rows.Read, exact)
		}
	}
	return nil
}
