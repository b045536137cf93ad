package dataset

import (
	"context"
	"slices"

	"github.com/assay/assay/internal/blob"
)

// Memory is a dataset that is held whole in memory. It is safe for concurrent use.
type Memory struct {
	*Manifest
	blobs map[blob.Hash][]byte
}

// InMemory ingests the folder at path, or with no path, the built-in dataset.
func InMemory(ctx context.Context, path string) (m *Memory, err error) {
	m = &Memory{blobs: map[blob.Hash][]byte{}}
	put := func(data []byte) (blob.Hash, error) {
		hash := blob.Sum(data)
		m.blobs[hash] = slices.Clone(data)
		return hash, nil
	}
	if path == "" {
		m.Manifest, err = IngestBuiltIn(ctx, put)
	} else {
		m.Manifest, err = Ingest(ctx, path, put)
	}
	return m, err
}

// Fetch is the dataset's Fetch.
func (m *Memory) Fetch(hash blob.Hash) ([]byte, error) {
	if data, ok := m.blobs[hash]; ok {
		return data, nil
	}
	return nil, blob.ErrMissing
}
