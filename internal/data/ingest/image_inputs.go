package ingest

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/assay/assay/internal/data/ingest/unpack"
)

// images reads image files, and the images in Parquet files, for prediction.
func (p *prediction) images(files []unpack.File) error {
	shape, takesImages := imageShape(p.layout)
	pixels := make([]byte, shape.Bytes())
	predict := func(f unpack.File, name string) error {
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
