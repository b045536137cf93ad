package graph

import (
	"errors"
	"fmt"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/codec"
)

// A Base holds the values of frozen tensors, which many plans may read and none may change. The CPU reads them where
// they lie, which may be a mapped file. A GPU keeps one copy for all the programs whose bases have the same ID.
type Base struct {
	ID      blob.Hash
	Tensors [][]byte // row-major and little-endian, each in the type that it is stored in
}

// Stored describes one frozen tensor of a plan. The zero Stored stands for a tensor that the plan does not declare.
type Stored struct {
	Element codec.Element
	Size    int
}

// firstFrozen is the Space of a base's first tensor. Each frozen tensor is a space of its own, so that no offset grows
// with the size of the whole base.
const firstFrozen Space = 1 << 20

// FrozenSpace returns the space of a base's tensor.
func FrozenSpace(index int) Space { return firstFrozen + Space(index) }

// Frozen returns the index in the base of the tensor that is this space, and reports whether the space is one.
func (s Space) Frozen() (index int, ok bool) { return int(s - firstFrozen), s >= firstFrozen }

// FrozenInput declares the base's tensor of this index, which is stored as float32, float16 or bfloat16. Operators see
// its values as float32. The right operand of a Gemm and the table of a Gather are widened as they are read, and any
// other use stores a widened copy first.
func (g *Graph) FrozenInput(index int, element codec.Element, shape Shape) Value {
	if element != codec.F32 && element != codec.F16 && element != codec.BF16 {
		return g.fail("a frozen tensor has the type %.20q, and must be F32, F16 or BF16", element)
	}
	v := g.add(opInput, Attributes{}, shape)
	if v == None {
		return None
	}
	for len(g.frozen) <= index {
		g.frozen = append(g.frozen, Stored{})
	}
	g.frozen[index], g.nodes[v].place = Stored{element, shape.Size()}, Place{Space: FrozenSpace(index)}
	if element == codec.F32 {
		return v
	}
	return g.add(Widen, Attributes{}, shape, v)
}

// stored returns the frozen tensor that x widens, or x itself if it is no such tensor.
func (g *Graph) stored(x Value) Value {
	if x != None && g.nodes[x].op == Widen {
		return g.nodes[x].inputs[0]
	}
	return x
}

// Element returns the type of the values at a place.
func (p *Plan) Element(at Place) codec.Element {
	if index, frozen := at.Space.Frozen(); frozen {
		return p.Frozen[index].Element
	}
	return codec.F32
}

// WithBase returns a copy of the plan that reads its frozen tensors from a base.
func (p *Plan) WithBase(base *Base) *Plan {
	bound := *p
	bound.Base = base
	return &bound
}

// CheckBase returns an error unless the plan's base has every frozen tensor that the plan declares. Back ends call it
// from Load.
func (p *Plan) CheckBase() error {
	if len(p.Frozen) > 0 && p.Base == nil {
		return errors.New("the plan reads frozen tensors, and was given no base")
	}
	for i, t := range p.Frozen {
		want := t.Size * t.Element.Bytes()
		if want > 0 && (i >= len(p.Base.Tensors) || len(p.Base.Tensors[i]) != want) {
			return fmt.Errorf("the base has no tensor %d of %d bytes", i, want)
		}
	}
	return nil
}
