package tokenrows

import (
	"context"
	"errors"

	"github.com/assay/assay/internal/data/ingest"
	"github.com/assay/assay/internal/engine/dataset"
)

// ReadLabelled is like ingest.ReadLabelled, for the pretrained model that has these files. classes are the classes of
// an encoder.
func ReadLabelled(ctx context.Context, c ingest.Config, files map[string][]byte, classes []string,
) (*dataset.Manifest, error) {
	if err := ingest.RefuseHoldingOut(c.Spec); err != nil {
		return nil, err
	}
	r, err := newReading(c, files)
	if err != nil {
		return nil, err
	}
	r.isTrained = true
	for number, class := range classes {
		r.classes[class] = number
	}
	done, err := r.encodeAll(ctx)
	defer done()
	if err != nil {
		return nil, err
	}
	split := ingest.ScoredSplit(func(s dataset.Split) bool { return len(r.splits[s]) > 0 })
	if split != dataset.Train {
		r.Note("the source has several splits, and only its " + split.String() + " rows are scored")
	} else if len(r.splits[split]) == 0 {
		return nil, errors.New("no row has a token to score within the context; raise context")
	}
	r.splits[dataset.Test] = r.splits[split]
	m := &dataset.Manifest{Format: dataset.Format, Layout: dataset.TokenLayout(r.context(), r.vocabulary, classes)}
	return m, r.store(ctx, m, dataset.Test)
}
