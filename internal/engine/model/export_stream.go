package model

import (
	"bytes"
	"encoding/base64"
	"io"

	"github.com/assay/assay/internal/engine/codec"
)

// Safetensors returns the weights as a safetensors file that PyTorch's load_state_dict accepts.
func (m *Model) Safetensors(weights []float32) []byte {
	const headerRoom = 1 << 16
	whole := bytes.NewBuffer(make([]byte, 0, 4*len(weights)+headerRoom))
	file, _ := m.SafetensorsFrom(bytes.NewReader(codec.Bytes(weights))) // memory can always be read
	_, _ = whole.ReadFrom(file)
	return whole.Bytes()
}

// SafetensorsFrom is like Safetensors, but reads the bytes of the flat weight vector only as the file is read. The
// reader that it returns does not keep the model alive.
func (m *Model) SafetensorsFrom(weights io.ReaderAt) (io.Reader, error) {
	return m.safetensorsFrom(weights, cardFormat)
}

// SafetensorsMemory returns about how many bytes SafetensorsFrom holds in memory, apart from the names of the tensors.
func (m *Model) SafetensorsMemory() (size int64) {
	// A folded tensor is held as it is and as it was, and its text is copied a few times on the way into the header.
	const foldedCopies = 10
	for i, t := range m.Tensors {
		if m.isFolded(i) {
			size += foldedCopies * 4 * int64(t.Shape.Size())
		}
	}
	for _, b := range m.Buffers {
		size += int64(len(b.Data))
	}
	return size
}

// safetensorsFrom returns a safetensors file in the given format. Its body starts with the flat weight vector, and the
// model's buffers follow.
func (m *Model) safetensorsFrom(weights io.ReaderAt, format int) (io.Reader, error) {
	var (
		h        safetensorsHeader
		body     []io.Reader
		unfolded []byte
		parts    = make([][]float32, len(m.Tensors))
	)
	for i, t := range m.Tensors {
		var tensor io.Reader = io.NewSectionReader(weights, int64(h.end), 4*int64(t.Shape.Size()))
		if m.isFolded(i) {
			parts[i] = make([]float32, t.Shape.Size())
			if _, err := io.ReadFull(tensor, codec.Bytes(parts[i])); err != nil {
				return nil, err
			}
			unfolded, tensor = append(unfolded, codec.Bytes(parts[i])...), bytes.NewReader(codec.Bytes(parts[i]))
		}
		h.add(t.Name, codec.F32, t.Shape)
		body = append(body, tensor)
	}
	for _, b := range m.Buffers {
		h.add(b.Name, b.Element, b.Shape)
		body = append(body, bytes.NewReader(b.Data))
	}
	card, metadata := m.fold(parts), map[string]string{"format": "pt"}
	if unfolded != nil {
		metadata[unfoldedKey] = base64.StdEncoding.EncodeToString(unfolded)
	}
	if format > firstFormat {
		metadata[cardKey] = card.text(format)
	}
	return io.MultiReader(bytes.NewReader(h.encode(metadata)), io.MultiReader(body...)), nil
}
