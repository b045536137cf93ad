package download

import (
	"context"

	"github.com/assay/assay/internal/data/modelfolder"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/model"
	"github.com/assay/assay/internal/ops/rundir"
)

// withLocalBase returns a fetch that takes the chunks of an ONNX model's base from a copy on this machine, if there is
// one. That is the file which this user last opened, or the one in out. Call release when fetch is no longer needed.
func withLocalBase(ctx context.Context, m *model.Model, out rundir.Dir, fetch dataset.Fetch,
) (_ dataset.Fetch, release func()) {
	if !m.NeedsBase() {
		return fetch, func() {}
	}
	id := m.BaseManifest().Hash()
	for _, path := range []string{modelfolder.LastFolder(id), out.Path(model.BaseFile)} {
		local, err := modelfolder.OpenBase(ctx, path, nil)
		if err != nil {
			continue
		} else if local.Index.Base != id {
			local.Close()
			continue
		}
		return func(hash blob.Hash) ([]byte, error) {
			if chunk, err := local.Fetch(hash); err == nil && blob.Sum(chunk) == hash {
				return chunk, nil
			}
			return fetch(hash)
		}, local.Close
	}
	return fetch, func() {}
}
