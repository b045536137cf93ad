package dashboard

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"image"
	"image/color"
	"image/png"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/assay/assay/internal/data/ingest"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/wire/client"
)

// A sample is a row as a person would look at it: an image, a text, or else its first cells.
type sample struct {
	Image string   `json:"image"` // a data URL
	Text  string   `json:"text"`
	Cells []string `json:"cells"`
	Label string   `json:"label"`
}

const maxCells = 64

func isImage(l *dataset.Layout) bool {
	return len(l.Shape) == 3 && (l.Shape[0] == 1 || l.Shape[0] == 3)
}

func newSample(l *dataset.Layout, inputs, targets []float32) sample {
	s := sample{Cells: []string{}, Label: fmt.Sprintf("%.6g", targets[0])}
	if class := int(targets[0]); class >= 0 && class < len(l.Classes) {
		s.Label = l.Classes[class]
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

// thumbnail spreads an array's values from black to white.
func thumbnail(l *dataset.Layout, inputs []float32) string {
	const mostPixels = 128
	channels, height, width := l.Shape[0], l.Shape[1], l.Shape[2]
	step, least, span := (max(height, width)+mostPixels-1)/mostPixels, 0.0, 1.0
	if l.Storage != dataset.Pixels {
		least = float64(slices.Min(inputs))
		span = max(float64(slices.Max(inputs))-least, 1e-30)
	}
	picture := image.NewNRGBA(image.Rect(0, 0, (width+step-1)/step, (height+step-1)/step))
	for y := 0; y < height; y += step {
		for x := 0; x < width; x += step {
			level := func(c int) uint8 { return uint8(255*(float64(inputs[(c%channels*height+y)*width+x])-least)/span + 0.5) }
			picture.SetNRGBA(x/step, y/step, color.NRGBA{level(0), level(1), level(2), 255})
		}
	}
	var file bytes.Buffer
	_ = png.Encode(&file, picture) // it is not empty, and a buffer takes all
	return "data:image/png;base64," + base64.StdEncoding.EncodeToString(file.Bytes())
}

// builtIn is no account's until it has a job on it, so it is read from the program.
var builtIn = sync.OnceValues(func() (*ingest.Memory, error) { return ingest.InMemory(context.Background(), ingest.Config{}) })

func (s *server) fetch(ctx context.Context) dataset.Fetch {
	return func(hash blob.Hash) (data []byte, err error) {
		digits, err := builtIn()
		if err == nil {
			data, err = digits.Fetch(hash)
		}
		if errors.Is(err, blob.ErrMissing) {
			err = client.Patiently(ctx, func() (err error) { data, err = client.GetBlob(ctx, s.Conn, hash, ""); return err })
		}
		return data, err
	}
}

// eachRow shows visit the first rows of a split, for as long as it returns true.
func (s *server) eachRow(ctx context.Context, m *dataset.Manifest, split dataset.Split, visit func(inputs, targets []float32) bool) error {
	inputs, targets := make([]float32, m.Inputs()), make([]float32, m.Targets)
	var reader *dataset.Reader
	for row := range m.Part(split).Rows {
		if row%m.ShardRows() == 0 { // so that it keeps one shard
			reader = dataset.NewReader(m, s.fetch(ctx), s.engine)
		}
		if err := reader.Read(split, []int{row}, inputs, targets); err != nil || !visit(inputs, targets) {
			return err
		}
	}
	return nil
}

func (s *server) preview(ctx context.Context, _ http.ResponseWriter, r *http.Request) (any, error) {
	const rows, mostClasses = 16, 100
	hash, err := blob.ParseHash(r.PathValue("hash"))
	if err != nil {
		return nil, invalid("hash: %v", err)
	}
	manifest, err := s.fetch(ctx)(hash)
	if err != nil {
		return nil, err
	}
	m, err := dataset.Decode(manifest)
	if err != nil {
		return nil, invalid("hash: %v", err)
	}
	p := struct {
		Kind    string   `json:"kind"` // images, text, table or arrays
		Shape   []int    `json:"shape"`
		Targets int      `json:"targets"`
		Classes []string `json:"classes"`
		Columns []string `json:"columns"`
		Samples []sample `json:"samples"`
	}{"arrays", m.Shape, m.Targets, append([]string{}, m.Classes[:min(len(m.Classes), mostClasses)]...), []string{}, []sample{}}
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
	err = s.eachRow(ctx, m, dataset.Train, func(inputs, targets []float32) bool {
		p.Samples = append(p.Samples, newSample(&m.Layout, inputs, targets))
		return len(p.Samples) < rows
	})
	return p, err
}
