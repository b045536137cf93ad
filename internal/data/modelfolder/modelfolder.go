// Package modelfolder reads and writes pretrained models and their adapters, in the folders that the libraries
// transformers and peft use. Weights are mapped from their files, and are never read whole into memory or copied.
//
// The package loads no pickle, and runs none of a repository's code. Only a client may open a model, since a server
// must never open a path or a URL that a job names.
package modelfolder

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/assay/assay/internal/data/example"
	"github.com/assay/assay/internal/data/hub"
	"github.com/assay/assay/internal/data/modelindex"
	"github.com/assay/assay/internal/data/tensorfile"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/pretrained"
)

// A Model is a pretrained model on this machine, as blobs. Close it when its weights are no longer needed.
type Model struct {
	Index    *modelindex.Index
	Manifest *pretrained.Manifest
	// Files holds the model's configuration, tokenizer and chat template, by the names that Index lists.
	Files map[string][]byte
	// Name and Commit say where on the Hub the model is from. Both are empty for a model in a folder.
	Name, Commit string
	// Folder is the absolute path of the model's folder. It is empty for a model from the Hub.
	Folder string

	base    *graph.Base // nil for an outline
	small   map[blob.Hash][]byte
	chunks  dataset.Fetch
	weights []*tensorfile.File
}

// Open opens the model in a folder, or the model that has this name on the Hub, and maps and hashes its weights. A
// model that Assay cannot build is refused before any of its weights are downloaded.
func Open(ctx context.Context, source string, c hub.Config) (*Model, error) {
	m, files, config, err := openText(ctx, source, c)
	if err != nil {
		return nil, err
	}
	if err := m.mapWeights(ctx, files, config, c.Progress); err != nil {
		m.Close()
		return nil, err
	}
	m.chunks = m.Manifest.Fetch(m.base)
	m.makeIndex()
	if m.Folder != "" {
		rememberFolder(m.Index.Base, m.Folder)
	}
	return m, nil
}

// OpenOutline is like Open, but neither downloads nor reads the weights, and gives their chunks made-up hashes. A job
// on the result costs the same as on the real model, so it can be priced, but it cannot be trained.
func OpenOutline(ctx context.Context, source string, c hub.Config) (*Model, error) {
	m, _, _, err := openText(ctx, source, c)
	if err != nil {
		return nil, err
	}
	m.Manifest, err = pretrained.Outline(m.Files[modelindex.ConfigFile])
	if err != nil {
		return nil, fmt.Errorf("%s: %w", source, err)
	}
	m.makeIndex()
	return m, nil
}

// openText reads all of a model but its weights.
func openText(ctx context.Context, source string, c hub.Config) (*Model, *hub.Model, *pretrained.Config, error) {
	files, err := hub.Open(ctx, source, c)
	if err != nil {
		return nil, nil, nil, err
	}
	text, err := example.ReadFile(ctx, files, modelindex.ConfigFile)
	if errors.Is(err, fs.ErrNotExist) && has(ctx, files, AdapterConfigFile) {
		return nil, nil, nil, fmt.Errorf("%s is an adapter, and not a whole model; in a job file give it as the "+
			"source of lora, or fold it into its base with assay model merge", source)
	} else if err != nil {
		return nil, nil, nil, err
	}
	config, err := pretrained.ParseConfig(text)
	if err != nil {
		return nil, nil, nil, fmt.Errorf("%s: %w", source, err)
	}
	m := &Model{Commit: files.Commit}
	if m.Commit != "" {
		m.Name, _, _ = strings.Cut(source, "@")
	} else {
		m.Folder, err = filepath.Abs(source)
	}
	if err == nil {
		m.Files, err = example.ReadFiles(ctx, files)
	}
	return m, files, config, err
}

// has reports whether a model has a small file, which it downloads if necessary.
func has(ctx context.Context, files *hub.Model, name string) bool {
	_, err := files.Path(ctx, name)
	return err == nil
}

// makeIndex sets the model's index from its manifest and files.
func (m *Model) makeIndex() {
	m.small = map[blob.Hash][]byte{}
	keep := func(data []byte) blob.Hash {
		hash := blob.Sum(data)
		m.small[hash] = data
		return hash
	}
	m.Index = &modelindex.Index{Format: modelindex.Format, Base: keep(m.Manifest.Encode())}
	m.Index.Files = map[string]blob.Hash{}
	for name, data := range m.Files {
		m.Index.Files[name] = keep(data)
	}
	keep(m.Index.Encode())
}

// SmallBlobs returns the index, the manifest and the other files by their hashes. They are all that checking and
// pricing a job needs. The caller must not change the map.
func (m *Model) SmallBlobs() map[blob.Hash][]byte { return m.small }

// Hashes lists every blob of the model once, with the chunks of its weights. An outline has no chunks.
func (m *Model) Hashes() []blob.Hash {
	hashes, seen := m.Index.Blobs(), map[blob.Hash]bool{}
	if m.base != nil {
		hashes = append(m.Manifest.Blobs(), hashes...)
	}
	return slices.DeleteFunc(hashes, func(hash blob.Hash) bool {
		isRepeat := seen[hash]
		seen[hash] = true
		return isRepeat
	})
}

// Fetch returns one of the model's blobs, or blob.ErrMissing. A chunk is a read-only part of a mapped file.
func (m *Model) Fetch(hash blob.Hash) ([]byte, error) {
	if data, found := m.small[hash]; found {
		return data, nil
	}
	if m.chunks == nil {
		return nil, fmt.Errorf("%w: %s", blob.ErrMissing, hash)
	}
	return m.chunks(hash)
}

// Base returns the mapped weights, or nil for an outline.
func (m *Model) Base() *graph.Base { return m.base }

// Paths lists the files that the weights are mapped from.
func (m *Model) Paths() (paths []string) {
	for _, file := range m.weights {
		paths = append(paths, file.Path)
	}
	return paths
}

// Close unmaps the weights. Nothing may read the base or a chunk afterwards.
func (m *Model) Close() {
	for _, file := range m.weights {
		file.Close()
	}
	m.weights = nil
}
