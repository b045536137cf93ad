package leader

import (
	"github.com/assay/assay/coordinator/internal/fleet"
	"github.com/assay/assay/internal/data/modelindex"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
)

// offerPretrained lets the peers of a job fetch what they need of its pretrained model: the index, config.json, the
// manifest, and the chunks if any tensor is frozen. No task reads the tokenizer, so no peer gets it.
func offerPretrained(work *fleet.Job, indexHash blob.Hash, fetch dataset.Fetch) error {
	index, err := modelindex.Load(indexHash, fetch)
	if err != nil {
		return err
	}
	work.Files = append(work.Files, indexHash, index.Base)
	if config, listed := index.Files[modelindex.ConfigFile]; listed { // The base of an ONNX model has none.
		work.Files = append(work.Files, config)
	}
	if work.BaseBytes() > 0 {
		manifest := work.Model.BaseManifest()
		work.Base = &fleet.Base{Hash: index.Base, Chunks: manifest.Sizes(), Bytes: uint64(manifest.Bytes())}
	}
	return nil
}
