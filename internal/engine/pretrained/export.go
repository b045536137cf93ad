package pretrained

import (
	"encoding/binary"
	"math"
	"slices"

	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/kernel"
)

// Unchanged reports whether tuning leaves the ith parameter as it is, and returns its index among the base's tensors.
func (m *Model) Unchanged(i int) (tensor int, ok bool) {
	p := m.Parameters[i]
	return p.stored, p.trained < 0 && p.factors < 0
}

// Merged returns the values of the ith parameter under the trained weights, with its adapter folded in. base may be nil
// if the parameter itself is trained.
func (m *Model) Merged(e *kernel.Engine, i int, weights []float32, base *graph.Base) []float32 {
	p := m.Parameters[i]
	if p.trained >= 0 {
		return slices.Clone(m.part(weights, p.trained))
	}
	values := make([]float32, p.Shape.Size())
	widen(values, p.Element, base.Tensors[p.stored])
	if p.factors < 0 {
		return values
	}
	factor := func(i int) kernel.Matrices {
		return kernel.RowMajor(m.part(weights, i), m.Trained[i].Shape[0], m.Trained[i].Shape[1])
	}
	left, right := factor(p.factors+1), factor(p.factors)
	if p.kind == transposedMatrix {
		left, right = right.Transposed(), left.Transposed()
	}
	change := make([]float32, len(values))
	e.Product(kernel.RowMajor(change, p.Shape[0], p.Shape[1]), left, right, nil)
	e.MulScalar(change, change, float32(m.Tuning.LoRA.scale()))
	e.Add(values, values, change)
	return values
}

// part returns the ith trained tensor's part of the flat weights.
func (m *Model) part(weights []float32, i int) []float32 {
	for _, t := range m.Trained[:i] {
		weights = weights[t.Shape.Size():]
	}
	return weights[:m.Trained[i].Shape.Size()]
}

// widen decodes all of data, which holds numbers of the type e, into the start of values.
func widen(values []float32, e codec.Element, data []byte) {
	size := e.Bytes()
	for i := range len(data) / size {
		values[i] = float32(e.Read(data[i*size:]))
	}
}

// Narrow returns the bytes of values in the type e, which is F32, F16 or BF16. It rounds to nearest even.
func Narrow(e codec.Element, values []float32) []byte {
	if e == codec.F32 {
		return slices.Clone(codec.Bytes(values))
	}
	round := bfloat16Bits
	if e == codec.F16 {
		round = float16Bits
	}
	data := make([]byte, 2*len(values))
	for i, x := range values {
		binary.LittleEndian.PutUint16(data[2*i:], round(x))
	}
	return data
}

func bfloat16Bits(x float32) uint16 {
	const nan = 0x7fc0
	if math.IsNaN(float64(x)) {
		return nan
	}
	bits := math.Float32bits(x)
	return uint16((bits + 0x7fff + bits>>16&1) >> 16)
}

func float16Bits(x float32) uint16 {
	const infinity, nan, overflow, leastNormal = 0x7c00, 0x7e00, 65520, 0x1p-14
	sign, magnitude := uint16(math.Float32bits(x)>>31<<15), math.Abs(float64(x))
	switch {
	case math.IsNaN(magnitude):
		return nan
	case magnitude >= overflow:
		return sign | infinity
	case magnitude < leastNormal:
		return sign | uint16(math.RoundToEven(magnitude*0x1p24))
	}
	bits := math.Float32bits(float32(magnitude)) - (127-15)<<23
	return sign | uint16((bits+0xfff+bits>>13&1)>>13)
}
