package jobinput

import (
	"context"
	"errors"
	"os"

	"github.com/assay/assay/internal/data/blobstore"
	"github.com/assay/assay/internal/data/ingest"
	"github.com/assay/assay/internal/engine/dataset"
)

// Shards is a dataset that has been cut into shards, which are kept in a temporary directory.
type Shards struct {
	*dataset.Manifest
	// Store holds the shards and the manifest, by their hashes.
	Store *blobstore.Store
	dir   string
}

// NewShards makes a temporary directory, and calls read to put a dataset's shards into it. The caller must call Remove
// on the result.
func NewShards(read func(ingest.Put) (*dataset.Manifest, error)) (d *Shards, err error) {
	d = new(Shards)
	d.dir, err = os.MkdirTemp("", "assay-shards-*")
	if err != nil {
		return nil, err
	}
	d.Store, err = blobstore.OpenCache(d.dir)
	if err == nil {
		d.Manifest, err = read(d.Store.Put)
	}
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(d.dir))
	}
	return d, nil
}

// ReadBuiltIn cuts the built-in dataset, mnist-small, into shards.
func ReadBuiltIn(ctx context.Context) (*Shards, error) {
	return NewShards(func(put ingest.Put) (*dataset.Manifest, error) { return ingest.BuiltIn(ctx, put) })
}

// Remove deletes the directory of shards. It ignores a failure, since the system clears temporary files in time.
func (d *Shards) Remove() { _ = os.RemoveAll(d.dir) }
