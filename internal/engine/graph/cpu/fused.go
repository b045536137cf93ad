package cpu

import (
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

func fused(c call) {
	c.e.Spread(c.Outer, chunk, 2*kernel.LeastPerThread/len(c.Instructions), func(lo, hi int) {
		file := registerFiles.Get().(*registers)
		defer registerFiles.Put(file)
		var (
			routines [graph.MaxInstructions]instruction
			cycles   [graph.MaxFusedInputs]int
			held     [maxRegisters][]float32
		)
		for i, in := range c.Instructions {
			routines[i] = instructions[in.Op]
		}
		for i, r := range c.Repeats {
			if cycle := r.Hold * r.Period; cycle <= maxCycle && 2*cycle < hi-lo {
				cycles[i] = cycle
				c.stretch(file.cycles[i][:cycle+min(chunk, hi-lo)], i, 0)
			}
		}
		for ; lo < hi; lo += chunk {
			size := min(chunk, hi-lo)
			for i, r := range c.Repeats {
				switch {
				case cycles[i] > 0:
					held[i] = file.cycles[i][lo%cycles[i]:]
				case r.Hold == 1 && lo%r.Period+size <= r.Period:
					held[i] = c.at(c.In[i])[lo%r.Period:]
				default:
					held[i] = c.stretch(file.slots[i][:size], i, lo)
				}
			}
			for i := range c.Instructions {
				in := &c.Instructions[i]
				dst := file.slots[in.Result][:]
				if in.Out >= 0 {
					dst = c.at(c.Out[in.Out])[lo:]
				}
				first, second, last := in.Args[0], in.Args[min(1, len(in.Args)-1)], in.Args[len(in.Args)-1]
				routines[i](c.e, dst[:size], held[first], held[second], held[last])
				held[in.Result] = dst
			}
		}
	})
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
		left = min(left, len(rest))
		c.e.Fill(rest[:left], values[at])
		rest, at = rest[left:], at+1
		if at == r.Period {
			at = 0
		}
	}
	return dst
}
