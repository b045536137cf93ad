package ingest

import (
	"context"
	"slices"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
)

// Memory is a dataset that is held whole in memory. It is safe for concurrent use.
type Memory struct {
	*dataset.Manifest
	blobs map[blob.Hash][]byte
}

// InMemory ingests the source that c names and keeps its blobs in memory. If c names no source, InMemory ingests the
// built-in dataset.
func InMemory(ctx context.Context, c Config) (m *Memory, err error) {
	m = &Memory{blobs: map[blob.Hash][]byte{}}
	c.Put = func(data []byte) (blob.Hash, error) {
		hash := blob.Sum(data)
		m.blobs[hash] = slices.Clone(data)
		return hash, nil
	}
	if c.Spec.GetSource() == "" {
		m.Manifest, err = BuiltIn(ctx, c.Put)
	} else {
		m.Manifest, err = Read(ctx, c)
	}
	return m, err
}

// Fetch returns the blob with the given hash, or blob.ErrMissing. The method is a dataset.Fetch.
func (m *Memory) Fetch(hash blob.Hash) ([]byte, error) {
	if data, ok := m.blobs[hash]; ok {
		return data, nil
	}
	return nil, blob.ErrMissing
}
