package model

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/onnx"
	"github.com/assay/assay/internal/engine/pretrained"
)

// BaseFile is the name of the safetensors file from which an exported ONNX file reads the tensors of its base.
const BaseFile = "model.base.safetensors"

// BaseManifest describes the base of a pretrained model, or of an ONNX file that only declares its frozen tensors. It
// returns nil for any other model.
func (m *Model) BaseManifest() *pretrained.Manifest {
	if m.Pretrained != nil {
		return m.Pretrained.Base
	}
	return m.manifest
}

// SetBaseManifest gives an ONNX model the base that holds the frozen tensors which its file declares.
func (m *Model) SetBaseManifest(base *pretrained.Manifest) error {
	if !m.NeedsBase() {
		return errors.New("the ONNX file holds all of its tensors, and so takes no base")
	}
	m.manifest = base
	var tensors []onnx.BaseTensor
	offset := len(m.BaseHeader())
	for _, t := range base.Tensors {
		if t.Element != codec.F32 {
			return fmt.Errorf("the base's tensor %q is %s, and must be F32", t.Name, t.Element)
		}
		tensors = append(tensors, onnx.BaseTensor{Name: t.Name, Shape: t.Shape, Offset: offset})
		offset += t.Bytes()
	}
	return m.UseBase(base.Hash().String(), BaseFile, tensors)
}

// BaseHeader returns the bytes of BaseFile that come before its first tensor.
func (m *Model) BaseHeader() []byte {
	var h safetensorsHeader
	for _, t := range m.manifest.Tensors {
		h.add(t.Name, t.Element, t.Shape)
	}
	return h.encode(map[string]string{"format": "pt"})
}

// WriteBase writes BaseFile, and holds only one chunk at a time.
func (m *Model) WriteBase(w io.Writer, fetch dataset.Fetch) error {
	if _, err := w.Write(m.BaseHeader()); err != nil {
		return err
	}
	for _, t := range m.manifest.Tensors {
		for _, hash := range t.Chunks {
			chunk, err := fetch(hash)
			if err == nil {
				_, err = w.Write(chunk)
			}
			if err != nil {
				return fmt.Errorf("saving the base's tensor %q: %w", t.Name, err)
			}
		}
	}
	return nil
}

// checkAgainstBase returns an error if a file of weights has other values for a tensor than the base has.
func (m *Model) checkAgainstBase(s safetensors) error {
	if m.manifest == nil {
		return nil
	}
	for _, own := range m.manifest.Tensors {
		t, err := s.tensor(own.Name, own.Shape)
		if err == nil && t.Element == own.Element &&
			!slices.Equal(pretrained.NewTensor(own.Name, t.Element, t.Shape, t.data).Chunks, own.Chunks) {
			return fmt.Errorf("the file's frozen tensor %.100q differs from that of the model's base", own.Name)
		}
	}
	return nil
}
