package dashboard

import (
	"context"
	"net/http"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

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
	// Categories lists the categories of each of Columns. A column of numbers has none.
	Categories [][]string `json:"categories"`
	// A dataset of tokens has Examples in place of Samples, and Tokens counts what its training rows hold.
	Examples []inference.Example `json:"examples"`
	Tokens   dataset.TokenCounts `json:"tokens"`
}

// preview handles GET /api/previews/HASH, which describes the dataset whose manifest has that hash. With the
// query layout_only, it reads no row.
func (s *server) preview(ctx context.Context, _ http.ResponseWriter, r *http.Request) (p any, err error) {
	hash, err := blob.ParseHash(r.PathValue("hash"))
	if err != nil {
		return nil, badfield.Errorf("hash", "%v", err)
	}
	err = s.withMemory(ctx, func(meter *memory.Meter) (err error) {
		p, err = s.describeDataset(ctx, meter, hash, r.URL.Query().Has("layout_only"))
		return err
	})
	return p, err
}

// describeDataset returns the previewJSON of the dataset whose manifest has this hash.
func (s *server) describeDataset(ctx context.Context, meter *memory.Meter, hash blob.Hash, layoutOnly bool,
) (any, error) {
	const rows, maxClasses = 16, 100
	fetch := s.meteredFetch(ctx, meter)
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
		Classes:    append([]string{}, m.Classes[:min(len(m.Classes), maxClasses)]...),
		Categories: [][]string{}, Examples: []inference.Example{}, Tokens: m.Train.TokenCounts,
	}
	switch {
	case m.Storage == dataset.Tokens:
		p.Kind = "tokens"
	case m.Storage == dataset.Text:
		p.Kind = "text"
	case inference.IsImage(&m.Layout):
		p.Kind = "images"
	case len(m.Columns) > 0 && len(m.Columns) <= inference.MaxCells:
		p.Kind = "table"
	}
	for _, c := range m.Columns[:min(len(m.Columns), inference.MaxCells)] {
		p.Columns = append(p.Columns, c.Name)
		p.Categories = append(p.Categories, append([]string{}, c.Categories...))
	}
	if layoutOnly {
		return p, nil
	} else if m.Storage == dataset.Tokens {
		order := inference.Order{Preview: &inference.Preview{Dataset: hash}, Time: textTime}
		err = errand{order: order, tempDir: s.TempDir, meter: meter, fetch: fetch}.run(ctx, &p.Examples)
		if status.Code(err) == codes.NotFound { // The visitor no longer has the tokenizer that made the rows.
			return p, nil
		}
		return p, err
	}
	err = inference.EachRow(s.engine, fetch, m, dataset.Train, func(inputs, targets []float32) bool {
		p.Samples = append(p.Samples, inference.NewSample(&m.Layout, inputs, targets))
		return len(p.Samples) < rows
	})
	return p, err
}
