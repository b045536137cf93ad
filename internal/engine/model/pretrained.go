package model

import (
	"fmt"
	"maps"
	"slices"

	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/onnx"
	"github.com/assay/assay/internal/engine/pretrained"
)

// FromPretrained returns the Model whose weights are the trained part of a pretrained model. It has no ONNX graph, so
// only its Tensors, its Card and its safetensors file mean anything beside Pretrained.
func FromPretrained(p *pretrained.Model, c Card) *Model {
	m := &Model{Model: new(onnx.Model), Card: c, Pretrained: p}
	for _, t := range p.Trained {
		m.Tensors = append(m.Tensors, onnx.Tensor{Name: t.Name, Shape: t.Shape})
	}
	return m
}

// Start returns the weights that training starts from. A pretrained model fetches the chunks of the tensors that it
// trains, and no other model fetches anything.
func (m *Model) Start(seed uint64, fetch dataset.Fetch) ([]float32, error) {
	if m.Pretrained == nil {
		return m.Initial(seed), nil
	}
	weights := make([]float32, m.Size())
	parts := m.Split(weights)
	if len(m.loaded) < len(parts) {
		if err := m.Pretrained.Initialize(parts, seed, fetch); err != nil {
			return nil, err
		}
	}
	for i, t := range m.loaded {
		t.read(parts[i])
	}
	return weights, nil
}

// StartFromAdapter makes a pretrained model start from the tensors of PEFT's adapter_model.safetensors. The file must
// hold every factor of the adapter, and nothing that the model does not train. An encoder's head may be absent.
func (m *Model) StartFromAdapter(file []byte) error {
	s, err := parseSafetensors(file)
	if err != nil {
		return err
	}
	absent, unknown := make([]bool, len(m.Tensors)), maps.Clone(s.header)
	delete(unknown, metadataKey)
	for i, t := range m.Pretrained.Trained {
		absent[i] = !t.IsFactor && s.header[t.Name] == nil
		delete(unknown, t.Name)
	}
	if len(unknown) > 0 {
		return fmt.Errorf("the file has the tensor %.200q, which this model does not train",
			slices.Min(slices.Collect(maps.Keys(unknown))))
	}
	return m.load(s, absent, "")
}
