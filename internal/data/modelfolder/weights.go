package modelfolder

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"

	"github.com/assay/assay/internal/data/example"
	"github.com/assay/assay/internal/data/hub"
	"github.com/assay/assay/internal/data/modelindex"
	"github.com/assay/assay/internal/data/tensorfile"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/pretrained"
)

const (
	// WeightsFile holds the weights of a whole model that is not sharded.
	WeightsFile = "model.safetensors"
	// shardListFile says which file holds each tensor of a sharded model.
	shardListFile = "model.safetensors.index.json"
)

// weightFiles returns the names of the files that hold a model's weights. It downloads a model that has only one.
func weightFiles(ctx context.Context, files *hub.Model) ([]string, error) {
	_, err := files.Path(ctx, WeightsFile)
	if !errors.Is(err, fs.ErrNotExist) {
		return []string{WeightsFile}, err
	}
	text, listErr := example.ReadFile(ctx, files, shardListFile)
	switch {
	case errors.Is(listErr, fs.ErrNotExist) && errors.Is(err, hub.ErrNotCached):
		return nil, err
	case errors.Is(listErr, fs.ErrNotExist):
		return nil, fmt.Errorf("%s has neither %s nor %s; Assay never loads a pickle such as pytorch_model.bin, "+
			"so save the model again with save_pretrained", files.Source, WeightsFile, shardListFile)
	case listErr != nil:
		return nil, listErr
	}
	var list struct {
		Files map[string]string `json:"weight_map"`
	}
	if json.Unmarshal(text, &list) != nil || len(list.Files) == 0 {
		return nil, fmt.Errorf("%s of %s has no weight_map of tensors and their files", shardListFile, files.Source)
	}
	return slices.Compact(slices.Sorted(maps.Values(list.Files))), nil
}

// mapWeights maps the model's weight files, and sets its manifest and base from those tensors that the model uses.
// progress may be nil.
func (m *Model) mapWeights(ctx context.Context, files *hub.Model, config *pretrained.Config,
	progress func(what string, done, total int64),
) error {
	names, err := weightFiles(ctx, files)
	if err != nil {
		return err
	}
	var tensors []pretrained.Tensor
	data := map[string][]byte{}
	for _, name := range names {
		path, err := files.Path(ctx, name)
		if err != nil {
			return err
		}
		file, err := tensorfile.Open(path)
		if err != nil {
			return err
		}
		m.weights = append(m.weights, file)
		used := slices.DeleteFunc(slices.Clone(file.Tensors), func(t tensorfile.Tensor) bool {
			return !config.Uses(t.Name)
		})
		for _, t := range used {
			if _, isRepeat := data[t.Name]; isRepeat {
				return fmt.Errorf("%s has the tensor %.100q in two of its files", files.Source, t.Name)
			}
			data[t.Name] = t.Data
		}
		hashed, err := userCache().hashTensors(ctx, file, used, progress)
		if err != nil {
			return err
		}
		tensors = append(tensors, hashed...)
	}
	m.Manifest, err = pretrained.NewManifest(m.Files[modelindex.ConfigFile], tensors)
	if err != nil {
		return fmt.Errorf("%s: %w", files.Source, err)
	}
	m.base = &graph.Base{ID: m.Manifest.Hash()}
	for _, t := range m.Manifest.Tensors {
		m.base.Tensors = append(m.base.Tensors, data[t.Name])
	}
	return nil
}

// ReadTrained reads the trained weights of a model back from the folder that Tuned.Save wrote.
func ReadTrained(dir string, model *pretrained.Model) (weights []float32, _ error) {
	name := WeightsFile
	if model.Tuning.LoRA != nil {
		name = AdapterFile
	}
	file, err := tensorfile.Open(filepath.Join(dir, name))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return trainedIn(file, model)
}

// trainedIn returns the model's trained tensors in a file, as one flat vector.
func trainedIn(file *tensorfile.File, model *pretrained.Model) (weights []float32, _ error) {
	for _, wanted := range model.Trained {
		t, found := file.Find(wanted.Name)
		if !found {
			return nil, fmt.Errorf("%s has no %.200q", file.Path, wanted.Name)
		} else if !slices.Equal(t.Shape, wanted.Shape) {
			return nil, fmt.Errorf("%s has %.200q in the shape %.100s, and the model needs %v",
				file.Path, t.Name, fmt.Sprint(t.Shape), wanted.Shape)
		}
		weights = append(weights, t.Floats()...)
	}
	return weights, nil
}
