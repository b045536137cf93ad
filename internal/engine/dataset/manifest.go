// Package dataset defines the stored form of a job's data, and which rows each slot reads in each round. It never opens
// a user's files: package ingest does.
//
// A shard is a run of rows, named by its hash. A manifest lists the shards, and the manifest's own hash names the
// dataset, so equal content has the same name whatever file format it came from.
package dataset

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/assay/assay/internal/engine/blob"
)

// MNISTSmall is the name of the built-in dataset.
const MNISTSmall = "mnist-small"

// MaxRows is the limit on the rows of one split.
const MaxRows = 1 << 30

// MaxParties is the limit on a dataset's parties, each of which takes one of a job's slots.
const MaxParties = 1024

const (
	// Format is the version number of the format of manifests and shards.
	Format     = 1
	shardBytes = 256 << 10 // the largest size of a shard, unless a single row is larger
)

// A Split identifies one of a dataset's three sets of rows: training, validation or test.
type Split int

// These are the splits. Their numbers are part of a task's id, so they must not change.
const (
	Train Split = iota
	Validation
	Test
)

func (s Split) String() string { return [...]string{"train", "validation", "test"}[s] }

// A Manifest describes a stored dataset: the layout of its rows, and the shards of each split.
type Manifest struct {
	Format int `json:"format"`
	Layout
	Train      Part `json:"train"`
	Validation Part `json:"validation"`
	Test       Part `json:"test"`
	// Parties is nil unless each slot owns the training rows of one party. Those rows are then stored party by party,
	// and Parties has the number of rows of each.
	Parties []int `json:"parties,omitempty"`
	// Tokenized is nil unless a tokenizer has made the rows.
	Tokenized *Tokenized `json:"tokenized,omitempty"`
}

// A Part lists the shards of a split. Every shard but the last is full.
type Part struct {
	Rows   int         `json:"rows"`
	Shards []blob.Hash `json:"shards,omitempty"`
	// Only a dataset of tokens has TokenCounts, and only its training rows have an Index. See indexRows.
	TokenCounts
	Index []blob.Hash `json:"index,omitempty"`
}

// Part returns the shards of a split.
func (m *Manifest) Part(s Split) *Part { return [...]*Part{&m.Train, &m.Validation, &m.Test}[s] }

// Blobs returns the hashes of the shards of all splits and of the index, and the hash of the manifest itself.
func (m *Manifest) Blobs() []blob.Hash {
	return slices.Concat(m.Train.Shards, m.Validation.Shards, m.Test.Shards, m.Train.Index, []blob.Hash{m.Hash()})
}

// Bytes returns the total size of the dataset's shards and index.
func (m *Manifest) Bytes() int64 {
	size := int64(m.Train.Rows+m.Validation.Rows+m.Test.Rows) * int64(m.RowBytes())
	if m.Storage == Tokens {
		size += 4 * int64(m.Train.Rows)
	}
	return size
}

// ShardRows returns the number of rows in a full shard.
func (m *Manifest) ShardRows() int { return max(1, shardBytes/m.RowBytes()) }

// rowsIn returns the number of rows in a split's ith shard.
func (m *Manifest) rowsIn(split Split, i int) int {
	return min(m.ShardRows(), m.Part(split).Rows-i*m.ShardRows())
}

// fetchShard returns a split's ith shard, and checks its size. An error from fetch is returned unwrapped.
func (m *Manifest) fetchShard(split Split, i int, fetch Fetch) ([]byte, error) {
	hash, want := m.Part(split).Shards[i], m.rowsIn(split, i)*m.RowBytes()
	shard, err := fetch(hash)
	if err == nil && len(shard) != want {
		err = fmt.Errorf("shard %s has %d bytes, and the manifest says %d", hash, len(shard), want)
	}
	return shard, err
}

// Encode serialises the manifest to the bytes that are stored and hashed.
func (m *Manifest) Encode() []byte {
	data, err := json.Marshal(m)
	if err != nil {
		panic(err) // no field has a type that can fail
	}
	return data
}

// Hash returns the hash of the encoded manifest, which identifies the dataset.
func (m *Manifest) Hash() blob.Hash { return blob.Sum(m.Encode()) }

// Decode parses and validates a manifest that may come from an untrusted source.
func Decode(data []byte) (*Manifest, error) {
	m := new(Manifest)
	if err := json.Unmarshal(data, m); err != nil {
		return nil, fmt.Errorf("not a dataset manifest: %w", err)
	}
	if m.Format != Format {
		return nil, fmt.Errorf("the dataset has format %d, and this version of Assay reads format %d", m.Format, Format)
	}
	if !bytes.Equal(m.Encode(), data) {
		return nil, errors.New("the dataset's manifest is not in its canonical form")
	}
	if err := errors.Join(m.Validate(), m.validateTokenized(), m.validateParties()); err != nil {
		return nil, err
	}
	for split, p := range []Part{m.Train, m.Validation, m.Test} {
		if p.Rows < 0 || p.Rows > MaxRows || len(p.Shards) != (p.Rows+m.ShardRows()-1)/m.ShardRows() {
			return nil, fmt.Errorf("the manifest lists %d shards for %d rows", len(p.Shards), p.Rows)
		} else if err := m.validateCounts(Split(split)); err != nil {
			return nil, err
		}
	}
	return m, nil
}

func (m *Manifest) validateParties() error {
	total := 0
	for _, rows := range m.Parties {
		if rows < 1 || rows > MaxRows {
			return fmt.Errorf("the manifest lists a party of %d rows", rows)
		}
		total += rows
	}
	if m.Parties != nil && (total != m.Train.Rows || len(m.Parties) > MaxParties || m.Storage == Tokens) {
		return errors.New("the manifest's parties do not fit its training rows")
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
