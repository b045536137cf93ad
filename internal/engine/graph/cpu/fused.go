package cpu

import (
	"slices"
	"sync"

	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/kernel"
)

// A Fused step runs all its instructions on one chunk of values before the next, so that intermediate values stay in
// the L1 cache.
const (
	chunk        = 1024
	maxCycle     = 16 * chunk // a repeating input up to this long is written out once
	maxRegisters = graph.MaxFusedInputs + graph.MaxInstructions
)

type registers struct {
	slots  [maxRegisters][chunk]float32
	cycles [graph.MaxFusedInputs][maxCycle + chunk]float32
}

var registerFiles = sync.Pool{New: func() any { return new(registers) }}

type instruction func(e *kernel.Engine, dst, a, b, c []float32)

func unary(run func(e *kernel.Engine, dst, a []float32)) instruction {
	return func(e *kernel.Engine, dst, a, _, _ []float32) { run(e, dst, a) }
}

func binary(run func(e *kernel.Engine, dst, a, b []float32)) instruction {
	return func(e *kernel.Engine, dst, a, b, _ []float32) { run(e, dst, a, b) }
}

var instructions = map[graph.Op]instruction{
	graph.Add:      binary((*kernel.Engine).Add),
	graph.Sub:      binary((*kernel.Engine).Sub),
	graph.Mul:      binary((*kernel.Engine).Mul),
	graph.Div:      binary((*kernel.Engine).Div),
	graph.Less:     binary((*kernel.Engine).Less),
	graph.Equal:    binary((*kernel.Engine).Equal),
	graph.Where:    (*kernel.Engine).Where,
	graph.Relu:     unary((*kernel.Engine).Relu),
	graph.ReluGrad: binary((*kernel.Engine).ReluGrad),
	graph.Floor:    unary((*kernel.Engine).Floor),
	graph.Sqrt:     unary((*kernel.Engine).Sqrt),
	graph.Exp:      unary((*kernel.Engine).Exp),
	graph.Log:      unary((*kernel.Engine).Log),
	graph.Tanh:     unary((*kernel.Engine).Tanh),
	graph.Erf:      unary((*kernel.Engine).Erf),
	graph.Sigmoid:  unary((*kernel.Engine).Sigmoid),
	graph.Sin:      unary((*kernel.Engine).Sin),
	graph.Cos:      unary((*kernel.Engine).Cos),

	graph.Remainder:  binary((*kernel.Engine).Remainder),
	graph.ToFloat16:  unary((*kernel.Engine).ToFloat16),
	graph.ToBfloat16: unary((*kernel.Engine).ToBfloat16),
}

// withScalar has the operators that can take their second operand as one value. A short input that is written out in
// full would crowd the L1 cache.
var withScalar = map[graph.Op]func(e *kernel.Engine, dst, a []float32, s float32){
	graph.Add: (*kernel.Engine).AddScalar,
	graph.Mul: (*kernel.Engine).MulScalar,
	graph.Div: (*kernel.Engine).DivScalar,
}

// leastForPrefetch is the number of instructions from which a step computes for long enough to hide its reading.
const leastForPrefetch = 4

// A fusion is a Fused step that has been made ready to run.
type fusion struct {
	call
	routines [graph.MaxInstructions]instruction
	args     [graph.MaxInstructions][3]int
	needed   [graph.MaxFusedInputs]bool // whether an instruction needs an input as a vector
	streams  [][]float32                // the inputs and outputs whose next chunk is prefetched
}

