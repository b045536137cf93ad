package onnx

import (
	"errors"
	"fmt"
	"slices"

	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/onnx/onnxpb"
)

func (m *Model) findInputs() error {
	isInitialized := func(input *onnxpb.ValueInfo) bool { return m.initializers[input.GetName()] != nil }
	m.inputs = slices.DeleteFunc(slices.Clone(m.file.GetGraph().GetInput()), isInitialized)
	if len(m.inputs) == 0 {
		return errors.New("the model has no input for the batch of rows")
	}
	return nil
}

// Inputs returns the names of the model's inputs.
func (m *Model) Inputs() []string { return namesOf(m.inputs) }

// Outputs returns the names of the model's outputs.
func (m *Model) Outputs() []string { return namesOf(m.file.GetGraph().GetOutput()) }

func namesOf(values []*onnxpb.ValueInfo) (names []string) {
	for _, v := range values {
		names = append(names, v.GetName())
	}
	return names
}

// quoted lists some names for a message.
func quoted(names []string) string {
	names = slices.Clone(names)
	for i, name := range names {
		names[i] = fmt.Sprintf("%.100q", name)
	}
	return firstFew(names, 8)
}

// bind returns a batch for each of the model's inputs. An input takes the field that has its name. The first input
// takes rows that have no fields, or only one. If the model computes its own loss, one other input takes the labels.
func (m *Model) bind(g *graph.Graph, c Call) (batches []graph.Value, err error) {
	fields, labels := splitFields(g, c.X, c.Fields), c.Labels
	if len(fields) <= 1 && !slices.ContainsFunc(c.Fields, m.takes) {
		fields = map[string]graph.Value{m.inputs[0].GetName(): c.X}
	}
	for _, input := range m.inputs {
		batch, found := fields[input.GetName()]
		if !found && (labels == nil || c.Loss == "") {
			return nil, fmt.Errorf("the model has %d inputs (%s), and the data has none named %.100q; "+
				"name an array for each under dataset.inputs", len(m.inputs), quoted(m.Inputs()), input.GetName())
		} else if !found {
			batch, labels = labels(), nil
		}
		batch, err = fitInput(g, batch, input)
		if err != nil && len(m.inputs) > 1 {
			return nil, fmt.Errorf("the input %.100q: %w", input.GetName(), err)
		} else if err != nil {
			return nil, err
		}
		batches = append(batches, batch)
	}
	// The graph with which a captured module predicts has no use for the fields that only its loss reads.
	for _, f := range c.Fields {
		if len(c.Fields) > 1 && !m.takes(f) && !isCaptured(m.file) {
			return nil, fmt.Errorf("the data has the input %q, and the model takes only %s", f.Name, quoted(m.Inputs()))
		}
	}
	return batches, nil
}

func (m *Model) takes(f dataset.Field) bool { return slices.Contains(m.Inputs(), f.Name) }

// splitFields cuts a batch of rows into a batch for each field, by the field's name.
func splitFields(g *graph.Graph, x graph.Value, fields []dataset.Field) map[string]graph.Value {
	batches, start := map[string]graph.Value{}, 0
	for _, f := range fields {
		rows := g.Shape(x)[0]
		values := g.Slice(g.Reshape(x, graph.Shape{rows, g.Shape(x).Size() / rows}), 1, start, f.Size(), 1)
		batches[f.Name] = g.Reshape(values, slices.Concat(graph.Shape{rows}, f.Shape))
		start += f.Size()
	}
	return batches
}

func elementType(v *onnxpb.ValueInfo) int32 { return v.GetType().GetTensorType().GetElemType() }

// TakesFloats reports whether the model's first input is of a floating-point type.
func (m *Model) TakesFloats() bool { return kindOf(elementType(m.inputs[0])).floating() }

// declaredShape returns the shape that the file declares for an input, with 0 for a length that may vary. It returns
// nil if the file declares no shape.
func declaredShape(input *onnxpb.ValueInfo) (shape graph.Shape) {
	for _, d := range dimensions(input) {
		shape = append(shape, int(min(max(d.GetDimValue(), 0), MaxBytes)))
	}
	return shape
}

// FixedBatch returns the batch size that the file was exported for, or 0 if it takes any.
func (m *Model) FixedBatch() int { return append(declaredShape(m.inputs[0]), 0)[0] }

// fitInput rearranges a batch to the shape that an input declares. It tries the rows unchanged, with their channels
// last as in Keras, flattened, and with axes of length 1 added or dropped.
func fitInput(g *graph.Graph, x graph.Value, input *onnxpb.ValueInfo) (graph.Value, error) {
	if declaredShape(input) == nil || g.Err() != nil {
		return x, g.Err()
	}
	batch, row, want := g.Shape(x)[:1], g.Shape(x)[1:], declaredShape(input)[1:]
	fits := func(want, s graph.Shape) bool {
		return slices.EqualFunc(want, s, func(w, d int) bool { return w == 0 || w == d })
	}
	squeezed := func(s graph.Shape) graph.Shape {
		return slices.DeleteFunc(slices.Clone(s), func(d int) bool { return d == 1 })
	}
	switch {
	case fits(want, row):
		return x, nil
	case len(row) == 3 && fits(want, graph.Shape{row[1], row[2], row[0]}):
		return g.Transpose(x, []int{0, 2, 3, 1}), nil
	case fits(want, graph.Shape{row.Size()}):
		return g.Reshape(x, graph.Shape{batch[0], row.Size()}), nil
	case slices.Equal(squeezed(want), squeezed(row)):
		return g.Reshape(x, slices.Concat(batch, want)), nil
	}
	return graph.None, fmt.Errorf("the model takes rows of shape %.200s, and the data's have the shape %v",
		shapeText(want), row)
}

func shapeText(s graph.Shape) string {
	lengths := make([]any, len(s))
	for i, d := range s {
		lengths[i] = d
		if d == 0 {
			lengths[i] = "any"
		}
	}
	return fmt.Sprint(lengths)
}
