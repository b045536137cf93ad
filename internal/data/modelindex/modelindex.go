// Package modelindex defines the small blob that stands for a pretrained model. The index names the manifest of the
// model's weights and each of its other files by their hashes, so the index's own hash pins the whole model.
//
// Nothing in this package opens a path, so a server may use it. Package modelfolder makes an index from a user's files.
package modelindex

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
)

// Format is the version number of the format of an index.
const Format = 1

// These are the names of the files that an index may list, as transformers names them.
const (
	ConfigFile          = "config.json"
	GenerationFile      = "generation_config.json"
	SpecialTokensFile   = "special_tokens_map.json"
	TemplateFile        = "chat_template.jinja"
	TokenizerConfigFile = "tokenizer_config.json"
	TokenizerFile       = "tokenizer.json"
	// SentencePieceFile is never read by Assay. It is carried along because llama.cpp's converter needs it.
	SentencePieceFile = "tokenizer.model"
)

// FileNames lists every file that an index may list.
var FileNames = []string{
	ConfigFile, GenerationFile, SpecialTokensFile, TemplateFile, TokenizerConfigFile, SentencePieceFile, TokenizerFile,
}

// An Index lists the blobs of one pretrained model.
type Index struct {
	Format int `json:"format"`
	// Base is the hash of the manifest of the model's weights.
	Base blob.Hash `json:"base"`
	// Files holds the hash of each other file, by its name. It always has ConfigFile and TokenizerFile, and it has
	// TemplateFile if the model has a chat template, wherever the model's own folder keeps that template.
	// Only the index of an ONNX model's base has no files at all.
	Files map[string]blob.Hash `json:"files"`
}

// Encode serialises the index to the bytes that are stored and hashed.
func (x *Index) Encode() []byte {
	data, err := json.Marshal(x)
	if err != nil {
		panic(err) // no field has a type that can fail
	}
	return data
}

// Hash returns the hash of the encoded index, by which a job names the model.
func (x *Index) Hash() blob.Hash { return blob.Sum(x.Encode()) }

// Blobs returns the hashes of the index itself, of the manifest of the weights, and of every listed file. The chunks of
// the weights are not among them.
func (x *Index) Blobs() []blob.Hash {
	hashes := []blob.Hash{x.Hash(), x.Base}
	for _, name := range slices.Sorted(maps.Keys(x.Files)) {
		hashes = append(hashes, x.Files[name])
	}
	return hashes
}

// ReadFiles fetches every listed file, and returns their contents by their names.
func (x *Index) ReadFiles(fetch dataset.Fetch) (map[string][]byte, error) {
	files := map[string][]byte{}
	for name, hash := range x.Files {
		data, err := fetch(hash)
		if err != nil {
			return nil, fmt.Errorf("the model's %s: %w", name, err)
		}
		files[name] = data
	}
	return files, nil
}

// Decode parses and validates an index that may come from an untrusted source.
func Decode(data []byte) (*Index, error) {
	const maxBytes = 4 << 10
	x := new(Index)
	if len(data) > maxBytes || json.Unmarshal(data, x) != nil || x.Format == 0 {
		return nil, errors.New("the blob is not the index of a pretrained model")
	}
	if x.Format != Format {
		return nil, fmt.Errorf("the model's index has format %d, and this version of Assay reads format %d",
			x.Format, Format)
	}
	if !bytes.Equal(x.Encode(), data) {
		return nil, errors.New("the model's index is not in its canonical form")
	}
	for name := range x.Files {
		if !slices.Contains(FileNames, name) {
			return nil, fmt.Errorf("the model's index lists the unknown file %.80q", name)
		}
	}
	for _, name := range []string{ConfigFile, TokenizerFile} {
		if _, listed := x.Files[name]; !listed && len(x.Files) > 0 {
			return nil, fmt.Errorf("the model's index lists no %s", name)
		}
	}
	return x, nil
}

// Load fetches and decodes the index that has this hash.
func Load(hash blob.Hash, fetch dataset.Fetch) (*Index, error) {
	data, err := fetch(hash)
	if err != nil {
		return nil, err
	}
	return Decode(data)
}
