package model

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/assay/assay/internal/codec"
	"github.com/assay/assay/internal/onnx"
)

const (
	// cardKey is where an ONNX file's metadata has the Card, as JSON.
	cardKey    = "assay"
	cardFormat = 1
	// unfoldedKey is where a safetensors file's metadata has the first layer as it was
	// trained, if that differs. Folding rounds, and the model's hash must stay checkable.
	unfoldedKey = "assay_unfolded"
)

// folds reports whether the exported first layer does the scaling itself, so that it takes a
// table's values as they are.
func (m *Model) folds() bool { return m.starts != nil && m.Data.Columns != nil && m.Scale != nil }

// eachWeight visits the weights of a dense layer, with their input's shift and scale, and
// adds what it returns to their bias.
func (m *Model) eachWeight(weight, bias []float32, visit func(w *float32, shift, scale float64) float64) {
	inputs := len(weight) / len(bias)
	for row := range bias {
		sum := float64(bias[row])
		for i := range inputs {
			sum += visit(&weight[row*inputs+i], float64(m.Shift[i%len(m.Shift)]), float64(m.Scale[i%len(m.Scale)]))
		}
		bias[row] = float32(sum)
	}
}

func (m *Model) unfold(weight, bias []float32) {
	m.eachWeight(weight, bias, func(w *float32, shift, scale float64) float64 {
		raw := float64(*w)
		*w = float32(raw * scale)
		return float64(raw * shift)
	})
}

// exported returns the weights and the card that the files get.
func (m *Model) exported(weights []float32) ([]float32, Card) {
	card := m.Card
	if card.Format = cardFormat; !m.folds() {
		return weights, card
	}
	weights, card.Shift, card.Scale = slices.Clone(weights), nil, nil
	parts := m.Split(weights)
	m.eachWeight(parts[0], parts[1], func(w *float32, shift, scale float64) float64 {
		*w = float32(float64(*w) / scale)
		return -float64(float64(*w) * shift)
	})
	return weights, card
}

// Safetensors returns the weights as a file that load_state_dict takes.
func (m *Model) Safetensors(weights []float32) []byte {
	metadata := map[string]string{"format": "pt"}
	if m.folds() {
		metadata[unfoldedKey] = base64.StdEncoding.EncodeToString(codec.Bytes(slices.Concat(m.Split(weights)[:2]...)))
	}
	exported, _ := m.exported(weights)
	return m.encodeSafetensors(exported, metadata)
}

// FromSafetensors is the reverse of Safetensors. It takes only a file that that wrote.
func (m *Model) FromSafetensors(file []byte) (weights []float32, ok bool) {
	s, err := parseSafetensors(file)
	if err != nil {
		return nil, false
	}
	var metadata map[string]string
	_ = json.Unmarshal(s.header[metadataKey], &metadata) // the comparison below finds any flaw
	unfolded, _ := base64.StdEncoding.DecodeString(metadata[unfoldedKey])
	weights = make([]float32, m.Size())
	copy(codec.Bytes(weights), s.body)
	copy(codec.Bytes(weights), unfolded)
	return weights, bytes.Equal(file, m.Safetensors(weights))
}

// ONNX returns the model as a file for inference.
func (m *Model) ONNX(weights []float32) []byte {
	weights, card := m.exported(weights)
	text, err := json.Marshal(card)
	if err != nil {
		panic(err) // its numbers are finite
	}
	return m.Encode(weights, cardKey, string(text))
}

// FromONNX is the reverse of ONNX. The model starts from the file's weights.
func FromONNX(file []byte) (*Model, error) {
	m, err := onnx.Parse(file)
	if err != nil {
		return nil, err
	}
	var card Card
	if json.Unmarshal([]byte(m.Metadata(cardKey)), &card) != nil {
		return nil, errors.New("it does not say how its inputs are read; give the model.onnx that Assay wrote")
	} else if card.Format != cardFormat {
		return nil, fmt.Errorf("it has format %d, and this version of Assay reads format %d", card.Format, cardFormat)
	}
	return Import(m, card), card.Data.Validate()
}
