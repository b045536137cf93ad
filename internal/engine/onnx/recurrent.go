package onnx

import (
	"slices"

	"github.com/assay/assay/internal/engine/graph"
)

// These are the numbers of the inputs that RNN, GRU and LSTM share. Only LSTM has the last two.
const (
	inputWeights = iota + 1
	stateWeights
	biases
	sequenceLengths
	firstState
	_ // the first state of the cell
	peepholes
)

// A recurrence is an RNN, GRU or LSTM node that is being unrolled. Both directions advance together, so a state has
// the shape [directions, rows, hidden].
type recurrence struct {
	*node
	steps, rows, hidden int
	backward            []bool // for each direction, whether it starts at the last step
	activations         []graph.Op
	// weights multiplies the state, and has the shape [directions, gates × hidden, hidden]. bias is added to that
	// product, and has the shape [directions, 1, gates × hidden].
	weights, bias graph.Value
}

// A cell returns the states after one step, given the states before it and that step's product of the inputs with
// their weights. The first state is the step's output.
type cell func(input graph.Value, states []graph.Value) []graph.Value

// recurrent returns a recurrent operator with this many gates and states. activations are its default functions.
func recurrent(newCell func(r *recurrence) cell, gates, states int, activations ...graph.Op) operator {
	return filled(3, func(n *node) graph.Value {
		r := newRecurrence(n, activations)
		if r == nil {
			return graph.None
		}
		inputs := r.project(gates)
		if n.failed() {
			return graph.None
		}
		return r.unroll(newCell(r), inputs, r.firstStates(states))
	})
}

// newRecurrence reads a recurrent node's attributes. If they are invalid, it fails the node and returns nil.
func newRecurrence(n *node, activations []graph.Op) *recurrence {
	r := &recurrence{node: n, activations: activations}
	directions := map[string][]bool{"forward": {false}, "reverse": {true}, "bidirectional": {false, true}}
	r.backward = directions[n.stringAttr("direction", "forward")]
	switch {
	case len(n.shape) != 3 || len(n.Shape(n.in(stateWeights))) != 3 || r.backward == nil:
		n.fail("the node needs a known direction, and an input and weights of three axes")
		return nil
	case n.attribute("clip") != nil || n.intAttr("input_forget", 0) != 0:
		n.fail("the attributes clip and input_forget are not supported")
		return nil
	}
	r.steps, r.rows, r.hidden = n.shape[0], n.shape[1], n.Shape(n.in(stateWeights))[2]
	n.along = []int{0, 2}
	if r.rowsFirst() {
		r.steps, r.rows, n.along = r.rows, r.steps, []int{1, 2}
	}
	if names := n.attribute("activations").GetStrings(); names != nil {
		known := map[string]graph.Op{"Sigmoid": graph.Sigmoid, "Tanh": graph.Tanh, "Relu": graph.Relu}
		var listed []graph.Op
		for _, name := range names {
			listed = append(listed, known[string(name)])
		}
		r.activations = listed[:min(len(activations), len(listed))]
		if len(listed) < len(activations) || slices.Contains(listed, "") ||
			!slices.Equal(listed, slices.Repeat(r.activations, len(r.backward))) {
			n.fail("the node's activations must be Sigmoid, Tanh or Relu, and the same in both directions")
			return nil
		}
	}
	return r
}

func (r *recurrence) rowsFirst() bool { return r.intAttr("layout", 0) != 0 }

// inOrder reverses the steps, which are the first axis of x, if the direction runs backward.
func (r *recurrence) inOrder(x graph.Value, direction int) graph.Value {
	if !r.backward[direction] {
		return x
	}
	return r.Slice(x, 0, r.steps-1, r.steps, -1)
}

// byDirection concatenates one tensor for each direction along axis 1, each with its steps in that direction's order.
func (r *recurrence) byDirection(part func(direction int) graph.Value) graph.Value {
	var parts []graph.Value
	for direction := range r.backward {
		parts = append(parts, r.inOrder(part(direction), direction))
	}
	return r.Concat(1, parts...)
}

