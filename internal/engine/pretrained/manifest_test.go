package pretrained_test

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/pretrained"
	"github.com/assay/assay/internal/testkit/jobtest"
)

func seeded(t *testing.T, config string) (*pretrained.Manifest, *graph.Base) {
	m, base, err := pretrained.Seeded(config, 1)
	jobtest.Check(t, err)
	return m, base
}

// longEmbedding is a config whose embedding takes two chunks.
var longEmbedding = with(pretrained.Small["llama"], `"vocab_size": 70000`)

func TestABaseIsLoadedFromItsChunks(t *testing.T) {
	m, base := seeded(t, longEmbedding)
	fetch := m.Fetch(base)
	decoded, err := pretrained.LoadManifest(m.Hash(), fetch)
	jobtest.Check(t, err)
	loaded, err := decoded.Load(fetch)
	jobtest.Check(t, err)
	if loaded.ID != m.Hash() || !slices.EqualFunc(loaded.Tensors, base.Tensors, bytes.Equal) {
		t.Error("the loaded base differs from the original")
	}
	if got, want := len(m.Blobs()), len(m.Tensors)+2; got != want {
		t.Errorf("the base has %d blobs, want %d", got, want)
	}
	_, err = m.Load(func(blob.Hash) ([]byte, error) { return []byte{1, 2}, nil })
	refused(t, err, "has 2 bytes")
	nothing := func(blob.Hash) ([]byte, error) { return nil, blob.ErrMissing }
	if _, err := m.Load(nothing); !errors.Is(err, blob.ErrMissing) {
		t.Errorf("a missing chunk gives the error %v", err)
	}
}

func TestAHostileManifestIsRefused(t *testing.T) {
	huge := func(m *pretrained.Manifest) {
		for i := range 5 {
			m.Tensors[i].Shape, m.Tensors[i].Chunks = graph.Shape{1 << 32}, make([]blob.Hash, 2048)
		}
	}
	for want, spoil := range map[string]func(m *pretrained.Manifest){
		"format 2":       func(m *pretrained.Manifest) { m.Format = 2 },
		"0 tensors":      func(m *pretrained.Manifest) { m.Tensors = nil },
		"out of order":   func(m *pretrained.Manifest) { slices.Reverse(m.Tensors) },
		"listed twice":   func(m *pretrained.Manifest) { m.Tensors[1] = m.Tensors[0] },
		"must be F32":    func(m *pretrained.Manifest) { m.Tensors[0].Element = codec.I8 },
		"[-96 -32]":      func(m *pretrained.Manifest) { m.Tensors[0].Shape = graph.Shape{-96, -32} },
		"1 to 2^32":      func(m *pretrained.Manifest) { m.Tensors[0].Shape = graph.Shape{1 << 32, 1 << 32, 2} },
		"has 0 chunks":   func(m *pretrained.Manifest) { m.Tensors[0].Chunks = nil },
		"with two sizes": func(m *pretrained.Manifest) { m.Tensors[0].Chunks = m.Tensors[1].Chunks },
		"its name":       func(m *pretrained.Manifest) { m.Tensors[0].Name = "" },
		"the limit is":   huge,
	} {
		m, _ := seeded(t, pretrained.Small["llama"])
		spoil(m)
		_, err := pretrained.DecodeManifest(m.Encode())
		refused(t, err, want)
	}
	m, _ := seeded(t, pretrained.Small["llama"])
	for want, data := range map[string][]byte{
		"canonical":    append(m.Encode(), '\n'),
		"the limit is": make([]byte, pretrained.MaxManifestBytes+1),
		"lists over":   bytes.Repeat([]byte("{},"), 1<<20),
	} {
		_, err := pretrained.DecodeManifest(data)
		refused(t, err, want)
	}
}
