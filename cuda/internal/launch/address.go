package launch

import (
	"math/bits"

	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/stride"
)

// elements numbers the element types as the kernels' enum Element does.
var elements = map[codec.Element]uint32{codec.F32: 0, codec.F16: 1, codec.BF16: 2}

// reach fails the compilation if a layout spans more values than the kernels' offsets can count.
func (c *compiler) reach(layout interface{ Span() (least, most int) }) {
	least, most := layout.Span()
	c.count(most - least + 1)
}

// A divisor lets a kernel divide by a multiplication: for n below 2^31, n / Value is (n*Magic>>32 + n) >> Shift. See
// Granlund and Montgomery, "Division by Invariant Integers using Multiplication", 1994.
type divisor struct{ Value, Magic, Shift uint32 }

func divideBy(n int) divisor {
	shift := bits.Len(uint(n - 1))
	return divisor{Value: uint32(n), Magic: uint32((1<<shift-n)<<32/n + 1), Shift: uint32(shift)}
}

// A walk is a stride.Walk in the layout of the kernels' struct Walk, with the innermost axis first.
type walk struct {
	Lengths [graph.MaxProductAxes - 1]divisor
	Strides [graph.MaxProductAxes]int32
}

func (c *compiler) walk(w stride.Walk) (packed walk) {
	c.count(w.Size())
	for i := range packed.Strides {
		axis := stride.Axis{Length: 1}
		if i < len(w) {
			axis = w[len(w)-1-i]
		}
		packed.Strides[i] = int32(axis.Stride)
		if i < len(packed.Lengths) {
			packed.Lengths[i] = divideBy(axis.Length)
		}
	}
	return packed
}

// inQuads reports whether a kernel can move the walk along in quads: groups of four adjacent values, of which the
// first has an offset that is a multiple of four. That must hold at every offset that the other walks add.
func inQuads(at graph.Place, along stride.Walk, others ...stride.Walk) bool {
	if inner := along.Inner(); at.Offset%4 != 0 || inner.Stride != 1 || inner.Length%4 != 0 {
		return false
	}
	for _, w := range append(others, along[:len(along)-1]) {
		for _, axis := range w {
			if axis.Stride%4 != 0 {
				return false
			}
		}
	}
	return true
}
