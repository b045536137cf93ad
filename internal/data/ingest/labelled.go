package ingest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/internal/data/ingest/table"
	"github.com/assay/assay/internal/data/ingest/unpack"
	"github.com/assay/assay/internal/data/readoption"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/dataset"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// ReadLabelled reads the rows on which a trained model is to be scored, and stores them as the test split of a dataset
// in the model's layout. Those rows are the source's test rows if it has any, and otherwise all its rows. trained says
// how the model's table was read, and may be nil.
func ReadLabelled(ctx context.Context, c Config, model *dataset.Layout, trained *dataset.Reading,
) (m *dataset.Manifest, err error) {
	c.Spec = proto.CloneOf(c.Spec)
	r := newReading(ctx, c)
	defer r.files.Close()
	if err := cmp.Or(CheckOptions(r.Spec), RefuseHoldingOut(r.Spec)); err != nil {
		return nil, err
	}
	r.model = model
	files, err := r.list()
	if err == nil {
		m, err = r.readLabelled(files, cmp.Or(trained, new(dataset.Reading)))
	}
	if err != nil {
		return nil, locate(withoutSecrets(r.Spec.GetSource()), files, err)
	}
	return m, nil
}

// RefuseHoldingOut returns an error if the options for scoring a source would hold some of its rows out.
func RefuseHoldingOut(spec *assayv1.DatasetSpec) error {
	if spec.Test != nil || spec.Validation != nil {
		return errors.New("test and validation only say which rows a job held out; remove them, or give --split")
	}
	return nil
}

func (r *reading) readLabelled(files []unpack.File, trained *dataset.Reading) (*dataset.Manifest, error) {
	r.suggestFormat()
	f, files, err := r.detect(files)
	if err != nil {
		return nil, err
	}
	open := func() (rowStream, error) { return r.labelledRows(f, files) }
	if f == tableFormat {
		open = func() (rowStream, error) { return r.labelledTable(files, trained) }
	}
	var streams [dataset.Test + 1]rowStream
	streams[dataset.Test], err = open()
	if err != nil {
		return nil, err
	}
	r.keepFirstRows(&streams)
	m := &dataset.Manifest{Format: dataset.Format, Layout: *r.model}
	m.Test, err = r.cut(m, streams[dataset.Test])
	if err == nil && m.Test.Rows == 0 {
		err = errors.New("no rows are left to score")
	}
	return m, err
}

// suggestFormat sets the options by which a source's format is told, as far as the model decides them.
func (r *reading) suggestFormat() {
	model, spec := r.model, r.Spec
	r.TakesImages = len(model.Shape) == 3 && model.Shape[0] <= maxChannels
	switch {
	case model.Storage == dataset.Text:
		r.Context = model.Targets
	case model.Columns != nil && spec.Format == nil:
		spec.Format = &tableFormat.name
	case len(spec.GetInputs()) == 0:
		for _, field := range model.Fields {
			spec.Inputs = append(spec.Inputs, field.Name)
		}
	}
}

// testName matches the part of a file's name that marks the test split of arrays or IDX files.
var testName = regexp.MustCompile(`(?i)test|t10k`)

// asOnlySplit names the test files of arrays or IDX files as those for training, if a source that is to be scored has
// no others. Those readers take the layout from the training files.
func (r *reading) asOnlySplit(files []unpack.File) []unpack.File {
	isOfTraining := func(f unpack.File) bool {
		split, _ := splitOfPath(f.Base())
		_, _, hasRole := arrayRole(f)
		return split == dataset.Train && (hasRole || hasIDXName(f))
	}
	if r.model == nil || slices.ContainsFunc(files, isOfTraining) {
		return files
	}
	files = slices.Clone(files)
	for i, f := range files {
		if dir, base := path.Split(f.Name); isArray(f) || hasIDXName(f) {
			files[i] = f.Renamed(dir + testName.ReplaceAllString(base, "train"))
		}
	}
	return files
}

// scoredSplit returns the split of a source that is scored, given a function that says which splits the source has.
func (r *reading) scoredSplit(has func(dataset.Split) bool) dataset.Split {
	split := ScoredSplit(has)
	if split != dataset.Train {
		r.note("the source has several splits, and only its %s rows are scored", split)
	}
	return split
}

// ScoredSplit returns the last of the splits that a source has, which is the one that a model is scored on.
func ScoredSplit(has func(dataset.Split) bool) dataset.Split {
	split := dataset.Test
	for split > dataset.Train && !has(split) {
		split--
	}
	return split
}

