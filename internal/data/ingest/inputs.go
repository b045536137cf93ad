package ingest

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/assay/assay/internal/data/ingest/npy"
	"github.com/assay/assay/internal/data/ingest/picture"
	"github.com/assay/assay/internal/data/ingest/table"
	"github.com/assay/assay/internal/data/ingest/unpack"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/sys/charset"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// InputConfig tells Inputs what to read, and for which model.
type InputConfig struct {
	// Path names an image, a table, a folder or archive of either, or an .npy array. For a model of images, a table
	// names images that lie in or below its own folder.
	Path string
	// MaxBytes has the meaning of Config.MaxBytes.
	MaxBytes int64
	// Layout and Reading come from the model. Reading may be nil.
	Layout  *dataset.Layout
	Reading *dataset.Reading
	// Spec, if set, holds options that say how a table is spelled, such as delimiter.
	Spec *assayv1.DatasetSpec
	// ID names the column that identifies a table's rows. If it is empty, that column is found by its name.
	ID string
	// Note, if set, is called with a description of each choice that Inputs made on the user's behalf.
	Note func(format string, args ...any)
}

// An Input is one image or row for a model to run on.
type Input struct {
	// Name is an image's file name, or "row N" counted from 1.
	Name string
	// ID is the row's cell in a column of ids. Without one, it is the number of the row or the name of the file.
	ID     table.ID
	Values []float32
}

// Inputs reads unlabelled inputs for prediction, and converts them as the training rows of the layout were converted,
// without normalising them. It calls visit for each input. The input's values are reused after visit returns, and an
// error from visit is returned unchanged.
func Inputs(ctx context.Context, c InputConfig, visit func(Input) error) error {
	if err := cmp.Or(c.Layout.Validate(), CheckOptions(c.Spec)); err != nil {
		return err
	}
	if c.Note == nil {
		c.Note = func(string, ...any) {}
	}
	source := unpack.New(ctx, func(string, int64, int64) {}).Bound(c.MaxBytes)
	defer source.Close()
	var stopped error
	p := &prediction{files: source, config: c, layout: c.Layout, inputs: make([]float32, c.Layout.Inputs())}
	p.visit = func(name string, inputs []float32) error {
		stopped = ctx.Err()
		if stopped == nil {
			stopped = visit(Input{name, cmp.Or(p.id, table.ID{Column: "file", Value: name}), inputs})
		}
		p.id = table.ID{}
		return stopped
	}
	files, isFolder, err := source.List(c.Path)
	if err == nil && isFolder {
		err = p.folder(files)
	} else if err == nil {
		err = p.file(files[0])
	}
	if err != nil && stopped == nil {
		return locate(c.Path, files, err)
	}
	return stopped
}

// A prediction holds the state of one call of Inputs.
type prediction struct {
	files  *unpack.Source
	config InputConfig
	id     table.ID // the id of the next input, unless that is an image file
	layout *dataset.Layout
	inputs []float32
	rows   int
	visit  func(name string, inputs []float32) error
}

func (p *prediction) visitRow(inputs []float32) error {
	p.rows++
	p.id = cmp.Or(p.id, table.ID{Column: "row", Value: strconv.Itoa(p.rows)})
	return p.visit("row "+strconv.Itoa(p.rows), inputs)
}

func (p *prediction) fromPixels(pixels []byte) []float32 {
	for i, b := range pixels {
		p.inputs[i] = float32(b) / 255
	}
	return p.inputs
}

// takes describes the input that the model expects, for use in an error about input of another kind.
func (p *prediction) takes() string {
	switch _, isImage := imageShape(p.layout); {
	case isImage:
		return fmt.Sprintf("the model takes images of shape %v, as image files or a uint8 array", p.layout.Shape)
	case p.layout.Columns != nil:
		return fmt.Sprintf("the model takes a table of %d columns, which make %d inputs",
			len(p.layout.Columns), p.layout.Inputs())
	case p.layout.Storage == dataset.Pixels:
		return fmt.Sprintf("the model takes a uint8 array with rows of shape %v", p.layout.Shape)
	}
	return fmt.Sprintf("the model takes an array with rows of shape %v", p.layout.Shape)
}

