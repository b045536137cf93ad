package model

import (
	"errors"
	"fmt"
	"slices"

	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/onnx"
)

// A LookupCheck finds the ids in a row that are out of range for the embedding tables in which a model looks them up.
// Such an id gives NaN, which would be mistaken for divergence. Close the LookupCheck after use.
type LookupCheck struct {
	graph.Program
	tables      []onnx.Lookup
	counts      []int // the number of indices looked up in each table
	rows, found []float32
}

// These are the ports of a LookupCheck's program.
const (
	rowsPort graph.Port = iota
	weightPort
)

// NewLookupCheck returns a check of the model's lookups whose indices are cheap to compute and depend on the input
// row alone. It returns nil if the model has no such lookup.
func (m *Model) NewLookupCheck(backend graph.Backend) (*LookupCheck, error) {
	var g graph.Graph
	call := m.rehearsal(&g, g.Input(rowsPort, append(graph.Shape{m.SmallBatch()}, m.Data.Shape...)), nil)
	weight := g.Input(weightPort, graph.Shape{}) // one scalar stands in for all the weights
	call.StandIn = func(shape graph.Shape) graph.Value { return g.Expand(weight, shape) }
	for _, t := range m.Tensors {
		call.Tensors = append(call.Tensors, g.Expand(weight, t.Shape))
	}
	result, err := m.Apply(&g, call)
	if err != nil {
		return nil, err
	}
	var (
		c                           LookupCheck
		indices                     []graph.Value
		fromRows, fromWeights, used = g.ComputedFrom(call.X), g.ComputedFrom(weight), g.Needed(result.Y)
	)
	for _, lookup := range result.Lookups {
		if fromRows[lookup.Indices] && !fromWeights[lookup.Indices] && used[lookup.Indices] {
			c.tables, c.counts = append(c.tables, lookup), append(c.counts, g.Shape(lookup.Indices).Size())
			indices = append(indices, lookup.Indices)
		}
	}
	if indices == nil {
		return nil, nil
	}
	plan, err := g.Plan(indices...)
	if err != nil {
		return nil, err
	}
	// A coordinator runs this check on a stranger's data before anything is paid, so the check may cost little more
	// than reading the data.
	const mostPerInput = 256
	if plan.Operations+uint64(plan.ArenaSize+plan.ResultSize) > mostPerInput*uint64(plan.PortSizes[rowsPort]) {
		return nil, nil
	}
	c.rows, c.found = make([]float32, plan.PortSizes[rowsPort]), make([]float32, plan.ResultSize)
	c.Program, err = backend.Load(plan)
	if err != nil {
		return nil, err
	}
	return &c, c.Set(weightPort, []float32{0})
}

// Check returns an error that names the first id in the row that is out of range for its table.
func (c *LookupCheck) Check(row []float32) error {
	for place := range slices.Chunk(c.rows, len(row)) {
		copy(place, row)
	}
	if err := errors.Join(c.Set(rowsPort, c.rows), c.Run(c.found)); err != nil {
		return err
	}
	found := c.found
	for i, table := range c.tables {
		for _, id := range found[:c.counts[i]] {
			if graph.Entry(float64(id), table.Entries) < 0 {
				return fmt.Errorf("the row has the id %.9g, and the table %.100q has %d rows, for the ids 0 to %d",
					id, table.Table, table.Entries, table.Entries-1)
			}
		}
		found = found[c.counts[i]:]
	}
	return nil
}