// labelledTable returns the rows of a table, which are read as the model's training rows were.
func (r *reading) labelledTable(files []unpack.File, trained *dataset.Reading) (rowStream, error) {
	if r.model.Storage != dataset.Float32 || len(r.model.Shape) != 1 {
		return rowStream{}, fmt.Errorf("the source is a table, and %s", (&prediction{layout: r.model}).takes())
	}
	options, noun := tableOptions(files, r.Spec)
	allowed := strings.Fields(options + "label missing join format file checksum max_rows partial")
	for _, name := range readoption.Given(r.Spec) {
		if !slices.Contains(allowed, name) {
			return rowStream{}, fmt.Errorf("%s does not apply to %s that a model is scored on; remove it", name, noun)
		}
	}
	splits, err := r.bySplit(files)
	if err != nil {
		return rowStream{}, err
	}
	files = splits[r.scoredSplit(func(s dataset.Split) bool { return len(splits[s]) > 0 })]
	c := table.InputConfig{Layout: r.model, Reading: *trained, Spec: r.Spec, Note: r.note}
	return rowStream{each: func(emit func([]byte) error) error {
		return table.Labelled(files, c, func(row []float32) error { return emit(codec.Bytes(row)) })
	}}, nil
}

// labelledRows returns the rows of a source that is no table, in the model's shape and with the model's classes.
func (r *reading) labelledRows(f *format, files []unpack.File) (rowStream, error) {
	if err := f.checkOptions(r.Spec); err != nil {
		return rowStream{}, err
	}
	model, options := r.model, strings.Fields(f.options)
	shape, takesImages := imageShape(model)
	if takesImages && slices.Contains(options, "resize") {
		r.Spec.Resize = []uint32{uint32(shape.Height), uint32(shape.Width)}
		r.Spec.Channels = new(uint32(shape.Channels))
	}
	r.Spec.UnseenClasses, r.Spec.LabelKind = new(true), new("classes")
	if len(model.Classes) == 0 {
		r.Spec.LabelKind = new("real")
	}
	src, err := f.open(r, files)
	if err != nil {
		return rowStream{}, err
	} else if err := src.layout.Validate(); err != nil {
		return rowStream{}, err
	}
	if _, hasImages := imageShape(&src.layout); !hasImages {
		r.Spec.Resize, r.Spec.Channels = nil, nil
	}
	layout, streams, err := r.reshape(src)
	if err != nil {
		return rowStream{}, err
	}
	rows := streams[r.scoredSplit(func(s dataset.Split) bool { return streams[s].each != nil })]
	// A source of arrays finds its classes as it is read.
	return conform(rows, &layout, model, func() []string { return src.layout.Classes })
}

// SplitFor stores one split of a dataset again, as the test split of a dataset in the layout of a model that was
// trained on it or on the like.
func SplitFor(ctx context.Context, c Config, data *dataset.Manifest, split dataset.Split, fetch dataset.Fetch,
	model *dataset.Layout,
) (*dataset.Manifest, error) {
	r := newReading(ctx, c)
	defer r.files.Close()
	rows := rowStream{data.Part(split).Rows, func(emit func([]byte) error) error {
		for _, hash := range data.Part(split).Shards {
			shard, err := fetch(hash)
			for ; err == nil && len(shard) > 0; shard = shard[data.RowBytes():] {
				err = emit(shard[:data.RowBytes()])
			}
			if err != nil {
				return err
			}
		}
		return nil
	}}
	rows, err := conform(rows, &data.Layout, model, func() []string { return data.Classes })
	if err != nil {
		return nil, err
	}
	m := &dataset.Manifest{Format: dataset.Format, Layout: *model}
	m.Test, err = r.cut(m, rows)
	return m, err
}

// conform converts rows from the layout of their source to that of a model. Classes are matched by their names.
func conform(rows rowStream, from, model *dataset.Layout, classes func() []string) (rowStream, error) {
	isOne := func(length int) bool { return length == 1 }
	sameShape := slices.Equal(slices.DeleteFunc(slices.Clone(from.Shape), isOne),
		slices.DeleteFunc(slices.Clone(model.Shape), isOne))
	if from.Storage != model.Storage || !sameShape {
		return rows, fmt.Errorf("the source has rows of %s in the shape %v, and the model takes %s in the shape %v",
			from.Storage, from.Shape, model.Storage, model.Shape)
	} else if from.Targets != model.Targets {
		return rows, fmt.Errorf("a row has %d labels, and the model predicts %d", from.Targets, model.Targets)
	}
	numbers := map[string]int{}
	for number, name := range model.Classes {
		numbers[name] = number
	}
	return rowStream{rows.rows, func(emit func([]byte) error) error {
		row := make([]byte, model.RowBytes())
		return rows.each(func(stored []byte) error {
			copy(row, stored)
			for i := 0; (from.Offsets != nil || model.Offsets != nil) && i < model.Inputs(); i++ {
				setFloat(row, i, float32(float64(floatAt(row, i))+(from.Offset(i)-model.Offset(i))))
			}
			labels, names := row[model.InputBytes():], classes()
			if (len(names) > 0) != (len(model.Classes) > 0) {
				return fmt.Errorf("the source has %d classes and the model has %d, where 0 stands for real labels",
					len(names), len(model.Classes))
			}
			for i := 0; len(names) > 0 && i < model.Targets; i++ {
				name := names[int(floatAt(labels, i))]
				number, isKnown := numbers[name]
				if !isKnown {
					return table.UnknownClass(name, model.Classes)
				}
				setFloat(labels, i, float32(number))
			}
			return emit(row)
		})
	}}, nil
}
