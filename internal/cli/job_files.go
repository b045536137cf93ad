package cli

import (
	"context"
	"maps"
	"slices"

	"github.com/assay/assay/internal/data/ingest"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/job/jobfile"
	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/sys/usererr"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// jobFiles is what a job file names on this machine, read into blobs. Remove it after use.
type jobFiles struct {
	model map[blob.Hash][]byte
	data  *localData // nil unless the dataset has a source
	paths []string   // of all that was read
}

// readJob reads the model before the data, since that is quicker to refuse.
func (a *app) readJob(ctx context.Context, path string) (*jobfile.File, *jobFiles, error) {
	file, err := jobfile.Read(path)
	if err != nil {
		return nil, nil, usererr.Wrap(err)
	}
	f := &jobFiles{model: map[blob.Hash][]byte{}, paths: append(file.ModelPaths(), file.Spec.GetDataset().GetSource())}
	if err := file.PutModel(func(data []byte) (blob.Hash, error) {
		hash := blob.Sum(data)
		f.model[hash] = data
		return hash, nil
	}); err != nil {
		return nil, nil, usererr.Wrap(err)
	}
	if spec := file.Spec; spec.GetDataset().GetSource() != "" {
		f.data, err = a.readData(ctx, ingest.Config{Spec: spec.GetDataset(), Context: int(spec.GetModel().GetGpt().GetContext())})
	}
	return file, f, err
}

// completeHere adds the data of a job that is to train in this process.
func (f *jobFiles) completeHere(ctx context.Context, spec *assayv1.DatasetSpec) (err error) {
	if f.data == nil && spec.GetName() != dataset.MNISTSmall {
		return usererr.Wrap(&jobspec.Error{Field: "dataset", Problem: "names data on a cluster, and this command reads only this machine; " +
			"give {source: PATH}, or {name: " + dataset.MNISTSmall + "}"})
	} else if f.data == nil {
		f.data, err = readBuiltIn(ctx)
	}
	return err
}

func (f *jobFiles) hashes() []blob.Hash {
	hashes := slices.Collect(maps.Keys(f.model))
	if f.data != nil {
		hashes = append(hashes, f.data.Blobs()...)
	}
	return hashes
}

func (f *jobFiles) fetch(hash blob.Hash) ([]byte, error) {
	if file, found := f.model[hash]; found {
		return file, nil
	}
	return f.data.store.Get(hash)
}

func (f *jobFiles) remove() {
	if f.data != nil {
		f.data.remove()
	}
}
