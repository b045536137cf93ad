package dataset_test

import (
	"encoding/binary"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/testkit/jobtest"
)

type store map[blob.Hash][]byte

func (s store) put(data []byte) (blob.Hash, error) {
	s[blob.Sum(data)] = data
	return blob.Sum(data), nil
}

func (s store) fetch(hash blob.Hash) ([]byte, error) {
	if s[hash] == nil {
		return nil, blob.ErrMissing
	}
	return s[hash], nil
}

var packed = []dataset.Example{
	{IDs: []int32{5, 6, 7}, Labels: []int32{5, -100, 7}, Class: 1},
	{IDs: []int32{8, 0}, Labels: []int32{8, 0}},
}

// written returns a dataset of six tokens to a row, whose training rows are these.
func written(t *testing.T, classes []string, rows ...[]dataset.Example) (*dataset.Manifest, store) {
	m, blobs := &dataset.Manifest{Format: dataset.Format, Layout: dataset.TokenLayout(6, 9, classes)}, store{}
	jobtest.Check(t, m.WriteTokens(dataset.Train, slices.Values(rows), blobs.put))
	jobtest.Check(t, checked(m, blobs))
	return m, blobs
}

// checked does to a dataset what a server does.
func checked(m *dataset.Manifest, blobs store) error {
	decoded, err := dataset.Decode(m.Encode())
	if err != nil {
		return err
	}
	return decoded.Check(blobs.fetch)
}

func TestPackedExamplesSeeOnlyThemselves(t *testing.T) {
	ids, positions := []float32{5, 6, 7, 8, 0, 0}, []float32{0, 1, 2, 0, 1, 0}
	for classes, want := range map[string]dataset.TokenBatch{
		"": {
			IDs: ids, Positions: positions, Targets: []float32{-1, 7, -1, 0, -1, -1},
			Ranges: []float32{0, 1, 0, 2, 0, 3, 3, 4, 3, 5, 5, 6},
		},
		"no yes": {
			IDs: ids, Positions: positions, Targets: []float32{1, -1, -1, 0, -1, -1},
			Ranges: []float32{0, 3, 0, 3, 0, 3, 3, 5, 3, 5, 5, 6},
		},
	} {
		m, blobs := written(t, strings.Fields(classes), packed)
		got := dataset.NewTokenBatch(6)
		jobtest.Check(t, dataset.NewReader(m, blobs.fetch, jobtest.Engine(t)).ReadTokens(dataset.Train, []int{0}, got))
		if !reflect.DeepEqual(got, want) ||
			m.Train.TokenCounts != (dataset.TokenCounts{Examples: 2, Tokens: 5, Trained: 2}) {
			t.Errorf("with the classes %q, the row is %v with the counts %+v", classes, got, m.Train.TokenCounts)
		}
	}
}

func TestTheIndexCountsEachRowWithoutTheShards(t *testing.T) {
	const count = 70_000 // more than one blob of the index covers
	rows := make([][]dataset.Example, count)
	for i := range rows {
		rows[i] = packed[i%2:]
	}
	m, blobs := written(t, nil, rows...)
	var size int64
	for _, hash := range slices.Concat(m.Train.Shards, m.Train.Index) {
		size += int64(len(blobs[hash]))
	}
	for _, hash := range m.Train.Shards {
		delete(blobs, hash)
	}
	reader := dataset.NewReader(m, blobs.fetch, jobtest.Engine(t))
	trained, err := reader.TrainedTokens([]int{0, 1, count - 2, count - 4})
	if err != nil || trained != 7 || len(m.Train.Index) != 2 || m.Bytes() != size {
		t.Errorf("%d blobs count %d tokens (%v), in a dataset of %d bytes", len(m.Train.Index), trained, err, m.Bytes())
	}
}

func TestHostileTokensAreRefused(t *testing.T) {
	const start, more = 1 << 31, 1 << 30
	refused := func(err error, want string) {
		t.Helper()
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("the error is %v, and should mention %q", err, want)
		}
	}
	for _, c := range []struct {
		classes []string
		words   map[int]uint32 // the words of the row to replace
		want    string
	}{
		{nil, map[int]uint32{0: start | 9}, "token 9 is not one"},
		{nil, map[int]uint32{3: 10}, "label 9 is not one"},
		{nil, map[int]uint32{0: more | 5}, "token 0 neither"},
		{nil, map[int]uint32{2: start | more}, "token 1 neither"},
		{nil, map[int]uint32{11: 1}, "token 5 neither"},
		{nil, map[int]uint32{4: 0}, "after padding"},
		{nil, map[int]uint32{3: 0, 7: 0}, "no token that is trained"},
		{nil, map[int]uint32{3: 0}, "the manifest counts"},
		{[]string{"a", "b"}, map[int]uint32{1: 3}, "label 2 is not one"},
		{[]string{"a", "b"}, map[int]uint32{3: 1}, "one class"},
	} {
		m, blobs := written(t, c.classes, packed)
		shard := slices.Clone(blobs[m.Train.Shards[0]])
		for i, word := range c.words {
			binary.LittleEndian.PutUint32(shard[4*i:], word)
		}
		m.Train.Shards[0], _ = blobs.put(shard)
		refused(checked(m, blobs), c.want)
	}
	for want, spoil := range map[string]func(*dataset.Manifest, store){
		"does not match":    func(m *dataset.Manifest, s store) { m.Train.Index[0], _ = s.put([]byte{1, 0, 0, 0}) },
		"missing":           func(m *dataset.Manifest, s store) { delete(s, m.Train.Index[0]) },
		"has 0 blobs":       func(m *dataset.Manifest, _ store) { m.Train.Index = nil },
		"do not fit":        func(m *dataset.Manifest, _ store) { m.Train.Tokens = 7 },
		"vocabulary has":    func(m *dataset.Manifest, _ store) { m.Vocabulary = 1 << 25 },
		"the manifest says": func(m *dataset.Manifest, s store) { m.Train.Shards[0], _ = s.put([]byte{0}) },
	} {
		m, blobs := written(t, nil, packed)
		spoil(m, blobs)
		refused(checked(m, blobs), want)
	}
	layout := dataset.TokenLayout(4, 9, nil)
	_, err := layout.AppendTokenRow(nil, packed)
	refused(err, "have 5 tokens, and the context is 4")
}
