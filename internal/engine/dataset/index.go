package dataset

import (
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/assay/assay/internal/engine/blob"
)

// The training rows of a dataset of tokens have an index, which holds each row's number of trained tokens in one
// little-endian word. With it, a slot knows how many tokens a whole round trains without seeing the other slots' rows.

// indexRows is the number of rows that one blob of an index covers.
const indexRows = shardBytes / 4

// TokenCounts holds the totals of some rows of tokens. Padding counts toward none of them.
type TokenCounts struct {
	Examples int64 `json:"examples,omitempty"`
	Tokens   int64 `json:"tokens,omitempty"`
	// Trained counts the tokens that have a target. For an encoder it equals Examples.
	Trained int64 `json:"trained,omitempty"`
}

func (c *TokenCounts) add(more TokenCounts) {
	c.Examples, c.Tokens, c.Trained = c.Examples+more.Examples, c.Tokens+more.Tokens, c.Trained+more.Trained
}

// A Put stores a blob and returns its hash. It may keep the slice.
type Put = func([]byte) (blob.Hash, error)

// A tally is what a shard of tokens adds to its split.
type tally struct {
	TokenCounts
	index []byte
}

// tallyShard checks and counts the rows of a shard. first is the number of the shard's first row in its split.
func (m *Manifest) tallyShard(split Split, first int, shard []byte) (t tally, err error) {
	for row := range slices.Chunk(shard, m.RowBytes()) {
		counts, err := m.countTokens(row)
		if err != nil {
			return t, fmt.Errorf("%s row %d: %w", split, first+len(t.index)/4, err)
		}
		t.add(counts)
		t.index = binary.LittleEndian.AppendUint32(t.index, uint32(counts.Trained))
	}
	return t, nil
}

// An indexer adds the tallies of a split's shards up in a Part, and stores the index of the training rows.
type indexer struct {
	part    *Part
	indexed bool
	put     Put
	pending []byte
}

// add counts the split's next shard.
func (x *indexer) add(t tally) error {
	x.part.add(t.TokenCounts)
	if x.indexed {
		x.pending = append(x.pending, t.index...)
	}
	return x.flush(4 * indexRows)
}

// flush stores blobs of the index for as long as least bytes are pending.
func (x *indexer) flush(least int) error {
	for len(x.pending) >= least {
		size := min(len(x.pending), 4*indexRows)
		hash, err := x.put(x.pending[:size:size])
		if err != nil {
			return err
		}
		x.part.Index, x.pending = append(x.part.Index, hash), x.pending[size:]
	}
	return nil
}

// WriteTokens stores a split's rows, each of which is a list of examples, and records the split in the manifest.
func (m *Manifest) WriteTokens(split Split, rows iter.Seq[[]Example], put Put) (err error) {
	part := m.Part(split)
	*part = Part{}
	x := indexer{part: part, indexed: split == Train, put: put}
	var shard []byte
	store := func() error {
		t, err := m.tallyShard(split, part.Rows, shard)
		hash, putErr := put(shard)
		part.Rows, part.Shards, shard = part.Rows+len(shard)/m.RowBytes(), append(part.Shards, hash), nil
		return errors.Join(err, putErr, x.add(t))
	}
	for examples := range rows {
		shard, err = m.AppendTokenRow(shard, examples)
		if err == nil && len(shard) == m.ShardRows()*m.RowBytes() {
			err = store()
		}
		if err != nil {
			return err
		}
	}
	if len(shard) > 0 {
		err = store()
	}
	return errors.Join(err, x.flush(1))
}

// IndexTokens reads and checks the shards that the manifest lists, and then sets the counts and stores the index.
func (m *Manifest) IndexTokens(fetch Fetch, put Put) error {
	tallies := map[blob.Hash]tally{} // A manifest may list a shard any number of times.
	for split := range Test + 1 {
		part := m.Part(split)
		part.TokenCounts, part.Index = TokenCounts{}, nil
		x := indexer{part: part, indexed: split == Train, put: put}
		for i, hash := range part.Shards {
			if len(tallies[hash].index) != 4*m.rowsIn(split, i) {
				shard, err := m.fetchShard(split, i, fetch)
				if err == nil {
					tallies[hash], err = m.tallyShard(split, i*m.ShardRows(), shard)
				}
				if err != nil {
					return err
				}
			}
			if err := x.add(tallies[hash]); err != nil {
				return err
			}
		}
		if err := x.flush(1); err != nil {
			return err
		}
	}
	return nil
}

// checkTokens checks the shards, and that the manifest has their counts and their index.
func (m *Manifest) checkTokens(fetch Fetch) error {
	truth := *m
	onlyHash := func(data []byte) (blob.Hash, error) { return blob.Sum(data), nil }
	if err := truth.IndexTokens(fetch, onlyHash); err != nil {
		return err
	}
	for split := range Test + 1 {
		if got, want := m.Part(split).TokenCounts, truth.Part(split).TokenCounts; got != want {
			return fmt.Errorf("the manifest counts %+v in the %s rows, and the shards hold %+v", got, split, want)
		}
	}
	if !slices.Equal(m.Train.Index, truth.Train.Index) {
		return errors.New("the index of trained tokens does not match the shards")
	}
	for _, hash := range m.Train.Index {
		if _, err := fetch(hash); err != nil {
			return err
		}
	}
	return nil
}

// validateCounts checks what a manifest says of its tokens as far as that is possible without the shards.
func (m *Manifest) validateCounts(split Split) error {
	p, blobs := m.Part(split), 0
	if m.Storage == Tokens && split == Train {
		blobs = (p.Rows + indexRows - 1) / indexRows
	}
	rows := int64(p.Rows)
	switch {
	case len(p.Index) != blobs:
		return fmt.Errorf("the index of the %s rows has %d blobs, and must have %d", split, len(p.Index), blobs)
	case m.Storage != Tokens && p.TokenCounts != TokenCounts{}:
		return errors.New("only a dataset of tokens may count tokens")
	case m.Storage != Tokens:
		return nil
	case p.Rows > maxTokenRows:
		return fmt.Errorf("there are %d %s rows of tokens, and the limit is %d", p.Rows, split, maxTokenRows)
	case min(p.Examples, p.Trained) < rows || max(p.Examples, p.Trained) > p.Tokens ||
		p.Tokens > rows*int64(m.Inputs()):
		return fmt.Errorf("the counts %+v do not fit %d %s rows", p.TokenCounts, p.Rows, split)
	}
	return nil
}

// TrainedTokens returns the number of trained tokens in the listed training rows. It reads only the index.
func (r *Reader) TrainedTokens(rows []int) (total int, err error) {
	for _, row := range rows {
		word, err := r.slice(r.manifest.Train.Index[row/indexRows], row%indexRows*4, 4)
		if err != nil {
			return 0, err
		}
		total += int(binary.LittleEndian.Uint32(word))
	}
	return total, nil
}
