package graph

// A layer is the range of nodes that one call of Graph.Layer or Graph.Cheap added.
type layer struct{ from, to Value }

// Layer calls build, which adds one layer of a network to the graph. Under Recompute, only the tensors that enter the
// layer are kept for the backward pass. Layers must not be nested.
func (g *Graph) Layer(build func()) {
	from := Value(len(g.nodes))
	build()
	g.layers = append(g.layers, layer{from, Value(len(g.nodes))})
}

// Cheap calls build, which adds operators that cost less to compute again in the backward pass than their intermediate
// tensors cost to keep. That changes no bit. Calls of Cheap must not be nested, but may lie within a Layer.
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
}

func (g *Graph) newRecomputation() recomputation {
	if g.Recompute {
		return recomputation{Graph: g, layers: g.layers}
	}
	return recomputation{Graph: g, layers: g.cheap}
}

// value returns the node from which the backward pass reads the tensor v, and that tensor's operands. The result is
// None if the graph has no room for a copy.
func (r *recomputation) value(v Value) Value {
	for len(r.layers) > 0 && v < r.layers[len(r.layers)-1].from {
		r.layers, r.copies = r.layers[:len(r.layers)-1], nil
	}
	if len(r.layers) == 0 || v >= r.layers[len(r.layers)-1].to {
		return v
	}
	current := r.layers[len(r.layers)-1]
	if r.copies == nil {
		r.repeat(current)
	}
	return r.copies[v-current.from]
}

// repeat adds a second copy of a layer's nodes to the graph. Plan drops the copies that no gradient reads.
func (r *recomputation) repeat(l layer) {
	for v := l.from; v < l.to; v++ {
		n := r.nodes[v]
		if len(n.inputs) == 0 {
			r.copies = append(r.copies, v)
			continue
		}
		inputs := make([]Value, len(n.inputs))
		for i, x := range n.inputs {
			inputs[i] = x
			if x >= l.from {
				inputs[i] = r.copies[x-l.from]
			}
		}
		r.copies = append(r.copies, r.add(n.op, n.attr, n.shape, inputs...))
	}
}
