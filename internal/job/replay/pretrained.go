package replay

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/assay/assay/internal/data/hub"
	"github.com/assay/assay/internal/data/modelfolder"
	"github.com/assay/assay/internal/data/modelindex"
	"github.com/assay/assay/internal/data/tensorfile"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/wire/jobinfo"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// readPretrained reads the index and the small files of a spec's pretrained model from the download, if the spec has
// such a model. It returns the hashes of the blobs that the download keeps for that model.
func (r *replay) readPretrained(spec *assayv1.JobSpec) (_ []blob.Hash, err error) {
	hash, tuned := jobinfo.PretrainedIndex(spec)
	if !tuned {
		return nil, nil
	}
	sources := Blobs(r.path(SourceDir))
	index, err := modelindex.Load(hash, sources)
	if err != nil {
		return nil, err
	}
	if spec.GetModel().GetPretrained() != nil {
		r.modelFiles, err = index.ReadFiles(sources)
	}
	return index.Blobs(), err
}

// openBase gets the base of the job's pretrained model, and checks it.
func (r *replay) openBase(s *assayv1.ModelSpec_Pretrained) (err error) {
	r.base, err = r.Base(s)
	if err != nil {
		return err
	}
	return r.checkBase()
}

// checkBase checks every chunk of r.base. Otherwise a damaged copy would have the replay accuse an honest worker.
func (r *replay) checkBase() error {
	manifest := r.job.Model.BaseManifest()
	if r.base.ID != manifest.Hash() {
		return fmt.Errorf("the job's base has the hash %s, and the given one has %s", manifest.Hash(), r.base.ID)
	}
	r.chunks = manifest.Fetch(r.base)
	for _, t := range manifest.Tensors {
		for _, hash := range t.Chunks {
			if chunk, err := r.chunks(hash); err != nil || blob.Sum(chunk) != hash {
				return fmt.Errorf("this machine's copy of the base is damaged in the tensor %s", t.Name)
			}
		}
	}
	return nil
}

// checkTuned checks that the downloaded folder holds the job's tokenizer, and the adapter or the whole model that the
// transcript ends with.
func (r *replay) checkTuned(ctx context.Context) error {
	tokenizer, err := os.ReadFile(r.path(modelindex.TokenizerFile))
	if err != nil {
		return err
	} else if !bytes.Equal(tokenizer, r.modelFiles[modelindex.TokenizerFile]) {
		return fmt.Errorf("%s is not the tokenizer that the job trained with", r.path(modelindex.TokenizerFile))
	}
	m := r.job.Model.Pretrained
	name, checkRest := modelfolder.WeightsFile, r.checkFrozen
	if m.Tuning.LoRA != nil {
		name, checkRest = modelfolder.AdapterFile, func() error { return r.checkAdapter(ctx) }
	}
	weights, err := modelfolder.ReadTrained(r.Dir, m)
	if err != nil {
		return err
	} else if !bytes.Equal(training.Hash(weights).Bytes(), r.modelHash) {
		return r.wrongModel(name)
	}
	return checkRest()
}

// checkAdapter checks that the downloaded adapter has the job's scale, and no tensor beyond those of the job.
func (r *replay) checkAdapter(ctx context.Context) error {
	adapter, err := modelfolder.OpenAdapter(ctx, r.Dir, hub.Config{Offline: true})
	if err != nil {
		return err
	}
	defer adapter.Close()
	want := r.job.Model.Pretrained
	if len(adapter.File.Tensors) != len(want.Trained) {
		return r.wrongModel(modelfolder.AdapterFile)
	}
	got, err := adapter.Fit(want.Base)
	if err != nil {
		return err
	} else if got.Tuning.LoRA.Rank != want.Tuning.LoRA.Rank || got.Tuning.LoRA.Alpha != want.Tuning.LoRA.Alpha {
		return r.wrongModel(modelfolder.AdapterConfigFile)
	}
	return nil
}

// checkFrozen checks that those tensors of a downloaded whole model which the job did not train are the base's.
func (r *replay) checkFrozen() error {
	file, err := tensorfile.Open(r.path(modelfolder.WeightsFile))
	if err != nil {
		return err
	}
	defer file.Close()
	m := r.job.Model.Pretrained
	for i, p := range m.Parameters {
		if stored, isFrozen := m.Unchanged(i); isFrozen {
			t := m.Base.Tensors[stored]
			entry := tensorfile.Entry{Element: t.Element, Shape: t.Shape}
			want := tensorfile.Tensor{Entry: entry, Data: r.base.Tensors[stored]}.Floats()
			got, found := file.Find(p.Name)
			if !found || !slices.Equal(got.Shape, p.Shape) || training.Hash(got.Floats()) != training.Hash(want) {
				return r.wrongModel(modelfolder.WeightsFile)
			}
		}
	}
	return nil
}
