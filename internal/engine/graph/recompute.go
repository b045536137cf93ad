package graph

import "slices"

// A layer is the range of nodes that one call of Graph.Layer or Graph.Cheap added.
type layer struct{ from, to Value }

func (l layer) holds(v Value) bool { return l.from <= v && v < l.to }

// Layer calls build, which adds one layer of a network to the graph. Under Recompute, only the tensors that enter the
// layer are kept for the backward pass. Layers must not be nested.
func (g *Graph) Layer(build func()) {
	from := Value(len(g.nodes))
	build()
	g.layers = append(g.layers, layer{from, Value(len(g.nodes))})
}

// Cheap calls build, which adds operators that cost less to compute again in the backward pass than their tensors cost
// to keep. That changes no bit. Calls of Cheap must not be nested, but may lie within a Layer.
func (g *Graph) Cheap(build func()) {
	from := Value(len(g.nodes))
	build()
	g.cheap = append(g.cheap, layer{from, Value(len(g.nodes))})
}

// A recomputation gives a backward pass the tensors of the forward pass. It must be asked for them from last to first.
type recomputation struct {
	*Graph
	layers []layer // the layers that the backward pass has not yet left
	copies []Value // the second copy of each node of the last of those layers, or nil if none has been made
	// results is a third copy of a cheap layer, for the gradients of the nodes that follow it. Sharing copies would
	// store the intermediate tensors, which the layer's own gradient can compute in passing.
	results []Value
}

func (g *Graph) newRecomputation() recomputation {
	if g.Recompute {
		return recomputation{Graph: g, layers: g.layers}
	}
	return recomputation{Graph: g, layers: g.cheap}
}

// node returns the operands and the result that the backward pass reads for the node v. The result is None if the graph
// has no room for a copy.
func (r *recomputation) node(v Value) (n node, result Value) {
	for len(r.layers) > 0 && v < r.layers[len(r.layers)-1].from {
		r.layers, r.copies, r.results = r.layers[:len(r.layers)-1], nil, nil
	}
	n, result = r.nodes[v], v
	if len(r.layers) == 0 {
		return n, result
	}
	switch current := r.layers[len(r.layers)-1]; {
	case current.holds(v):
		if r.copies == nil {
			r.copies = r.repeat(current)
		}
		n.inputs, result = current.redirect(n.inputs, r.copies), r.copies[v-current.from]
	case !r.Recompute && slices.ContainsFunc(n.inputs, current.holds):
		if r.results == nil {
			r.results = r.repeat(current)
		}
		n.inputs = current.redirect(n.inputs, r.results)
	}
	if r.err != nil {
		return n, None
	}
	return n, result
}

// repeat adds a copy of a layer's nodes to the graph. Plan drops the copies that no gradient reads.
func (g *Graph) repeat(l layer) (copies []Value) {
	for v := l.from; v < l.to; v++ {
		if n := g.nodes[v]; len(n.inputs) == 0 {
			copies = append(copies, v)
		} else {
			copies = append(copies, g.add(n.op, n.attr, n.shape, l.redirect(n.inputs, copies)...))
		}
	}
	return copies
}

// redirect returns a list of operands in which those from the layer are replaced by their copies.
func (l layer) redirect(operands, copies []Value) []Value {
	operands = slices.Clone(operands)
	for i, x := range operands {
		if l.holds(x) {
			operands[i] = copies[x-l.from]
		}
	}
	return operands
}
