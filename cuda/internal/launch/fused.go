package launch

import (
	"fmt"
	"slices"
	"unsafe"

	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/stride"
)

// A block of the fused kernel has up to fusedThreads threads, each of which takes fusedQuads quads.
const fusedThreads, fusedQuads = 128, 2

// slotBytes is the shared memory that one slot takes for each thread.
const slotBytes = 16 * fusedQuads

// fusedBytes is the size of the fused kernel's description.
const fusedBytes = unsafe.Sizeof(fused{})

// These are the values of the enum Spread in fused.cuh.
const (
	whole uint32 = iota
	scalar
	inQuad
	allSame
	apart
)

// An instruction's argument is the number of an input, fromLast for the last result, or a slot's number plus fromSlot.
const (
	fromLast = graph.MaxFusedInputs
	fromSlot = fromLast + 1
	noSlot   = 1<<32 - 1
)

type input struct {
	Values       uint64
	Hold, Period divisor
	Spread, _    uint32
}

type instruction struct {
	Out            uint64
	Op, ArgCount   uint32
	Args           [3]uint32
	Slot, Quads, _ uint32
}

type fused struct {
	Size, InstructionCount, Prefetched, _ uint32
	Inputs                                [graph.MaxFusedInputs]input
	Instructions                          [graph.MaxInstructions]instruction
}

func spread(at graph.Place, r graph.Repeat, size int) uint32 {
	switch {
	case r.Period == 1:
		return scalar
	case r.Period == size && at.Offset%4 == 0:
		return whole
	case r.Hold%4 == 0:
		return allSame
	case r.Hold == 1 && inQuads(at, stride.Along(r.Period, 1)):
		return inQuad
	}
	return apart
}

func (c *compiler) fused(s *graph.Step) {
	d := fused{Size: c.count(s.Outer), InstructionCount: uint32(len(s.Instructions))}
	for i, r := range s.Repeats {
		d.Inputs[i] = input{
			Values: c.address(s.In[i]), Hold: divideBy(r.Hold), Period: divideBy(r.Period),
			Spread: spread(s.In[i], r, s.Outer),
		}
		if d.Inputs[i].Spread == whole && !slices.Contains(s.Instructions[0].Args, i) {
			d.Prefetched |= 1 << i
		}
	}
	var slots []int         // the step's register that each slot stands for
	writer := map[int]int{} // the instruction that last wrote each register
	for i, in := range s.Instructions {
		op := slices.Index(graph.Elementwise, in.Op)
		if op < 0 {
			c.err = fmt.Errorf("the CUDA back end has no element-wise operator %s", in.Op)
		}
		packed := &d.Instructions[i]
		*packed = instruction{Op: uint32(op), ArgCount: uint32(len(in.Args)), Slot: noSlot}
		for k, register := range in.Args {
			switch source, written := writer[register]; {
			case !written:
				packed.Args[k] = uint32(register)
			case source == i-1:
				packed.Args[k] = fromLast
			default:
				if !slices.Contains(slots, register) {
					slots = append(slots, register)
				}
				d.Instructions[source].Slot = uint32(slices.Index(slots, register))
				packed.Args[k] = fromSlot + d.Instructions[source].Slot
			}
		}
		writer[in.Result] = i
		if in.Out >= 0 {
			packed.Out, packed.Quads = c.address(s.Out[in.Out]), flag(s.Out[in.Out].Offset%4 == 0)
		}
	}
	const threadValues, mostSharedBytes, instructionWork = 4 * fusedQuads, 48 << 10, 64
	team, threadBytes := fusedThreads, slotBytes*len(slots)
	for team*threadBytes > mostSharedBytes {
		team /= 2
	}
	blocks := pieces(s.Outer, team*threadValues)
	l := Launch{Kernel: "fused", Blocks: blocks, Threads: team, SharedBytes: team * threadBytes}
	c.launch(l, team*threadValues*len(s.Instructions)*instructionWork, d)
	if len(slots) <= mostMergedSlots {
		c.mayMerge(light{
			kind: kindFused, cols: s.Outer, each: threadValues, local: localOperands(s), slots: len(slots),
			small: s.Outer <= smallValues,
		})
	}
}

// localOperands lists the operands of a Fused step, except those in a tensor that the step reads in any other way than
// value by value from one place.
func localOperands(s *graph.Step) []graph.Place {
	local := slices.Concat(s.In, s.Out)
	for i, at := range s.In {
		isShifted := func(other graph.Place) bool { return other.Space == at.Space && other != at }
		if s.Repeats[i].Period != s.Outer || slices.ContainsFunc(s.In, isShifted) {
			local = slices.DeleteFunc(local, func(other graph.Place) bool { return other.Space == at.Space })
		}
	}
	return local
}
