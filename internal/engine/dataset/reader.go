package dataset

import (
	"encoding/binary"
	"fmt"
	"math"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/kernel"
)

// ReaderCacheBytes bounds the shards that one Reader keeps in memory.
const ReaderCacheBytes = 256 << 20

// A Fetch returns the blob that has a given hash. It must have checked the content against the hash.
type Fetch func(blob.Hash) ([]byte, error)

// A Reader decodes a dataset's rows into tensors. It is not safe for concurrent use.
type Reader struct {
	manifest *Manifest
	fetch    Fetch
	engine   *kernel.Engine
	cache    *simplelru.LRU[blob.Hash, []byte]
	stored   [][]byte // the rows being read
}

// NewReader returns a reader that fetches each shard when it is first needed.
func NewReader(m *Manifest, fetch Fetch, e *kernel.Engine) *Reader {
	cache, err := simplelru.NewLRU[blob.Hash, []byte](ReaderCacheBytes/(m.ShardRows()*m.RowBytes()), nil)
	if err != nil {
		panic(err) // the limits on a row leave room for several shards
	}
	return &Reader{manifest: m, fetch: fetch, engine: e, cache: cache}
}

// Read decodes the listed rows into the start of inputs and targets.
func (r *Reader) Read(split Split, rows []int, inputs, targets []float32) error {
	m := r.manifest
	width := m.Inputs()
	r.stored = r.stored[:0]
	defer func() { clear(r.stored) }()
	for _, row := range rows {
		stored, err := r.row(split, row)
		if err != nil {
			return err
		}
		r.stored = append(r.stored, stored)
	}
	r.engine.Spread(len(rows), 1, kernel.LeastPerThread/width, func(lo, hi int) {
		r.decode(r.stored[lo:hi], inputs[lo*width:], targets[lo*m.Targets:])
	})
	return nil
}

// row returns the stored bytes of a row.
func (r *Reader) row(split Split, row int) ([]byte, error) {
	m := r.manifest
	rowBytes, shardRows := m.RowBytes(), m.ShardRows()
	return r.slice(m.Part(split).Shards[row/shardRows], row%shardRows*rowBytes, rowBytes)
}

// slice returns size bytes of a blob, from an offset on.
func (r *Reader) slice(hash blob.Hash, offset, size int) (data []byte, err error) {
	data, ok := r.cache.Get(hash)
	if !ok {
		data, err = r.fetch(hash)
		if err != nil {
			return nil, err
		}
		r.cache.Add(hash, data)
	}
	if len(data) < offset+size {
		return nil, fmt.Errorf("shard %s is too short: it has %d bytes, and a row ends at %d",
			hash, len(data), offset+size)
	}
	return data[offset:][:size], nil
}

func (r *Reader) decode(rows [][]byte, inputs, targets []float32) {
	m := r.manifest
	width, inputBytes := m.Inputs(), m.InputBytes()
	for i, stored := range rows {
		x, y := inputs[i*width:][:width], targets[i*m.Targets:][:m.Targets]
		switch m.Storage {
		case Text:
			for k := range x {
				x[k], y[k] = float32(stored[k]), float32(stored[k+1])
			}
			continue
		case Tokens:
			for k := range x {
				t := tokenAt(stored, k)
				x[k], y[k] = float32(t.id), float32(t.target)
			}
			continue
		case Pixels:
			r.engine.FromPixels(x, stored)
		case Float32:
			copy(codec.Bytes(x), stored)
		}
		copy(codec.Bytes(y), stored[inputBytes:])
	}
}

// Check reads every shard, and reports the first shard that does not match the manifest. An error from fetch is
// returned unwrapped.
func (m *Manifest) Check(fetch Fetch) error {
	if m.Storage == Tokens {
		return m.checkTokens(fetch)
	}
	rowBytes, shardRows := m.RowBytes(), m.ShardRows()
	// A manifest may list a shard any number of times, so remember the row count that each shard was checked for.
	checked := map[blob.Hash]int{}
	for split := range Test + 1 {
		part := m.Part(split)
		for i, hash := range part.Shards {
			rows := m.rowsIn(split, i)
			if rows > 0 && checked[hash] == rows {
				continue
			}
			shard, err := m.fetchShard(split, i, fetch)
			if err != nil {
				return err
			}
			checked[hash] = rows
			for row := range rows {
				if err := m.checkRow(shard[row*rowBytes:][:rowBytes]); err != nil {
					return fmt.Errorf("%s row %d: %w", split, i*shardRows+row, err)
				}
			}
		}
	}
	return nil
}

func (m *Manifest) checkRow(row []byte) error {
	switch m.Storage {
	case Text:
		return nil
	case Pixels:
		row = row[m.InputBytes():]
	}
	for ; len(row) > 0; row = row[4:] {
		value := float64(math.Float32frombits(binary.LittleEndian.Uint32(row)))
		if math.IsNaN(value) || math.IsInf(value, 0) {
			return fmt.Errorf("the row holds the non-finite value %v", value)
		}
		n, isLabel := len(m.Classes), len(row) <= 4*m.Targets
		if n > 0 && isLabel && (value < 0 || value >= float64(n) || value != math.Trunc(value)) {
			return fmt.Errorf("the label %v is not one of the %d classes", value, n)
		}
	}
	return nil
}
