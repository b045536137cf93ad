package pretrained

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/graph"
)

// ChunkBytes is the size of every chunk of a tensor but its last.
const ChunkBytes = 4 << 20

// These limits apply to a base.
const (
	MaxParameters    = 1 << 34
	MaxManifestBytes = 8 << 20
	maxTensors       = 1 << 13
	maxTensorValues  = 1 << 32
	maxNameBytes     = 200
)

const manifestFormat = 1

// A Manifest describes a base: its settings, and the chunks that hold its tensors. The manifest's hash names the base,
// however the checkpoint's files divided those tensors.
type Manifest struct {
	Format  int      `json:"format"`
	Config  string   `json:"config"`  // the text of config.json
	Tensors []Tensor `json:"tensors"` // sorted by name
}

// A Tensor is one tensor of a checkpoint, in the type that it came in. Its chunks are consecutive pieces of its
// row-major, little-endian bytes.
type Tensor struct {
	Name    string        `json:"name"`
	Element codec.Element `json:"dtype"`
	Shape   graph.Shape   `json:"shape"`
	Chunks  []blob.Hash   `json:"chunks"`
}

// NewTensor hashes the chunks of a tensor whose bytes are data.
func NewTensor(name string, e codec.Element, shape graph.Shape, data []byte) Tensor {
	t := Tensor{Name: name, Element: e, Shape: shape}
	for chunk := range slices.Chunk(data, ChunkBytes) {
		t.Chunks = append(t.Chunks, blob.Sum(chunk))
	}
	return t
}

// Bytes returns the size of the tensor as it is stored.
func (t Tensor) Bytes() int { return t.Shape.Size() * t.Element.Bytes() }

// ChunkSize returns the size of the tensor's ith chunk, which starts at byte i*ChunkBytes.
func (t Tensor) ChunkSize(i int) int { return min(ChunkBytes, t.Bytes()-i*ChunkBytes) }

func (t Tensor) chunkCount() int { return (t.Bytes() + ChunkBytes - 1) / ChunkBytes }

// eachChunk fetches the tensor's chunks in order, and passes each to visit with its offset in bytes.
func (t Tensor) eachChunk(fetch dataset.Fetch, visit func(offset int, chunk []byte)) error {
	for i, hash := range t.Chunks {
		chunk, err := fetch(hash)
		if err != nil {
			return fmt.Errorf("reading the base's tensor %q: %w", t.Name, err)
		} else if len(chunk) != t.ChunkSize(i) {
			return fmt.Errorf("chunk %s of the base's tensor %q has %d bytes, and the manifest says %d",
				hash, t.Name, len(chunk), t.ChunkSize(i))
		}
		visit(i*ChunkBytes, chunk)
	}
	return nil
}

func (t Tensor) validate() error {
	values := 1.0 // a float, so that the product cannot wrap around
	for _, d := range t.Shape {
		values *= float64(max(d, 0))
	}
	switch {
	case t.Name == "" || len(t.Name) > maxNameBytes || !utf8.ValidString(t.Name):
		return fmt.Errorf("its name must be a text of 1 to %d bytes", maxNameBytes)
	case t.Element != codec.F32 && t.Element != codec.F16 && t.Element != codec.BF16:
		return fmt.Errorf("its type is %.20q, and must be F32, F16 or BF16", t.Element)
	case len(t.Shape) > graph.MaxAxes || !(values >= 1 && values <= maxTensorValues):
		return fmt.Errorf("its shape is %.200s, and it must have 1 to 2^32 values", fmt.Sprint(t.Shape))
	case len(t.Chunks) != t.chunkCount():
		return fmt.Errorf("it has %d chunks for %d bytes", len(t.Chunks), t.Bytes())
	}
	return nil
}

// NewManifest returns the manifest of a base, given the text of its config.json and its tensors in any order.
func NewManifest(config []byte, tensors []Tensor) (*Manifest, error) {
	byName := func(a, b Tensor) int { return strings.Compare(a.Name, b.Name) }
	m := &Manifest{manifestFormat, string(config), slices.SortedFunc(slices.Values(tensors), byName)}
	if err := m.validate(); err != nil {
		return nil, err
	}
	return m, nil
}

// DecodeManifest parses and validates a manifest that may come from an untrusted source.
func DecodeManifest(data []byte) (*Manifest, error) {
	if len(data) > MaxManifestBytes {
		return nil, fmt.Errorf("the base's manifest has %d bytes, and the limit is %d", len(data), MaxManifestBytes)
	} else if bytes.Count(data, []byte("{")) > maxTensors+maxConfigBytes/8 {
		// Even an empty object would decode to a whole Tensor.
		return nil, fmt.Errorf("the base's manifest lists over %d tensors", maxTensors)
	}
	m := new(Manifest)
	if err := json.Unmarshal(data, m); err != nil {
		return nil, fmt.Errorf("not the manifest of a base: %w", err)
	}
	if m.Format != manifestFormat {
		return nil, fmt.Errorf("the base has format %d, and this version of Assay reads format %d",
			m.Format, manifestFormat)
	}
	if err := m.validate(); err != nil {
		return nil, err
	}
	if !bytes.Equal(m.Encode(), data) {
		return nil, errors.New("the base's manifest is not in its canonical form")
	}
	return m, nil
}