// project reads the node's weights, and multiplies the inputs of all steps by theirs at once. The result has the shape
// [steps, directions, rows, gates × hidden].
func (r *recurrence) project(gates int) graph.Value {
	directions, width, features, x := len(r.backward), gates*r.hidden, r.shape[2], r.x
	if r.rowsFirst() {
		x = r.moveAxis(x, 0, 1)
	}
	x = r.Reshape(x, graph.Shape{r.steps * r.rows, features})
	weights, bias := r.shaped(inputWeights, directions, width, features), r.Constant(0)
	if r.in(biases) != graph.None {
		bias = r.shaped(biases, directions, 2*width)
	}
	bias = r.Expand(bias, graph.Shape{directions, 2 * width})
	r.weights = r.shaped(stateWeights, directions, width, r.hidden)
	r.bias = r.Reshape(r.Slice(bias, 1, width, width, 1), graph.Shape{directions, 1, width})
	return r.byDirection(func(direction int) graph.Value {
		w := r.Reshape(r.Slice(weights, 0, direction, 1, 1), graph.Shape{width, features})
		b := r.Reshape(r.Slice(r.Slice(bias, 0, direction, 1, 1), 1, 0, width, 1), graph.Shape{width})
		return r.Reshape(r.Gemm(x, w, b, false, true), graph.Shape{r.steps, 1, r.rows, width})
	})
}

func (r *recurrence) firstStates(count int) (states []graph.Value) {
	for input := firstState; input < firstState+count; input++ {
		switch shape := (graph.Shape{len(r.backward), r.rows, r.hidden}); {
		case r.in(input) == graph.None:
			states = append(states, r.Expand(r.Constant(0), shape))
		case r.rowsFirst():
			states = append(states, r.moveAxis(r.shaped(input, shape[1], shape[0], shape[2]), 0, 1))
		default:
			states = append(states, r.shaped(input, shape...))
		}
	}
	return states
}

// unstack returns the entries along the first axis of x. It halves x again and again, because the gradient of a slice
// has the size of the whole tensor, so that one slice of x for each entry would make the backward pass quadratic.
func (n *node) unstack(x graph.Value) []graph.Value {
	if n.failed() {
		return nil
	}
	shape := n.Shape(x)
	if shape[0] == 1 {
		return []graph.Value{n.Reshape(x, shape[1:])}
	}
	half := shape[0] / 2
	return append(n.unstack(n.Slice(x, 0, 0, half, 1)), n.unstack(n.Slice(x, 0, half, shape[0]-half, 1))...)
}

// running returns a mask of the shape [steps, directions, rows, 1], which is 1 at the steps that a row has. It is NaN
// for a row whose length is out of range. It returns graph.None if the node has no sequence_lens.
func (r *recurrence) running() graph.Value {
	if r.in(sequenceLengths) == graph.None {
		return graph.None
	}
	lengths := r.Reshape(r.shaped(sequenceLengths, r.rows), graph.Shape{r.rows, 1})
	step := r.positionsAlong(graph.Shape{r.steps, 1, 1, 1}, 0)
	mask := r.nanUnless(r.within(lengths, 0, r.steps+1), r.less(step, lengths))
	return r.byDirection(func(int) graph.Value { return mask })
}

