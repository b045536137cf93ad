package pretrained

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/random"
)

// checkpointOf returns the parameters that a checkpoint of a config holds, sorted by name. They include no classifier.
func checkpointOf(config []byte) ([]Parameter, codec.Element, error) {
	c, err := ParseConfig(config)
	if err != nil {
		return nil, "", err
	}
	parameters, err := c.parameters(2)
	parameters = slices.DeleteFunc(parameters, func(p Parameter) bool { return p.role == head })
	slices.SortFunc(parameters, func(a, b Parameter) int { return strings.Compare(a.Name, b.Name) })
	return parameters, c.Element, err
}

// Outline returns a manifest that has the tensors of a config, with hashes that name no real chunks. It serves to plan
// and to quote a job before the checkpoint is downloaded.
func Outline(config []byte) (*Manifest, error) {
	parameters, element, err := checkpointOf(config)
	if err != nil {
		return nil, err
	}
	var tensors []Tensor
	for _, p := range parameters {
		t := Tensor{Name: p.Name, Element: element, Shape: p.Shape}
		for i := range t.chunkCount() {
			t.Chunks = append(t.Chunks, blob.Sum(fmt.Appendf(nil, "outline %s %d", p.Name, i)))
		}
		tensors = append(tensors, t)
	}
	return NewManifest(config, tensors)
}

// Seeded returns a base with random weights for a config, which depend only on the config and the seed.
func Seeded(config string, seed uint64) (*Manifest, *graph.Base, error) {
	parameters, element, err := checkpointOf([]byte(config))
	if err != nil {
		return nil, nil, err
	}
	var tensors []Tensor
	base := new(graph.Base)
	for i, p := range parameters {
		data := noise(p, element, random.Stream{Seed: seed, Slot: uint32(i), Purpose: random.InitialWeights})
		tensors, base.Tensors = append(tensors, NewTensor(p.Name, element, p.Shape, data)), append(base.Tensors, data)
	}
	m, err := NewManifest([]byte(config), tensors)
	if err != nil {
		return nil, nil, err
	}
	base.ID = m.Hash()
	return m, base, nil
}

// noise returns the bytes of random values for a parameter, of a size that keeps activations near 1. Each value is one
// of 256 evenly spaced levels, so that a billion values take only seconds.
func noise(p Parameter, e codec.Element, s random.Stream) []byte {
	centre, bound := 0.0, 0.2
	switch p.kind {
	case gain:
		centre = 1
	case embedding, matrix:
		bound = math.Sqrt(3 / float64(p.Shape[1]))
	case transposedMatrix:
		bound = math.Sqrt(3 / float64(p.Shape[0]))
	case bias:
	}
	var words [256]uint32
	for i := range words {
		level := float32(centre + float64(bound*(float64(i)-127.5))/128)
		words[i] = binary.LittleEndian.Uint32(append(Narrow(e, []float32{level}), 0, 0))
	}
	count, size := p.Shape.Size(), e.Bytes()
	data := make([]byte, (count+16)*size+2) // Whole blocks and whole words may overshoot the end.
	for at, i := 0, uint32(0); at < count*size; i++ {
		for _, picks := range s.Block(i) {
			for range 4 {
				binary.LittleEndian.PutUint32(data[at:], words[byte(picks)])
				at, picks = at+size, picks>>8
			}
		}
	}
	return data[:count*size]
}
