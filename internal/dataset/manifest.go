// Package dataset turns a user's files into shards, and says which rows each slot
// reads in each round.
//
// A shard is a run of rows, named by its hash. A manifest lists the shards, and
// its own hash names the dataset, so equal content has one name however its files
// were spelled. Only a client reads a user's files: servers see blobs alone.
package dataset

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/assay/assay/internal/blob"
)

// Limits on a dataset.
const (
	MaxRows      = 1 << 30 // in one split
	MaxRowValues = 1 << 22 // inputs, or targets, in one row
	MaxClasses   = 1 << 16
)

const (
	format     = 1
	shardBytes = 256 << 10 // at most, unless one row is larger
)

// A Split is one of a dataset's three sets of rows.
type Split int

// The splits. Their numbers are part of a task's id.
const (
	Train Split = iota
	Validation
	Test
)

func (s Split) String() string { return [...]string{"train", "validation", "test"}[s] }

// A Storage says how the inputs of a row are stored.
type Storage string

// The kinds of storage.
const (
	Pixels  Storage = "pixels"  // a byte each, to be divided by 255
	Float32 Storage = "float32" // used as they are
)

// A Manifest describes a dataset. A row is its inputs, then its targets as
// float32: the number of its class, or else real values.
type Manifest struct {
	Format     int      `json:"format"`
	Shape      []int    `json:"shape"` // of one row's inputs
	Storage    Storage  `json:"storage"`
	Classes    []string `json:"classes,omitempty"` // none for real targets
	Targets    int      `json:"targets"`
	Train      Part     `json:"train"`
	Validation Part     `json:"validation"`
	Test       Part     `json:"test"`
}

// A Part lists the shards of a split. All but the last are full.
type Part struct {
	Rows   int         `json:"rows"`
	Shards []blob.Hash `json:"shards,omitempty"`
}

// Part returns the shards of a split.
func (m *Manifest) Part(s Split) *Part { return [...]*Part{&m.Train, &m.Validation, &m.Test}[s] }

// Blobs lists the shards of all splits, and the manifest itself.
func (m *Manifest) Blobs() []blob.Hash {
	return slices.Concat(m.Train.Shards, m.Validation.Shards, m.Test.Shards, []blob.Hash{m.Hash()})
}

// Inputs returns the number of input values in a row.
func (m *Manifest) Inputs() int {
	n := 1
	for _, d := range m.Shape {
		n *= d
	}
	return n
}

func (m *Manifest) inputBytes() int {
	if m.Storage == Pixels {
		return m.Inputs()
	}
	return 4 * m.Inputs()
}

// RowBytes returns the size of a row in a shard.
func (m *Manifest) RowBytes() int  { return m.inputBytes() + 4*m.Targets }
func (m *Manifest) shardRows() int { return max(1, shardBytes/m.RowBytes()) }

// Encode returns the manifest as a blob.
func (m *Manifest) Encode() []byte {
	data, err := json.Marshal(m)
	if err != nil {
		panic(err) // no field has a type that can fail
	}
	return data
}

// Hash returns the name of the dataset's content.
func (m *Manifest) Hash() blob.Hash { return blob.Sum(m.Encode()) }

// Decode reads a manifest that may have come from anyone.
func Decode(data []byte) (*Manifest, error) {
	m := new(Manifest)
	if err := json.Unmarshal(data, m); err != nil {
		return nil, fmt.Errorf("not a dataset manifest: %w", err)
	}
	if m.Format != format {
		return nil, fmt.Errorf("the dataset has format %d, and this version of Assay reads format %d", m.Format, format)
	}
	if !bytes.Equal(m.Encode(), data) {
		return nil, errors.New("the dataset's manifest is not in its canonical form")
	}
	if err := m.checkLayout(); err != nil {
		return nil, err
	}
	for _, p := range []Part{m.Train, m.Validation, m.Test} {
		if p.Rows < 0 || p.Rows > MaxRows || len(p.Shards) != (p.Rows+m.shardRows()-1)/m.shardRows() {
			return nil, fmt.Errorf("the manifest lists %d shards for %d rows", len(p.Shards), p.Rows)
		}
	}
	return m, nil
}

func (m *Manifest) checkLayout() error {
	inputs := 1.0 // a float cannot wrap around
	for _, d := range m.Shape {
		inputs *= math.Max(float64(d), 0)
	}
	switch {
	case len(m.Shape) == 0 || !(inputs >= 1 && inputs <= MaxRowValues):
		return fmt.Errorf("a row has shape %v, and must have 1 to %d values", m.Shape, MaxRowValues)
	case m.Storage != Pixels && m.Storage != Float32:
		return fmt.Errorf("unknown storage %.40q", m.Storage)
	case m.Targets < 1 || m.Targets > MaxRowValues || len(m.Classes) > 0 && m.Targets != 1:
		return fmt.Errorf("a row has %d labels, and must have one class, or 1 to %d real values", m.Targets, MaxRowValues)
	case len(m.Classes) > MaxClasses:
		return fmt.Errorf("there are %d classes, and the limit is %d", len(m.Classes), MaxClasses)
	}
	return nil
}

// Load fetches and decodes the manifest that has this hash.
func Load(hash blob.Hash, fetch Fetch) (*Manifest, error) {
	data, err := fetch(hash)
	if err != nil {
		return nil, err
	}
	return Decode(data)
}