func (p *prediction) file(f unpack.File) error {
	head, err := f.Head()
	encoding := p.config.Spec.GetCharset()
	if p.config.Reading != nil && looksBinary(charset.TextIn(head, encoding)) {
		encoding = cmp.Or(encoding, p.config.Reading.Charset)
	}
	switch what := resemblance(head, encoding); {
	case err != nil:
		return err
	case npy.Is(head):
		return p.array(f)
	case picture.Kind(head) != "" || hasImageName(f):
		return p.images([]unpack.File{f})
	case isPacking(head):
		files, err := f.Entries()
		if err != nil {
			return err
		} else if loose := withoutDocuments(files); len(loose) == 1 && loose[0].Ext() == ".npy" {
			return p.array(loose[0])
		}
		return p.folder(files)
	case table.IsParquet(head) && p.layout.Storage == dataset.Pixels:
		if shards, err := openImageShards([]unpack.File{f}, nil); shards == nil && err == nil {
			return p.namedImages(f)
		}
		return p.images([]unpack.File{f})
	case what != plainText && table.FormatOf(f, head, encoding) == table.Delimited:
		what, _, _ = strings.Cut(what, ";")
		if what == binaryData && p.layout.Columns != nil {
			what += ", or UTF-16 without a byte-order mark, which needs --charset or saving as UTF-8"
		}
		return fmt.Errorf("the input looks like %s, and %s", what, p.takes())
	case p.layout.Storage == dataset.Pixels:
		return p.namedImages(f)
	case p.layout.Storage != dataset.Float32 || len(p.layout.Shape) != 1:
		return fmt.Errorf("the input is a table or a text, and %s", p.takes())
	}
	return p.tables([]unpack.File{f})
}

// array reads inputs from an .npy file. The array holds either many rows, or a single row without the first axis.
func (p *prediction) array(f unpack.File) error {
	a, err := npy.Open(f)
	if err != nil {
		return err
	}
	convert := p.converter(a, a.Shape[1:])
	// An array of exactly the model's shape is one row. Otherwise three channels could pass for three grey images.
	if convert == nil || slices.Equal(a.Shape, p.layout.Shape) {
		convert = p.converter(a, a.Shape)
		if convert == nil {
			return fmt.Errorf("%s is %s, and %s", a.Name, a.Describe(), p.takes())
		}
		a.Shape = append([]int{1}, a.Shape...)
	}
	rows, err := a.Rows()
	if err != nil {
		return err
	}
	defer rows.Close()
	for range a.Shape[0] {
		raw, err := rows.Next()
		if err == nil {
			err = convert(rows, raw)
		}
		if err == nil {
			err = p.visitRow(p.inputs)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// converter returns a function that converts one array row of the given shape into p.inputs. It returns nil if such
// rows do not fit the model.
func (p *prediction) converter(a *npy.Array, shape []int) func(rows *npy.Rows, raw []byte) error {
	want := p.layout.Shape
	fits := slices.Equal(shape, want) ||
		slices.Equal(append([]int{1}, shape...), want) && (len(shape) != 1 || p.layout.Storage != dataset.Pixels)
	switch {
	case a.IsText():
		return nil
	case p.layout.Storage != dataset.Pixels && fits:
		return func(rows *npy.Rows, raw []byte) error { return rows.Floats(p.inputs, raw) }
	case p.layout.Storage == dataset.Float32 && len(want) == 3 && slices.Equal(shape, []int{want[1], want[2], want[0]}):
		interleaved := make([]float32, len(p.inputs)) // The array has its channels last, as the training rows had.
		return func(rows *npy.Rows, raw []byte) error {
			err := rows.Floats(interleaved, raw)
			picture.Planar(p.inputs, interleaved, want[0])
			return err
		}
	case p.layout.Storage != dataset.Pixels || !a.IsByte(): // Floats may or may not be divided by 255 already.
		return nil
	case fits:
		return func(_ *npy.Rows, raw []byte) error { p.fromPixels(raw); return nil }
	}
	// Training may have resized its images, so any image size is accepted if the channel axis is unambiguous.
	to, isImage := imageShape(p.layout)
	var from picture.Shape
	channelsLast := false
	switch {
	case !isImage:
		return nil
	case len(shape) == 2 && shape[1] > maxChannels:
		from = picture.Shape{Channels: 1, Height: shape[0], Width: shape[1]}
	case len(shape) != 3:
		return nil
	case slices.Equal(shape, []int{to.Height, to.Width, to.Channels}),
		shape[2] <= maxChannels && shape[0] > maxChannels:
		from, channelsLast = picture.Shape{Channels: shape[2], Height: shape[0], Width: shape[1]}, true
	case shape[0] <= maxChannels && shape[2] > maxChannels:
		from = picture.Shape{Channels: shape[0], Height: shape[1], Width: shape[2]}
	default:
		return nil
	}
	if from.Channels != to.Channels && to.Channels != 1 && to.Channels != 3 {
		return nil
	}
	pixels := make([]byte, to.Bytes())
	return func(_ *npy.Rows, raw []byte) error {
		if channelsLast {
			picture.Planar(raw, slices.Clone(raw), from.Channels)
		}
		picture.Convert(pixels, to, raw, from)
		p.fromPixels(pixels)
		return nil
	}
}
