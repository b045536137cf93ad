package dashboard

import (
	"context"
	"net/http"

	"github.com/assay/assay/coordinator/internal/inference"
	"github.com/assay/assay/coordinator/internal/memory"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/wire/badfield"
)

// A previewJSON describes a dataset's layout and its first training rows.
type previewJSON struct {
	Kind    string             `json:"kind"` // Kind is images, text, tokens, table or arrays.
	Shape   []int              `json:"shape"`
	Targets int                `json:"targets"`
	Classes []string           `json:"classes"`
	Columns []string           `json:"columns"`
	Samples []inference.Sample `json:"samples"`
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
	p := previewJSON{
		Kind: "arrays", Shape: m.Shape, Targets: m.Targets, Columns: []string{}, Samples: []inference.Sample{},
		Classes: append([]string{}, m.Classes[:min(len(m.Classes), maxClasses)]...),
	}
	switch {
	case m.Storage == dataset.Tokens:
		p.Kind = "tokens"
		return p, nil
	case m.Storage == dataset.Text:
		p.Kind = "text"
	case inference.IsImage(&m.Layout):
		p.Kind = "images"
	case len(m.Columns) > 0 && len(m.Columns) <= inference.MaxCells:
		p.Kind = "table"
	}
	for _, c := range m.Columns[:min(len(m.Columns), inference.MaxCells)] {
		p.Columns = append(p.Columns, c.Name)
	}
	err = inference.EachRow(s.engine, fetch, m, dataset.Train, func(inputs, targets []float32) bool {
		p.Samples = append(p.Samples, inference.NewSample(&m.Layout, inputs, targets))
		return len(p.Samples) < rows
	})
	return p, err
}
