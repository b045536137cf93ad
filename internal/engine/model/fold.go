package model

import (
	"slices"

	"github.com/assay/assay/internal/engine/codec"
)

// The exported files of a built-in model have a table's input scaling folded into the first layer, and the label
// scaling folded into the last layer. The weights then mean the same in any program that loads them. Both layers are
// dense, and each has its bias right after its weights.

func (m *Model) foldsInputs() bool {
	return m.initializers != nil && m.Data.Columns != nil && m.Scale != nil
}

func (m *Model) foldsLabels() bool { return m.initializers != nil && m.LabelScale != nil }

// eachWeight calls visit for every weight of a dense layer, with the index of the input that the weight multiplies.
// It adds the result of each call to the bias of the weight's output.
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

// folded returns the weights with the scaling folded in, as the exported files hold them, and a card that has only
// the scaling that could not be folded.
func (m *Model) folded(weights []float32) ([]float32, Card) {
	if m.foldsInputs() || m.foldsLabels() {
		weights = slices.Clone(weights)
	}
	return weights, m.fold(m.Split(weights))
}

// fold folds the scaling into the tensors in place, and returns the card that folded describes. It touches only the
// tensors that isFolded names, so the others may be nil.
func (m *Model) fold(parts [][]float32) Card {
	card := m.Card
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
	return card
}

// unfold takes the scaling back out of the tensors that were loaded from a file. It is the inverse of folded.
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

// isFolded reports whether folding changes the tensor with this index.
func (m *Model) isFolded(tensor int) bool {
	return tensor < 2 && m.foldsInputs() || tensor >= len(m.Tensors)-2 && m.foldsLabels()
}

// foldedParts returns the bytes of the tensors that folding changes, without copying.
func (m *Model) foldedParts(weights []float32) (changed [][]byte) {
	for i, part := range m.Split(weights) {
		if m.isFolded(i) {
			changed = append(changed, codec.Bytes(part))
		}
	}
	return changed
}
