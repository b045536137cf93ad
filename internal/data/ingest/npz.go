package ingest

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"github.com/assay/assay/internal/data/ingest/npy"
	"github.com/assay/assay/internal/data/ingest/picture"
	"github.com/assay/assay/internal/data/ingest/table"
	"github.com/assay/assay/internal/data/ingest/unpack"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/dataset"
)

// arrayName matches the name of an .npy file inside an .npz archive, which says what the array holds. Examples are
// x_train, train_labels, and plain x and y.
var arrayName = regexp.MustCompile(`^(?:([a-z]+)[-_])?(x|y|images|labels)(?:[-_]([a-z]+))?\.npy$`)

// arrayRole returns the split that an array's name indicates, and its side: 0 for inputs or 1 for labels.
func arrayRole(f unpack.File) (split dataset.Split, side int, ok bool) {
	words := arrayName.FindStringSubmatch(f.Base())
	if words == nil {
		return 0, 0, false
	}
	split, ok = table.SplitsByWord[cmp.Or(words[1]+words[3], "train")]
	return split, slices.Index([]string{"x", "y", "images", "labels"}, words[2]) % 2, ok
}

func claimsArrays(files []unpack.File) bool {
	return slices.ContainsFunc(files, func(f unpack.File) bool {
		split, _, ok := arrayRole(f)
		return ok && split == dataset.Train
	})
}

type arrayPairs [dataset.Test + 1][2]*npy.Array

func (r *reading) findArrays(files []unpack.File) (pairs arrayPairs, err error) {
	var others []unpack.File
	for _, f := range files {
		switch split, side, ok := arrayRole(f); {
		case !ok && f.Ext() == ".npy":
			r.note("the array %s is passed over", f.Name)
			others = append(others, f)
		case ok && pairs[split][side] != nil:
			return pairs, fmt.Errorf("both %s and %s look like the same part of the %s split; keep one",
				pairs[split][side].Name, f.Name, split)
		case ok:
			pairs[split][side], err = npy.Open(f)
			if err != nil {
				return pairs, err
			}
		}
	}
	const remedy = "join them into x_train and y_train, or remove them"
	if err := r.checkPassedOver(others, 0, "beside the arrays that are read", remedy); err != nil {
		return pairs, err
	}
	for split, pair := range pairs {
		x, y := pair[0], pair[1]
		switch {
		case x == nil && y == nil:
			continue
		case split == int(dataset.Test) && x != nil && r.lacksLabels(y):
			r.noteUnlabelled(x.Name)
			pairs[split] = [2]*npy.Array{}
			continue
		case x == nil || y == nil:
			return pairs, fmt.Errorf("%s has no partner; the %s split needs both x_%[2]s and y_%[2]s",
				cmp.Or(x, y).Name, dataset.Split(split))
		case x.Shape[0] != y.Shape[0]:
			return pairs, fmt.Errorf("%s has %d rows but %s has %d; they are not a pair",
				x.Name, x.Shape[0], y.Name, y.Shape[0])
		case x.IsText():
			return pairs, fmt.Errorf("%s holds text, and inputs must be numbers; save a table as CSV", x.Name)
		}
		// Element types may differ between splits, as long as the values have the same meaning.
		likeX, likeY := pairs[dataset.Train][0], pairs[dataset.Train][1]
		if x.IsByte() != likeX.IsByte() || !slices.Equal(x.Shape[1:], likeX.Shape[1:]) {
			return pairs, unlike(x, likeX)
		}
		labelKindDiffers := y.IsFloat() != likeY.IsFloat() && r.Spec.LabelKind == nil
		if y.IsText() != likeY.IsText() || y.Values() != likeY.Values() || labelKindDiffers {
			return pairs, unlike(y, likeY)
		}
	}
	return pairs, nil
}

