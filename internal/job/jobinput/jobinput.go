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

// Files holds the model files and the dataset that a job file names on this machine, as blobs. Call Remove when they
// are no longer needed.
type Files struct {
	// Model holds the job's ONNX file and initial weights, if it has any, by their hashes.
	Model map[blob.Hash][]byte
	// Data is the job's dataset. It is nil if the job names a dataset instead of giving a source.
	Data *Shards
	// Paths lists the files and folders from which the blobs were read.
	Paths []string
}

// RequireData makes sure that Data is set, for a job that is to train in this process. It loads the built-in dataset if
// the job names that, and returns an error if the job names a dataset on a cluster.
func (f *Files) RequireData(ctx context.Context, spec *assayv1.DatasetSpec) (err error) {
	if f.Data != nil {
		return nil
	}
	if spec.GetName() != dataset.MNISTSmall {
		const problem = "names data on a cluster, and this command reads only this machine; " +
			"give {source: PATH}, or {name: " + dataset.MNISTSmall + "}"
		return usererr.Wrap(&jobspec.Error{Field: "dataset", Problem: problem})
	}
	f.Data, err = ReadBuiltIn(ctx)
	return err
}

// Hashes lists the blobs of the model files and of the dataset.
func (f *Files) Hashes() []blob.Hash {
	hashes := slices.Collect(maps.Keys(f.Model))
	if f.Data != nil {
		hashes = append(hashes, f.Data.Blobs()...)
	}
	return hashes
}

// Fetch returns the blob of a model file or of the dataset that has this hash.
func (f *Files) Fetch(hash blob.Hash) ([]byte, error) {
	if file, found := f.Model[hash]; found {
		return file, nil
	}
	return f.Data.Store.Get(hash)
}

// Remove deletes the temporary files that hold the dataset.
func (f *Files) Remove() {
	if f.Data != nil {
		f.Data.Remove()
	}
}
