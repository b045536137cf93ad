package inference

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"image"
	"image/color"
	"image/png"
	"slices"
	"strings"

	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/kernel"
)

// A Sample is a dataset's row in the form that the page shows: an image, a text, or else the row's first cells.
type Sample struct {
	Image string   `json:"image"` // Image is a data URL.
	Text  string   `json:"text"`
	Cells []string `json:"cells"`
	Label string   `json:"label"`
}

// MaxCells is the most cells of one row that the page shows.
const MaxCells = 64

// maxTextBytes is the most bytes of one text that the page shows.
const maxTextBytes = 400

// startOf returns the part of a text that the page shows.
func startOf(text []byte) string {
	return strings.ToValidUTF8(string(text[:min(len(text), maxTextBytes)]), "?")
}

// IsImage reports whether the rows of a layout can be shown as pictures.
func IsImage(l *dataset.Layout) bool {
	return len(l.Shape) == 3 && (l.Shape[0] == 1 || l.Shape[0] == 3)
}

// NewSample turns a row's inputs and targets into a sample. A one-hot column becomes one cell that names its category.
func NewSample(l *dataset.Layout, inputs, targets []float32) Sample {
	s := Sample{Cells: []string{}}
	if len(targets) > 0 { // A model that computes its own loss needs no labels.
		s.Label = fmt.Sprintf("%.6g", targets[0])
		if class := int(targets[0]); class >= 0 && class < len(l.Classes) {
			s.Label = l.Classes[class]
		}
	}
	switch {
	case l.Storage == dataset.Text:
		var text []byte
		for _, b := range inputs[:min(len(inputs), maxTextBytes)] {
			text = append(text, byte(b))
		}
		s.Text, s.Label = startOf(text), ""
	case IsImage(l):
		s.Image = thumbnail(l, inputs)
	default:
		for i := 0; len(inputs) > 0 && i < MaxCells; i++ {
			cell, width := l.FormatInput(l.Inputs()-len(inputs), inputs[0]), 1
			if i < len(l.Columns) && len(l.Columns[i].Categories) > 0 {
				categories := l.Columns[i].Categories
				cell, width = categories[max(slices.Index(inputs[:len(categories)], 1), 0)], len(categories)
			}
			s.Cells, inputs = append(s.Cells, cell), inputs[width:]
		}
	}
	return s
}

// thumbnail returns a row's inputs as a PNG image of at most 128 pixels a side, in a data URL. Values that are not
// stored as pixels are scaled so that the row's smallest is black and its largest is white.
func thumbnail(l *dataset.Layout, inputs []float32) string {
	const maxSide = 128
	channels, height, width := l.Shape[0], l.Shape[1], l.Shape[2]
	step, least, span := (max(height, width)+maxSide-1)/maxSide, 0.0, 1.0
	if l.Storage != dataset.Pixels {
		least = float64(slices.Min(inputs))
		span = max(float64(slices.Max(inputs))-least, 1e-30)
	}
	picture := image.NewNRGBA(image.Rect(0, 0, (width+step-1)/step, (height+step-1)/step))
	for y := 0; y < height; y += step {
		for x := 0; x < width; x += step {
			level := func(channel int) uint8 {
				value := float64(inputs[(channel%channels*height+y)*width+x])
				return uint8(255*(value-least)/span + 0.5)
			}
			picture.SetNRGBA(x/step, y/step, color.NRGBA{level(0), level(1), level(2), 255})
		}
	}
	var file bytes.Buffer
	_ = png.Encode(&file, picture) // Encoding fails only for an empty image or a failing writer.
	return "data:image/png;base64," + base64.StdEncoding.EncodeToString(file.Bytes())
}

// EachRow calls yield for each row of a split in order, until yield returns false.
func EachRow(
	e *kernel.Engine, fetch dataset.Fetch, m *dataset.Manifest, split dataset.Split,
	yield func(inputs, targets []float32) bool,
) error {
	inputs, targets := make([]float32, m.Inputs()), make([]float32, m.Targets)
	var reader *dataset.Reader
	for row := range m.Part(split).Rows {
		if row%m.ShardRows() == 0 { // A new reader for each shard keeps only one shard in memory.
			reader = dataset.NewReader(m, fetch, e)
		}
		if err := reader.Read(split, []int{row}, inputs, targets); err != nil || !yield(inputs, targets) {
			return err
		}
	}
	return nil
}
