// Package jobinput holds the data and the model files that a job file names on this machine, as blobs that can be
// uploaded or trained on.
package jobinput

import (
	"context"
	"maps"
	"slices"

	"github.com/assay/assay/internal/data/modelfolder"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/sys/usererr"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// Files holds the model files and the dataset that a job file names on this machine, as blobs. Call Remove when they
// are no longer needed.
type Files struct {
	// Model holds the job's ONNX file and initial weights, or its adapter and the small blobs of its pretrained model,
	// by their hashes.
	Model map[blob.Hash][]byte
	// Pretrained is the job's pretrained model, or the base of its ONNX model. It is nil unless the job gives the
	// source of the one, or the path of the other.
	Pretrained *modelfolder.Model
	// Data is the job's dataset. It is nil if the job names a dataset instead of giving a source.
	Data *Shards
	// Paths lists the files and folders from which the blobs were read.
	Paths []string

	adapterClasses []string // the classes of the adapter that the job goes on from, if it names any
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
	if f.Pretrained != nil {
		isListed := func(hash blob.Hash) bool { return f.Model[hash] != nil }
		hashes = append(hashes, slices.DeleteFunc(f.Pretrained.Hashes(), isListed)...)
	}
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
	if f.Pretrained != nil {
		if chunk, err := f.Pretrained.Fetch(hash); err == nil {
			return chunk, nil
		}
	}
	if f.Data == nil {
		return nil, blob.ErrMissing
	}
	return f.Data.Store.Get(hash)
}

// Remove deletes the temporary files that hold the dataset, and unmaps the pretrained model.
func (f *Files) Remove() {
	if f.Pretrained != nil {
		f.Pretrained.Close()
	}
	if f.Data != nil {
		f.Data.Remove()
	}
}