func newFusion(c call) *fusion {
	f := &fusion{call: c}
	var overwritten [maxRegisters]bool
	isInput := func(register int) bool { return register < len(c.Repeats) && !overwritten[register] }
	isScalar := func(register int) bool { return isInput(register) && c.Repeats[register].Period == 1 }
	for i, in := range c.Instructions {
		f.routines[i] = instructions[in.Op]
		first, second, last := in.Args[0], in.Args[min(1, len(in.Args)-1)], in.Args[len(in.Args)-1]
		if run := withScalar[in.Op]; run != nil {
			if isScalar(first) && in.Op != graph.Div {
				first, second = second, first
			}
			if isScalar(second) {
				s := c.at(c.In[second])[0]
				f.routines[i] = func(e *kernel.Engine, dst, a, _, _ []float32) { run(e, dst, a, s) }
				second = first
			}
			last = second
		}
		f.args[i] = [3]int{first, second, last}
		for _, register := range f.args[i] {
			if isInput(register) {
				f.needed[register] = true
			}
		}
		overwritten[in.Result] = true
	}
	if len(c.Instructions) >= leastForPrefetch {
		for i, at := range slices.Concat(c.In, c.Out) {
			if i < len(c.In) && c.Repeats[i].Period == c.Outer || i >= len(c.In) && !slices.Contains(c.In, at) {
				f.streams = append(f.streams, c.at(at))
			}
		}
	}
	return f
}

func fused(c call) {
	c.e.Spread(c.Outer, chunk, 2*kernel.LeastPerThread/len(c.Instructions), newFusion(c).run)
}

// run computes the values in [lo, hi).
func (f *fusion) run(lo, hi int) {
	file := registerFiles.Get().(*registers)
	defer registerFiles.Put(file)
	var (
		cycles [graph.MaxFusedInputs]int
		held   [maxRegisters][]float32
	)
	for i, r := range f.Repeats {
		if cycle := r.Hold * r.Period; f.needed[i] && cycle <= maxCycle && 2*cycle < hi-lo {
			cycles[i] = cycle
			f.stretch(file.cycles[i][:cycle+min(chunk, hi-lo)], i, 0)
		}
	}
	for ; lo < hi; lo += chunk {
		size := min(chunk, hi-lo)
		for i, r := range f.Repeats {
			switch {
			case !f.needed[i]:
			case cycles[i] > 0:
				held[i] = file.cycles[i][lo%cycles[i]:]
			case r.Hold == 1 && lo%r.Period+size <= r.Period:
				held[i] = f.at(f.In[i])[lo%r.Period:]
			default:
				held[i] = f.stretch(file.slots[i][:size], i, lo)
			}
		}
		// Each instruction prefetches its share of the next chunk.
		ahead, share := min(lo+chunk, hi), chunk/len(f.Instructions)+1
		for i := range f.Instructions {
			in, args := &f.Instructions[i], &f.args[i]
			dst := file.slots[in.Result][:]
			if in.Out >= 0 {
				dst = f.at(f.Out[in.Out])[lo:]
			}
			for _, stream := range f.streams {
				f.e.Prefetch(stream[ahead:min(ahead+share, hi)])
			}
			f.routines[i](f.e, dst[:size], held[args[0]], held[args[1]], held[args[2]])
			held[in.Result], ahead = dst, min(ahead+share, hi)
		}
	}
}

// stretch fills dst with the values of a broadcast input, starting at position, and returns dst.
func (c call) stretch(dst []float32, input, position int) []float32 {
	r, values := c.Repeats[input], c.at(c.In[input])
	if r.Period == 1 {
		c.e.Fill(dst, values[0])
		return dst
	}
	at, left := position/r.Hold%r.Period, r.Hold-position%r.Hold
	for rest := dst; len(rest) > 0; left = r.Hold {
		if r.Hold == 1 {
			rest, at = rest[copy(rest, values[at:r.Period]):], 0
			continue
		}
		rows := 1
		if left == r.Hold {
			rows = max(min(len(rest)/left, r.Period-at), 1)
		}
		size := min(rows*left, len(rest))
		c.e.FillRows(rest[:size], values[at:at+rows])
		rest, at = rest[size:], at+rows
		if at == r.Period {
			at = 0
		}
	}
	return dst
}