// lacksLabels reports whether the labels of a test split are absent, or are hidden by being -1 throughout.
func (r *reading) lacksLabels(y *npy.Array) bool {
	if y == nil {
		return true
	} else if y.IsText() || !r.wantsClasses(y.IsFloat()) {
		return false
	}
	hidden := true
	err := eachLabel(y, func(row []byte, i int) bool {
		hidden = y.Number(row, i) == -1
		return hidden
	})
	return hidden && err == nil // Reading the rows later reports the error.
}

func unlike(a, b *npy.Array) error {
	return fmt.Errorf("the rows of %s (%s) differ from those of %s (%s); save them alike",
		a.Name, a.Describe(), b.Name, b.Describe())
}

// arrayLayout returns the layout for an array of inputs, and reports whether its channel axis comes last and must be
// moved to the front.
func (r *reading) arrayLayout(x *npy.Array) (l dataset.Layout, channelsLast bool, err error) {
	shape, told := x.Shape[1:], r.Spec.ChannelsLast != nil
	switch {
	case told && len(shape) != 3:
		return l, false, fmt.Errorf("channels_last applies to images on four axes, and %s is %s; remove it",
			x.Name, x.Describe())
	case len(shape) == 0:
		return dataset.Layout{Shape: []int{1}, Storage: dataset.Float32}, false, nil
	case !x.IsByte() && len(shape) == 3 && r.wantsChannelsFirst(shape):
		l = dataset.Layout{Shape: []int{shape[2], shape[0], shape[1]}, Storage: dataset.Float32}
		r.note("%s is %s, with its channels last, so its rows are stored as %v", x.Name, x.Describe(), l.Shape)
		return l, true, nil
	case !x.IsByte() || len(shape) == 1 || len(shape) > 3:
		return dataset.Layout{Shape: shape, Storage: dataset.Float32}, false, nil
	case len(shape) == 2:
		return dataset.Layout{Shape: []int{1, shape[0], shape[1]}, Storage: dataset.Pixels}, false, nil
	case told:
		channelsLast = r.Spec.GetChannelsLast()
	case shape[0] <= maxChannels == (shape[2] <= maxChannels):
		return l, false, fmt.Errorf("%s is %s, and its channels could come first or last; "+
			"set channels_last to true or false", x.Name, x.Describe())
	default:
		channelsLast = shape[2] <= maxChannels
	}
	if channelsLast {
		shape = []int{shape[2], shape[0], shape[1]}
	}
	return dataset.Layout{Shape: shape, Storage: dataset.Pixels}, channelsLast, nil
}

// wantsChannelsFirst reports whether the last of three axes of an array that is not uint8 must be moved to the front.
// Such an array otherwise keeps its shape, which an ONNX model may expect.
func (r *reading) wantsChannelsFirst(shape []int) bool {
	if r.Spec.ChannelsLast != nil {
		return r.Spec.GetChannelsLast()
	}
	return r.TakesImages && shape[0] > maxChannels && shape[2] <= maxChannels
}

func (r *reading) openArrays(files []unpack.File) (*source, error) {
	pairs, err := r.findArrays(files)
	if err != nil {
		return nil, err
	}
	x, y := pairs[dataset.Train][0], pairs[dataset.Train][1]
	layout, channelsLast, err := r.arrayLayout(x)
	if err != nil {
		return nil, err
	} else if x.IsByte() && layout.Storage == dataset.Float32 {
		r.note("%s is %s, which is not the shape of images, so its values are not divided by 255", x.Name, x.Describe())
	}
	layout.Targets = y.Values()
	a := &arrays{source: source{layout: layout}, channelsLast: channelsLast, classes: r.wantsClasses(y.IsFloat())}
	if y.IsText() {
		err = a.findNames(pairs)
	} else if a.classes && layout.Targets > 1 && r.Spec.LabelKind == nil {
		err = refuseFlags(y)
	}
	withinLimits := layout.Validate() == nil && x.Shape[0] <= dataset.MaxRows // The store method reports a breach.
	if err == nil && withinLimits && (r.Spec.Center == nil || r.Spec.GetCenter()) {
		err = errors.Join(refuseBlurred(x), refuseBlurred(y))
	}
	for split, pair := range pairs {
		if pair[0] != nil {
			a.splits[split] = rowStream{pair[0].Shape[0], func(emit func([]byte) error) error {
				return a.rows(pair[0], pair[1], emit)
			}}
		}
	}
	return &a.source, err
}

