// Package model is a job's network with all that surrounds it: the built-in ones, where
// the weights start, how rows are scaled on their way in, and the files that come out.
//
// A model's weights are one flat vector: its tensors end to end, in the order that the
// network declares them, each row-major in PyTorch's layout.
package model

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/onnx"
	"github.com/assay/assay/internal/engine/random"
)

// A Model never changes once a job has it, and may be shared.
type Model struct {
	*onnx.Model
	Card
	// starts has one for each tensor of a built-in model.
	starts []start
	// loaded overrides where some tensors start.
	loaded map[int]stored
	// match fits those tensors to this model's columns and classes.
	match match
}

// A Card is what it takes to use a trained model, beside its graph and weights.
type Card struct {
	Format int            `json:"format"`
	Data   dataset.Layout `json:"data"`
	// Each input has Shift taken off, and is then divided by Scale. They are empty, or have
	// one value for all, or one for each entry of a row's first axis.
	Shift []float32 `json:"shift,omitempty"`
	Scale []float32 `json:"scale,omitempty"`
	// LabelShift and LabelScale are empty, or have one value for each real label of a row. The model is trained on
	// standardised labels, so a label is its output times LabelScale, plus LabelShift.
	LabelShift []float32 `json:"label_shift,omitempty"`
	LabelScale []float32 `json:"label_scale,omitempty"`
	// Loss is what the outputs were trained for, as a job file names it.
	Loss string `json:"loss"`
}

// Apply adds the model to a graph. The call's rows are as the dataset has them.
func (m *Model) Apply(g *graph.Graph, c onnx.Call) (onnx.Result, error) {
	alongFirstAxis := func(values []float32) graph.Value {
		wide := make([]float64, len(values))
		for i, v := range values {
			wide[i] = float64(v)
		}
		return g.Constants(append(graph.Shape{len(values)}, slices.Repeat([]int{1}, len(m.Data.Shape)-1)...), wide)
	}
	if len(m.Scale) > 0 {
		c.X = g.Div(g.Sub(c.X, alongFirstAxis(m.Shift)), alongFirstAxis(m.Scale))
	}
	return m.Model.Apply(g, c)
}

// A Trial is what lowering a model for inference shows about its graph.
type Trial struct {
	onnx.Result
	// Learns marks the tensors that the output has a gradient for.
	Learns []bool
}

// Trial lowers the model on a batch of this size.
func (m *Model) Trial(batch int) (Trial, error) {
	var g graph.Graph
	tensors := m.Declare(&g, 0)
	result, err := m.Apply(&g, onnx.Call{X: g.Input(1, append(graph.Shape{batch}, m.Data.Shape...)), Tensors: tensors})
	if err != nil {
		return Trial{}, err
	}
	trial := Trial{Result: result}
	for _, gradient := range g.Gradients(g.Sum(result.Y, graph.Axes(0, len(g.Shape(result.Y)))), tensors) {
		trial.Learns = append(trial.Learns, gradient != graph.None)
	}
	return trial, g.Err()
}

// Declare adds the model's tensors to a port.
func (m *Model) Declare(g *graph.Graph, port graph.Port) (tensors []graph.Value) {
	for _, t := range m.Tensors {
		tensors = append(tensors, g.Input(port, t.Shape))
	}
	return tensors
}

// Initial returns the weights that training starts from. In a built-in model each tensor
// draws on a stream of its own, numbered by its position.
func (m *Model) Initial(seed uint64) []float32 {
	weights := m.Weights()
	parts := m.Split(weights)
	for i, part := range parts {
		if t, loaded := m.loaded[i]; loaded {
			t.read(part)
		} else if m.starts != nil {
			m.starts[i](random.Stream{Seed: seed, Slot: uint32(i), Purpose: random.InitialWeights}, part)
		}
	}
	m.fitLoaded(parts)
	return weights
}

// Select marks the tensors that patterns name. A pattern stands for a tensor or for a whole
// module, and * in it for any text. Each must match something.
func (m *Model) Select(patterns []string) ([]bool, error) {
	selected := make([]bool, len(m.Tensors))
	for _, pattern := range patterns {
		expression, err := regexp.Compile(`^` + strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, `.*`) + `($|[./])`)
		found := false
		for i := 0; i < len(m.Tensors) && err == nil; i++ {
			if expression.MatchString(m.Tensors[i].Name) {
				selected[i], found = true, true
			}
		}
		if !found {
			return nil, fmt.Errorf("%.100q names no tensor; they run from %.100q to %.100q", pattern, m.Tensors[0].Name, m.Tensors[len(m.Tensors)-1].Name)
		}
	}
	return selected, nil
}
