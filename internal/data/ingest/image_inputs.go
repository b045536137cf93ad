package ingest

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/internal/data/ingest/table"
	"github.com/assay/assay/internal/data/ingest/unpack"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// imageReader returns a function that reads one image file for prediction, and passes it on under a name.
func (p *prediction) imageReader() func(f unpack.File, name string) error {
	shape, takesImages := imageShape(p.layout)
	pixels := make([]byte, shape.Bytes())
	return func(f unpack.File, name string) error {
		if !takesImages || shape.Channels != 1 && shape.Channels != 3 {
			return fmt.Errorf("%s is an image file, and the model was not trained on grey or colour images; "+
				"it takes rows of shape %v, as a table or an array", f.Name, p.layout.Shape)
		}
		_, err := measureImage(f)
		if err == nil {
			err = decodeImage(pixels, shape, p.layout.Levels, f)
		}
		if err != nil {
			return fmt.Errorf("%s: %w%s", f.Name, err, imageRemedy(err))
		}
		return p.visit(name, p.fromPixels(pixels))
	}
}

// namedImages reads the images that the rows of a table name, in the order of the rows. Each has its cell as its id.
func (p *prediction) namedImages(f unpack.File) error {
	near := imagesBeside(p.files, p.config.Path)
	spec := new(assayv1.DatasetSpec)
	proto.Merge(spec, p.config.Spec)
	if p.config.ID != "" {
		spec.Image = &p.config.ID
	}
	var l *labelFile
	var err error
	if len(near.files) > 0 {
		l, err = (&reading{Config: Config{Spec: spec}}).openLabelFile(f, near.index)
	}
	switch {
	case err != nil:
		return err
	case l == nil:
		return fmt.Errorf("the input is a table or a text that names no images in or below its folder, and %s",
			p.takes())
	case len(l.imageColumns) > 1:
		return askForColumn(l.name(), "names the images", "--id", l.cells.Names(), l.imageColumns)
	}
	predict, column := p.imageReader(), cmp.Or(l.cells.Title(l.imageColumns[0]), "id")
	return l.each(func(row labelRow) error {
		image, err := near.open(row)
		if err != nil {
			return fmt.Errorf("%s %w", l.place(row), err)
		}
		p.id = table.ID{Column: column, Value: strings.Clone(row.name)}
		return predict(image, image.Name)
	})
}

// images reads image files, and the images in Parquet files, for prediction.
func (p *prediction) images(files []unpack.File) error {
	predict := p.imageReader()
	if !slices.ContainsFunc(files, hasImageName) { // As in training, the images may be in archives beside other files.
		if expanded, err := p.files.Expand(files); err != nil {
			return err
		} else if expanded != nil {
			files = expanded
		}
	}
	var column *string
	if p.layout.ImageColumn != "" {
		column = &p.layout.ImageColumn
	}
	shards, err := openImageShards(files, column)
	if question, ok := errors.AsType[columnQuestion](err); ok { // Predicting has no option that names a column.
		return fmt.Errorf("%s has images in the columns %s; save it with only the column to predict",
			question.file, question.choices)
	} else if err != nil {
		return err
	}
	for _, s := range shards {
		if err := s.eachImage(p.files, func(f unpack.File, path string) error {
			return predict(f, cmp.Or(path, f.Name))
		}); err != nil {
			return err
		}
	}
	images := filter(files, isImage)
	if len(images)+len(shards) == 0 {
		return fmt.Errorf("the input holds no images, but %s; %s", listFiles(files), p.takes())
	}
	for _, f := range images {
		if err := predict(f, f.Name); err != nil {
			return err
		}
	}
	return nil
}
