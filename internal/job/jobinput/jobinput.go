// Package jobinput holds the data and the model files that a job file names on this machine, as blobs that can be
// uploaded or trained on.
package jobinput

import (
	"context"
	"maps"
	"slices"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/sys/usererr"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// Files is what a job file names on this machine, read into blobs. Remove it after use.
type Files struct {
	Model map[blob.Hash][]byte
	Data  *Shards  // nil unless the dataset has a source
	Paths []string // of all that was read
}

// completeHere adds the data of a job that is to train in this process.
func (f *Files) CompleteHere(ctx context.Context, spec *assayv1.DatasetSpec) (err error) {
	if f.Data == nil && spec.GetName() != dataset.MNISTSmall {
		return usererr.Wrap(&jobspec.Error{Field: "dataset", Problem: "names data on a cluster, and this command reads only this machine; " +
			"give {source: PATH}, or {name: " + dataset.MNISTSmall + "}"})
	} else if f.Data == nil {
		f.Data, err = ReadBuiltIn(ctx)
	}
	return err
}

func (f *Files) Hashes() []blob.Hash {
	hashes := slices.Collect(maps.Keys(f.Model))
	if f.Data != nil {
		hashes = append(hashes, f.Data.Blobs()...)
	}
	return hashes
}

func (f *Files) Fetch(hash blob.Hash) ([]byte, error) {
	if file, found := f.Model[hash]; found {
		return file, nil
	}
	return f.Data.Store.Get(hash)
}

func (f *Files) Remove() {
	if f.Data != nil {
		f.Data.Remove()
	}
}
