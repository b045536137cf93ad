package model

import (
	"math"
	"slices"
	"testing"

	"github.com/assay/assay/internal/engine/dataset"
)

// outputs computes a linear model's outputs for a row of raw values, given in the order of the model's columns.
func outputs(m *Model, weights []float32, row ...float64) (scores []float64) {
	parts := m.Split(weights)
	for i, bias := range parts[1] {
		score := float64(bias)
		for k, x := range row {
			scaled := (x - m.Data.Offsets[k] - float64(m.Shift[k])) / float64(m.Scale[k])
			score += float64(parts[0][i*len(row)+k]) * scaled
		}
		if m.LabelScale != nil {
			score = score*float64(m.LabelScale[i]) + float64(m.LabelShift[i])
		}
		scores = append(scores, score)
	}
	return scores
}

func TestWeightsMeanTheSameInAJobWithOtherOrdersAndScales(t *testing.T) {
	linear := func(card Card, offsets []float64, classes []string, columns ...string) *Model {
		card.Data = dataset.Layout{
			Shape: []int{2}, Storage: dataset.Float32, Targets: 1, Classes: classes, Offsets: offsets,
			Columns: []dataset.Column{{Name: columns[0]}, {Name: columns[1]}},
		}
		m, err := Build(MLP{}, card, max(len(classes), 1))
		if err != nil {
			t.Fatal(err)
		}
		return m
	}
	for _, classes := range [][2][]string{{{"a", "b", "c"}, {"c", "a", "b"}}, {}} {
		was := Card{Shift: []float32{1, 2}, Scale: []float32{3, 4}}
		is := Card{Shift: []float32{-5, 6}, Scale: []float32{7, 0.5}}
		if classes[0] == nil {
			was.LabelShift, was.LabelScale = []float32{100}, []float32{20}
			is.LabelShift, is.LabelScale = []float32{90}, []float32{8}
		}
		earlier := linear(was, []float64{1.7e12, 0}, classes[0], "time", "size")
		later := linear(is, []float64{0, 1.7e12 + 16}, classes[1], "size", "time")
		weights := earlier.Initial(3)
		file := earlier.Safetensors(weights)
		if back, ok := earlier.FromSafetensors(file); !ok || !slices.Equal(back, weights) {
			t.Error("the file does not give its weights back")
		}
		if err := later.StartFrom(file, make([]bool, 2)); err != nil {
			t.Fatal(err)
		}
		want, got := outputs(earlier, weights, 1.7e12+9, 5), outputs(later, later.Initial(1), 5, 1.7e12+9)
		if classes[0] != nil {
			want = []float64{want[2], want[0], want[1]}
		}
		if !slices.EqualFunc(got, want, func(a, b float64) bool { return math.Abs(a-b) < 1e-4 }) {
			t.Errorf("classes %v: got %v, want %v", classes, got, want)
		}
	}
}
