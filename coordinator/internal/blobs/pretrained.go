package blobs

import (
	"github.com/assay/assay/internal/data/modelindex"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/pretrained"
)

// A Pretrained lists the blobs of a pretrained model. A record names only the model's index, so the number of chunks
// has no effect on the size of the Raft log or of the state.
type Pretrained struct {
	Index *modelindex.Index
	Base  *pretrained.Manifest
}

// LoadPretrained fetches the index that has this hash, and the manifest that the index names. It fetches no chunk.
func LoadPretrained(hash blob.Hash, fetch dataset.Fetch) (*Pretrained, error) {
	index, err := modelindex.Load(hash, fetch)
	if err != nil {
		return nil, err
	}
	base, err := pretrained.LoadManifest(index.Base, fetch)
	if err != nil {
		return nil, err
	}
	return &Pretrained{Index: index, Base: base}, nil
}

// Blobs returns the hashes of all of the model's blobs, each of them once, though a manifest may repeat a chunk.
func (p *Pretrained) Blobs() []blob.Hash {
	var hashes []blob.Hash
	seen := map[blob.Hash]bool{}
	for _, hash := range append(p.Index.Blobs(), p.Base.Blobs()...) {
		if !seen[hash] {
			hashes, seen[hash] = append(hashes, hash), true
		}
	}
	return hashes
}
