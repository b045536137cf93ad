package jobinput

import (
	"context"
	"errors"
	"os"

	"github.com/assay/assay/internal/data/blobstore"
	"github.com/assay/assay/internal/data/ingest"
	"github.com/assay/assay/internal/engine/dataset"
)

// Shards is a dataset cut into shards in a temporary directory.
type Shards struct {
	*dataset.Manifest
	Store *blobstore.Store
	dir   string
}

func NewShards(read func(ingest.Put) (*dataset.Manifest, error)) (d *Shards, err error) {
	d = new(Shards)
	if d.dir, err = os.MkdirTemp("", "assay-shards-*"); err != nil {
		return nil, err
	}
	if d.Store, err = blobstore.OpenCache(d.dir); err == nil {
		d.Manifest, err = read(d.Store.Put)
	}
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(d.dir))
	}
	return d, nil
}

func ReadBuiltIn(ctx context.Context) (*Shards, error) {
	return NewShards(func(put ingest.Put) (*dataset.Manifest, error) { return ingest.BuiltIn(ctx, put) })
}

func (d *Shards) Remove() { _ = os.RemoveAll(d.dir) } // the system clears what is left