// unroll applies the cell at every step, and returns the outputs of all steps. The last states become the node's
// further outputs. Outside its length, a row keeps its states and has outputs of zero.
func (r *recurrence) unroll(advance cell, inputs graph.Value, states []graph.Value) graph.Value {
	var outputs, masks []graph.Value
	running := r.running()
	if running != graph.None {
		masks = r.unstack(running)
		inputs = r.where(running, r.Mul(inputs, running), r.Constant(0)) // padding may hold anything
	}
	for step, input := range r.unstack(inputs) {
		if r.failed() {
			break
		}
		next := advance(input, states)
		for i := 0; masks != nil && i < len(next); i++ {
			next[i] = r.where(masks[step], next[i], states[i])
		}
		states = next
		outputs = append(outputs, r.Reshape(states[0], graph.Shape{1, len(r.backward), r.rows, r.hidden}))
	}
	if r.failed() {
		return graph.None
	}
	all := r.Concat(0, outputs...)
	if running != graph.None {
		all = r.Mul(all, running)
	}
	y := r.byDirection(func(direction int) graph.Value { return r.Slice(all, 1, direction, 1, 1) })
	for _, state := range states {
		if r.rowsFirst() {
			state = r.moveAxis(state, 1, 0)
		}
		r.more = append(r.more, value{Value: state, kind: r.out.kind})
	}
	if r.rowsFirst() {
		return r.moveAxis(y, 2, 0)
	}
	return y
}

// gates returns count neighbouring gates from an axis of x, starting at the gate first.
func (r *recurrence) gates(x graph.Value, axis, first, count int) graph.Value {
	return r.Slice(x, axis, first*r.hidden, count*r.hidden, 1)
}

// gate returns one gate from the last axis of x.
func (r *recurrence) gate(x graph.Value, number int) graph.Value { return r.gates(x, 2, number, 1) }

// feedback returns a function that multiplies a state by the weights of some gates, and adds their bias.
func (r *recurrence) feedback(first, count int) func(state graph.Value) graph.Value {
	weights, bias := r.gates(r.weights, 1, first, count), r.gates(r.bias, 2, first, count)
	return func(state graph.Value) graph.Value {
		return r.Add(r.Gemm(state, weights, graph.None, false, true), bias)
	}
}

func plainCell(r *recurrence) cell {
	feedback := r.feedback(0, 1)
	return func(input graph.Value, states []graph.Value) []graph.Value {
		return []graph.Value{r.Map(r.activations[0], r.Add(input, feedback(states[0])))}
	}
}

// gruCell returns the cell of a GRU, whose gates are the update, the reset and the candidate.
func gruCell(r *recurrence) cell {
	toAll, toGates, toCandidate := r.feedback(0, 3), r.feedback(0, 2), r.feedback(2, 1)
	resetsLast := r.intAttr("linear_before_reset", 0) != 0
	if resetsLast {
		toGates = toAll
	}
	return func(input graph.Value, states []graph.Value) []graph.Value {
		state, fed := states[0], toGates(states[0])
		update := r.Map(r.activations[0], r.Add(r.gate(input, 0), r.gate(fed, 0)))
		reset := r.Map(r.activations[0], r.Add(r.gate(input, 1), r.gate(fed, 1)))
		if resetsLast {
			fed = r.Mul(reset, r.gate(fed, 2))
		} else {
			fed = toCandidate(r.Mul(reset, state))
		}
		candidate := r.Map(r.activations[1], r.Add(r.gate(input, 2), fed))
		return []graph.Value{r.Add(candidate, r.Mul(update, r.Sub(state, candidate)))}
	}
}

// lstmCell returns the cell of an LSTM, whose gates are the input, the output, the forget gate and the candidate.
func lstmCell(r *recurrence) cell {
	feedback, peeps := r.feedback(0, 4), graph.None
	if directions := len(r.backward); r.in(peepholes) != graph.None {
		peeps = r.Reshape(r.shaped(peepholes, directions, 3*r.hidden), graph.Shape{directions, 1, 3 * r.hidden})
	}
	return func(input graph.Value, states []graph.Value) []graph.Value {
		sums, memory := r.Add(input, feedback(states[0])), states[1]
		opening := func(gate int) graph.Value {
			sum := r.gate(sums, gate)
			if peeps != graph.None {
				sum = r.Add(sum, r.Mul(r.gate(peeps, gate), memory))
			}
			return r.Map(r.activations[0], sum)
		}
		memory = r.Add(r.Mul(opening(2), memory), r.Mul(opening(0), r.Map(r.activations[1], r.gate(sums, 3))))
		return []graph.Value{r.Mul(opening(1), r.Map(r.activations[2], memory)), memory}
	}
}