// eachLabel calls visit with each label of an array, and stops early if visit returns false.
func eachLabel(y *npy.Array, visit func(row []byte, i int) bool) error {
	rows, err := y.Rows()
	if err != nil {
		return err
	}
	defer rows.Close()
	for range y.Shape[0] {
		row, err := rows.Next()
		if err != nil {
			return err
		}
		for i := range y.Values() {
			if !visit(row, i) {
				return nil
			}
		}
	}
	return nil
}

// refuseFlags returns an error if every label is 0 or 1. Such an array is probably one-hot, and would otherwise be
// read as a choice between two classes at each of many positions.
func refuseFlags(y *npy.Array) error {
	flags := true
	if err := eachLabel(y, func(row []byte, i int) bool {
		flags = y.Number(row, i) == 0 || y.Number(row, i) == 1
		return flags
	}); err != nil || !flags {
		return err
	}
	return fmt.Errorf("%s is %s, all 0 or 1; if that is one-hot save its argmax, "+
		"and otherwise set label_kind to real for several labels a row, or to classes for one at each position",
		y.Name, y.Describe())
}

// arrays is a source that reads its rows from NumPy arrays.
type arrays struct {
	source
	channelsLast bool
	classes      bool
	names        map[string]int // the index of each class name, if the labels are text
}

func (a *arrays) findNames(pairs arrayPairs) error {
	if !a.classes {
		return fmt.Errorf("label_kind is real, and %s holds text; remove it", pairs[dataset.Train][1].Name)
	}
	a.names = map[string]int{}
	for _, pair := range pairs {
		if y := pair[1]; y != nil {
			if err := eachLabel(y, func(row []byte, i int) bool {
				a.names[y.Text(row, i)] = 0
				return len(a.names) <= dataset.MaxClasses // The layout is refused beyond this limit anyway.
			}); err != nil {
				return err
			}
		}
	}
	a.layout.Classes = slices.Sorted(maps.Keys(a.names))
	for i, name := range a.layout.Classes {
		a.names[name] = i
	}
	return nil
}

func (a *arrays) rows(x, y *npy.Array, emit func([]byte) error) error {
	xs, err := x.Rows()
	if err != nil {
		return err
	}
	defer xs.Close()
	ys, err := y.Rows()
	if err != nil {
		return err
	}
	defer ys.Close()
	values := make([]float32, max(a.layout.Inputs(), a.layout.Targets))
	planes := make([]float32, a.layout.Inputs())
	return counted(x.Shape[0], &a.layout, func(row []byte) error {
		raw, err := xs.Next()
		switch {
		case err != nil:
		case a.channelsLast && a.layout.Storage == dataset.Float32:
			err = xs.Floats(values[:x.Values()], raw)
			picture.Planar(planes, values[:x.Values()], a.layout.Shape[0])
			copy(row, codec.Bytes(planes))
		case a.channelsLast:
			picture.Planar(row, raw, a.layout.Shape[0])
		case a.layout.Storage == dataset.Pixels:
			copy(row, raw)
		default:
			err = xs.Floats(values[:x.Values()], raw)
			copy(row, codec.Bytes(values[:x.Values()]))
		}
		if err != nil {
			return err
		}
		return a.readLabels(row[a.layout.InputBytes():], ys, values[:a.layout.Targets])
	}).each(emit)
}

func (a *arrays) readLabels(targets []byte, ys *npy.Rows, values []float32) error {
	raw, err := ys.Next()
	if err != nil {
		return err
	} else if ys.IsText() {
		for i := range values {
			setFloat(targets, i, float32(a.names[ys.Text(raw, i)]))
		}
		return nil
	}
	err = ys.Floats(values, raw)
	copy(targets, codec.Bytes(values))
	if err != nil || !a.classes {
		return err
	}
	return a.admitLabels(targets, ys.Name, ys.Read)
}