// LoadManifest fetches and decodes the manifest that has this hash.
func LoadManifest(hash blob.Hash, fetch dataset.Fetch) (*Manifest, error) {
	data, err := fetch(hash)
	if err != nil {
		return nil, err
	}
	return DecodeManifest(data)
}

func (m *Manifest) validate() error {
	if len(m.Config) > maxConfigBytes || !utf8.ValidString(m.Config) {
		return fmt.Errorf("config.json must be UTF-8 text of at most %d bytes", maxConfigBytes)
	} else if len(m.Tensors) == 0 || len(m.Tensors) > maxTensors {
		return fmt.Errorf("the base has %d tensors, and must have 1 to %d", len(m.Tensors), maxTensors)
	}
	for i, t := range m.Tensors {
		if err := t.validate(); err != nil {
			return fmt.Errorf("the base's tensor %.100q: %w", t.Name, err)
		} else if i > 0 && t.Name <= m.Tensors[i-1].Name {
			return fmt.Errorf("the base's tensor %q is listed twice, or out of order", t.Name)
		}
	}
	if m.Parameters() > MaxParameters {
		return tooManyParameters(m.Parameters())
	}
	sizes := m.Sizes()
	for _, t := range m.Tensors {
		for i, hash := range t.Chunks {
			if sizes[hash] != t.ChunkSize(i) {
				return fmt.Errorf("the base lists chunk %s with two sizes", hash)
			}
		}
	}
	return nil
}

func tooManyParameters(count int64) error {
	return fmt.Errorf("the base has %d parameters, and the limit is %d", count, int64(MaxParameters))
}

// Encode serialises the manifest to the bytes that are stored and hashed.
func (m *Manifest) Encode() []byte {
	data, err := json.Marshal(m)
	if err != nil {
		panic(err) // no field has a type that can fail
	}
	return data
}

// Hash returns the hash of the encoded manifest, which identifies the base.
func (m *Manifest) Hash() blob.Hash { return blob.Sum(m.Encode()) }

// Bytes returns the total size of the base's tensors.
func (m *Manifest) Bytes() (total int64) {
	for _, t := range m.Tensors {
		total += int64(t.Bytes())
	}
	return total
}

// Parameters returns the number of values in the base's tensors.
func (m *Manifest) Parameters() (total int64) {
	for _, t := range m.Tensors {
		total += int64(t.Shape.Size())
	}
	return total
}

// Blobs returns the hashes of all chunks, and then the hash of the manifest itself. Equal chunks are listed each time.
func (m *Manifest) Blobs() (hashes []blob.Hash) {
	for _, t := range m.Tensors {
		hashes = append(hashes, t.Chunks...)
	}
	return append(hashes, m.Hash())
}

// Sizes returns the size that the manifest gives to each chunk.
func (m *Manifest) Sizes() map[blob.Hash]int {
	sizes := map[blob.Hash]int{}
	for _, t := range m.Tensors {
		for i, hash := range t.Chunks {
			sizes[hash] = t.ChunkSize(i)
		}
	}
	return sizes
}

// Read fetches the tensor's chunks, and returns its bytes.
func (t Tensor) Read(fetch dataset.Fetch) ([]byte, error) {
	data := make([]byte, t.Bytes())
	return data, t.eachChunk(fetch, func(offset int, chunk []byte) { copy(data[offset:], chunk) })
}

// Load fetches every chunk, and returns the base in memory. A caller that has a disk should map files instead.
func (m *Manifest) Load(fetch dataset.Fetch) (*graph.Base, error) {
	base := &graph.Base{ID: m.Hash()}
	for _, t := range m.Tensors {
		data, err := t.Read(fetch)
		if err != nil {
			return nil, err
		}
		base.Tensors = append(base.Tensors, data)
	}
	return base, nil
}

// Fetch returns a function that serves the manifest, and the chunks as slices of the base's tensors.
func (m *Manifest) Fetch(base *graph.Base) dataset.Fetch {
	blobs := map[blob.Hash][]byte{m.Hash(): m.Encode()}
	for k, t := range m.Tensors {
		for i, hash := range t.Chunks {
			blobs[hash] = base.Tensors[k][i*ChunkBytes:][:t.ChunkSize(i)]
		}
	}
	return func(hash blob.Hash) ([]byte, error) {
		if data, found := blobs[hash]; found {
			return data, nil
		}
		return nil, fmt.Errorf("%w: %s", blob.ErrMissing, hash)
	}
}

// find returns the index of the first of the named tensors that the base has, or -1 if it has none of them.
func (m *Manifest) find(names []string) int {
	for _, name := range names {
		i, found := slices.BinarySearchFunc(m.Tensors, name, func(t Tensor, name string) int {
			return strings.Compare(t.Name, name)
		})
		if found {
			return i
		}
	}
	return -1
}
