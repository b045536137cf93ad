package model

import (
	"slices"

	"github.com/assay/assay/internal/engine/codec"
)

// A built-in model's files have a table's scaling folded into the first layer, and the labels' into the last. The
// weights then mean the same in any program that loads them. Both layers are dense, with the bias after the weights.

func (m *Model) foldsInputs() bool { return m.starts != nil && m.Data.Columns != nil && m.Scale != nil }

func (m *Model) foldsLabels() bool { return m.starts != nil && m.LabelScale != nil }

// eachWeight visits the weights of a dense layer, with the number of their input, and adds what the visit returns
// to their bias.
func eachWeight(weight, bias []float32, visit func(w *float32, input int) float64) {
	inputs := len(weight) / len(bias)
	for row := range bias {
		sum := float64(bias[row])
		for i := range inputs {
			sum += visit(&weight[row*inputs+i], i)
		}
		bias[row] = float32(sum)
	}
}

func (m *Model) inputScaling(input int) (shift, scale float64) {
	return float64(m.Shift[input%len(m.Shift)]), float64(m.Scale[input%len(m.Scale)])
}

// folded returns the weights that the files get, and the card with the scaling that is left to do.
func (m *Model) folded(weights []float32) ([]float32, Card) {
	card := m.Card
	if m.foldsInputs() || m.foldsLabels() {
		weights = slices.Clone(weights)
	}
	parts := m.Split(weights)
	if m.foldsInputs() {
		card.Shift, card.Scale = nil, nil
		eachWeight(parts[0], parts[1], func(w *float32, input int) float64 {
			shift, scale := m.inputScaling(input)
			*w = float32(float64(*w) / scale)
			return -float64(float64(*w) * shift)
		})
	}
	if m.foldsLabels() {
		card.LabelShift, card.LabelScale = nil, nil
		weight, bias := parts[len(parts)-2], parts[len(parts)-1]
		for i := range weight {
			weight[i] *= m.LabelScale[i/(len(weight)/len(bias))]
		}
		for i := range bias {
			bias[i] = float32(float64(float64(bias[i])*float64(m.LabelScale[i])) + float64(m.LabelShift[i]))
		}
	}
	return weights, card
}

// unfold is the reverse of folded, for the tensors that have been loaded from a file.
func (m *Model) unfold(parts [][]float32) {
	last := len(parts) - 1
	if m.isLoaded(last-1) && m.foldsLabels() {
		for i := range parts[last-1] {
			parts[last-1][i] /= m.LabelScale[i/(len(parts[last-1])/len(parts[last]))]
		}
	}
	if m.isLoaded(last) && m.foldsLabels() {
		for i, bias := range parts[last] {
			parts[last][i] = float32((float64(bias) - float64(m.LabelShift[i])) / float64(m.LabelScale[i]))
		}
	}
	if m.isLoaded(0) && m.foldsInputs() {
		eachWeight(parts[0], parts[1], func(w *float32, input int) float64 {
			shift, scale := m.inputScaling(input)
			raw := float64(*w)
			*w = float32(raw * scale)
			return float64(raw * shift)
		})
	}
}

func (m *Model) isLoaded(tensor int) bool {
	_, loaded := m.loaded[tensor]
	return loaded
}

// foldedParts returns the bytes of the tensors that folding changes, without copying.
func (m *Model) foldedParts(weights []float32) (changed [][]byte) {
	parts := m.Split(weights)
	for i, part := range parts {
		if i < 2 && m.foldsInputs() || i >= len(parts)-2 && m.foldsLabels() {
			changed = append(changed, codec.Bytes(part))
		}
	}
	return changed
}
