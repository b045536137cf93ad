package dashboard

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"image"
	"image/color"
	"image/png"
	"net/http"
	"slices"
	"strings"

	"github.com/assay/assay/coordinator/internal/memory"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/wire/badfield"
)

// A sample is a dataset's row in the form that the page shows: an image, a text, or else the row's first cells.
type sample struct {
	Image string   `json:"image"` // Image is a data URL.
	Text  string   `json:"text"`
	Cells []string `json:"cells"`
	Label string   `json:"label"`
}

// maxCells is the most cells of one row that the page shows.
const maxCells = 64

func isImage(l *dataset.Layout) bool {
	return len(l.Shape) == 3 && (l.Shape[0] == 1 || l.Shape[0] == 3)
}

// newSample turns a row's inputs and targets into a sample. A one-hot column becomes one cell that names its category.
func newSample(l *dataset.Layout, inputs, targets []float32) sample {
	s := sample{Cells: []string{}}
	if len(targets) > 0 { // A model that computes its own loss needs no labels.
		s.Label = fmt.Sprintf("%.6g", targets[0])
		if class := int(targets[0]); class >= 0 && class < len(l.Classes) {
			s.Label = l.Classes[class]
		}
	}
	switch {
	case l.Storage == dataset.Text:
		var text []byte
		for _, b := range inputs[:min(len(inputs), 400)] {
			text = append(text, byte(b))
		}
		s.Text, s.Label = strings.ToValidUTF8(string(text), "?"), ""
	case isImage(l):
		s.Image = thumbnail(l, inputs)
	default:
		for i := 0; len(inputs) > 0 && i < maxCells; i++ {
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

// eachRow calls yield for each row of a split in order, until yield returns false.
func (s *server) eachRow(
	fetch dataset.Fetch, m *dataset.Manifest, split dataset.Split, yield func(inputs, targets []float32) bool,
) error {
	inputs, targets := make([]float32, m.Inputs()), make([]float32, m.Targets)
	var reader *dataset.Reader
	for row := range m.Part(split).Rows {
		if row%m.ShardRows() == 0 { // A new reader for each shard keeps only one shard in memory.
			reader = dataset.NewReader(m, fetch, s.engine)
		}
		if err := reader.Read(split, []int{row}, inputs, targets); err != nil || !yield(inputs, targets) {
			return err
		}
	}
	return nil
}

// A previewJSON describes a dataset's layout and its first training rows.
type previewJSON struct {
	Kind    string   `json:"kind"` // Kind is images, text, table or arrays.
	Shape   []int    `json:"shape"`
	Targets int      `json:"targets"`
	Classes []string `json:"classes"`
	Columns []string `json:"columns"`
	Samples []sample `json:"samples"`
}

// preview handles GET /api/previews/HASH, which describes the dataset whose manifest has that hash.
func (s *server) preview(ctx context.Context, _ http.ResponseWriter, r *http.Request) (p any, err error) {
	hash, err := blob.ParseHash(r.PathValue("hash"))
	if err != nil {
		return nil, badfield.Errorf("hash", "%v", err)
	}
	err = s.withMemory(ctx, func(meter *memory.Meter) (err error) {
		p, err = s.describeDataset(s.meteredFetch(ctx, meter), hash)
		return err
	})
	return p, err
}

// describeDataset returns the previewJSON of the dataset whose manifest has this hash.
func (s *server) describeDataset(fetch dataset.Fetch, hash blob.Hash) (any, error) {
	const rows, maxClasses = 16, 100
	manifest, err := fetch(hash)
	if err != nil {
		return nil, err
	}
	m, err := dataset.Decode(manifest)
	if err != nil {
		return nil, badfield.Errorf("hash", "%v", err)
	}
	if m.Storage == dataset.Tokens {
		return nil, badfield.Errorf("hash", "the dataset holds tokens, which the dashboard does not show; "+
			"assay dataset inspect --tokenizer does")
	}
	p := previewJSON{
		Kind: "arrays", Shape: m.Shape, Targets: m.Targets, Columns: []string{}, Samples: []sample{},
		Classes: append([]string{}, m.Classes[:min(len(m.Classes), maxClasses)]...),
	}
	switch {
	case m.Storage == dataset.Text:
		p.Kind = "text"
	case isImage(&m.Layout):
		p.Kind = "images"
	case len(m.Columns) > 0 && len(m.Columns) <= maxCells:
		p.Kind = "table"
	}
	for _, c := range m.Columns[:min(len(m.Columns), maxCells)] {
		p.Columns = append(p.Columns, c.Name)
	}
	err = s.eachRow(fetch, m, dataset.Train, func(inputs, targets []float32) bool {
		p.Samples = append(p.Samples, newSample(&m.Layout, inputs, targets))
		return len(p.Samples) < rows
	})
	return p, err
}
