// Package model holds a job's network and what surrounds it: the built-in architectures, the initial weights, the
// scaling of input rows, and the exported files.
//
// A model's weights are one flat vector. It holds the tensors one after another, in the order that the network declares
// them, each row-major in PyTorch's layout.
package model

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/onnx"
	"github.com/assay/assay/internal/engine/pretrained"
	"github.com/assay/assay/internal/engine/random"
)

// A Model is a network together with its Card and its initial weights. It never changes once a job uses it, so
// goroutines may share it.
type Model struct {
	*onnx.Model
	Card
	// Pretrained, unless nil, is the network in place of an ONNX graph. See FromPretrained.
	Pretrained *pretrained.Model
	// manifest describes the base of an ONNX file that only declares its frozen tensors, and is nil otherwise.
	manifest *pretrained.Manifest
	// initializers has an initializer for each tensor of a built-in model. It is nil for an imported model.
	initializers []initializer
	// loaded holds the tensors that start from a file's values instead, keyed by their index in Tensors.
	loaded map[int]storedTensor
	// match adapts the loaded tensors to this model's columns and classes.
	match match
}

// A Card holds what is needed to use a trained model besides its graph and weights: the layout of its data, its
// scaling and its loss.
type Card struct {
	Format int            `json:"format"`
	Data   dataset.Layout `json:"data"`
	// Shift is subtracted from each input, and the result is divided by Scale. Both lists are empty, or have one
	// value for all inputs, or have one value for each entry of a row's first axis.
	Shift []float32 `json:"shift,omitempty"`
	Scale []float32 `json:"scale,omitempty"`
	// LabelShift and LabelScale are empty, or have one value for each real label of a row. The model is trained on
	// standardised labels, so a label is its output times LabelScale, plus LabelShift.
	LabelShift []float32 `json:"label_shift,omitempty"`
	LabelScale []float32 `json:"label_scale,omitempty"`
	// Loss names the loss that the model was trained with, as a job file spells it.
	Loss string `json:"loss"`
	// LossOutput names the output that holds the loss, if the model computes its own.
	LossOutput string `json:"loss_output,omitempty"`
	// Reading is nil unless the model was trained on a table, and the job says how that was read.
	Reading *dataset.Reading `json:"reading,omitempty"`
}

// Apply adds the input scaling and the network to a graph. c.X holds unscaled rows, as the dataset stores them.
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
	c.Fields = m.Data.Fields
	return m.Model.Apply(g, c)
}

// rehearsal returns a call like that of an evaluation, for a graph that has the rows x but no labels.
func (m *Model) rehearsal(g *graph.Graph, x graph.Value, tensors []graph.Value) onnx.Call {
	c := onnx.Call{X: x, Tensors: tensors, Loss: m.LossOutput}
	if m.Data.Targets > 0 {
		c.Labels = func() graph.Value { return g.Expand(g.Constant(0), graph.Shape{g.Shape(x)[0], m.Data.Targets}) }
	}
	return c
}

// A Trial holds the facts that are learnt about a model by lowering it to a graph for inference, without running it.
type Trial struct {
	onnx.Result
	// Learns reports, for each tensor, whether the model's output has a gradient with respect to that tensor.
	Learns []bool
}

// Trial lowers the model to a scratch graph for a batch of the given size, and returns what that shows.
func (m *Model) Trial(batch int) (Trial, error) {
	var g graph.Graph
	tensors := m.Declare(&g, 0)
	result, err := m.Apply(&g, m.rehearsal(&g, g.Input(1, append(graph.Shape{batch}, m.Data.Shape...)), tensors))
	if err != nil {
		return Trial{}, err
	}
	trial := Trial{Result: result}
	for _, gradient := range g.Gradients(g.Sum(result.Y, graph.Axes(0, len(g.Shape(result.Y)))), tensors) {
		trial.Learns = append(trial.Learns, gradient != graph.None)
	}
	return trial, g.Err()
}

// Declare declares each of the model's tensors as an input of the graph, on the given port.
func (m *Model) Declare(g *graph.Graph, port graph.Port) (tensors []graph.Value) {
	for _, t := range m.Tensors {
		tensors = append(tensors, g.Input(port, t.Shape))
	}
	return tensors
}

// Initial returns the weights that training starts from. In a built-in model, each tensor draws from its own random
// stream, which is numbered by the tensor's position. A pretrained model must use Start instead.
func (m *Model) Initial(seed uint64) []float32 {
	if m.Pretrained != nil {
		panic("the initial weights of a pretrained model need its base")
	}
	weights := m.Weights()
	parts := m.Split(weights)
	for i, part := range parts {
		if t, loaded := m.loaded[i]; loaded {
			t.read(part)
		} else if m.initializers != nil {
			m.initializers[i](random.Stream{Seed: seed, Slot: uint32(i), Purpose: random.InitialWeights}, part)
		}
	}
	m.fitLoaded(parts)
	return weights
}

// Select reports, for each tensor, whether one of the patterns matches its name. A pattern names a tensor or a whole
// module, and * in a pattern matches any text. A pattern that matches nothing is an error.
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
			return nil, fmt.Errorf("%.100q names no tensor; they run from %.100q to %.100q",
				pattern, m.Tensors[0].Name, m.Tensors[len(m.Tensors)-1].Name)
		}
	}
	return selected, nil
}
