package modelfolder

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/assay/assay/internal/data/tensorfile"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/pretrained"
)

// OpenBase maps and hashes a safetensors file that holds the frozen tensors of an ONNX model. The result is a Model
// that has weights, and no other files. LastFolder returns the file's path afterwards. progress may be nil.
func OpenBase(ctx context.Context, path string, progress func(what string, done, total int64)) (*Model, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	file, err := tensorfile.Open(path)
	if err != nil {
		return nil, err
	}
	m := &Model{weights: []*tensorfile.File{file}}
	tensors, err := userCache().hashTensors(ctx, file, file.Tensors, progress)
	if err == nil {
		m.Manifest, err = pretrained.NewManifest(nil, tensors)
	}
	if err != nil {
		m.Close()
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	m.base = &graph.Base{ID: m.Manifest.Hash()}
	for _, t := range file.Tensors { // A file and a manifest both sort their tensors by name.
		m.base.Tensors = append(m.base.Tensors, t.Data)
	}
	m.chunks = m.Manifest.Fetch(m.base)
	m.makeIndex()
	rememberFolder(m.Index.Base, path)
	return m, nil
}
