// Package conformance holds the cases on which a back end must give the bits of the portable kernels:
// every operator, forward and backward, on shapes that fit no tile or vector and on ones that fit them
// all. The tests run them on each CPU path, and the GPU check on each card.
package conformance

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/graph/cpu"
	"github.com/assay/assay/internal/engine/kernel"
)

// A Case is one conformance test: a graph with its inputs, on which every back end must give the same bits.
type Case struct {
	Name  string
	build func(b *builder)
}

type builder struct {
	graph.Graph
	rng             *rand.Rand
	values          []float32
	trained, output []graph.Value
	// fences are small tensors that are computed first. One follows each output in the result, so that a store past the
	// end of the output is noticed.
	fences []graph.Value
	base   graph.Base
}

func (c Case) plan() (*graph.Plan, []float32, error) {
	const mostOutputs = 256
	b := &builder{rng: rand.New(rand.NewPCG(1, uint64(len(c.Name))))}
	for post := b.noise(2, 4); len(b.fences) < mostOutputs; {
		b.fences = append(b.fences, b.ReduceSum(post, 0, 1))
	}
	c.build(b)
	plan, err := b.Plan(b.output...)
	if err != nil {
		return nil, nil, err
	}
	b.base.ID = blob.Sum([]byte(c.Name))
	return plan.WithBase(&b.base), b.values, nil
}

// frozen declares a frozen tensor of a 16-bit type, whose values are finite and include subnormal ones.
func (b *builder) frozen(element codec.Element, shape ...int) graph.Value {
	bits := make([]uint16, graph.Shape(shape).Size())
	for i := range bits {
		bits[i] = uint16(b.rng.Uint32()) &^ 0x4000 // the magnitude is under 2
		if element == codec.BF16 && b.rng.IntN(8) > 0 {
			bits[i] |= 0x3c00
		}
	}
	return b.frozenBits(element, shape, bits)
}

func (b *builder) frozenBits(element codec.Element, shape graph.Shape, bits []uint16) graph.Value {
	data, _ := binary.Append(nil, binary.LittleEndian, bits) // a slice of numbers cannot fail
	b.base.Tensors = append(b.base.Tensors, data)
	return b.FrozenInput(len(b.base.Tensors)-1, element, shape)
}

// given declares an input with these values. It usually inserts padding first so that the input is aligned to four
// values, and sometimes does not, so that both cases are tested.
func (b *builder) given(shape graph.Shape, values []float32) graph.Value {
	if shape.Size()%4 != 0 || b.rng.IntN(4) > 0 {
		gap := -len(b.values) & 3
		b.values = append(b.values, make([]float32, gap+4)...)
		b.Input(0, graph.Shape{gap + 4})
	}
	b.values = append(b.values, values...)
	return b.Input(0, shape)
}

// noise declares an input of normal random numbers, with zeros of both signs and tiny values among them.
func (b *builder) noise(shape ...int) graph.Value {
	values := make([]float32, graph.Shape(shape).Size())
	for i := range values {
		values[i] = float32(b.rng.NormFloat64())
		if b.rng.IntN(32) == 0 {
			values[i] *= []float32{0, 1e-30, 1e-42, 1e3}[b.rng.IntN(4)]
		}
	}
	return b.given(shape, values)
}

// param declares an input like noise, whose gradient is also compared.
func (b *builder) param(shape ...int) graph.Value {
	b.trained = append(b.trained, b.noise(shape...))
	return b.trained[len(b.trained)-1]
}

// wholes declares an input of random whole numbers from least to most, inclusive.
func (b *builder) wholes(least, most int, shape ...int) graph.Value {
	values := make([]float32, graph.Shape(shape).Size())
	for i := range values {
		values[i] = float32(least + b.rng.IntN(most-least+1))
	}
	return b.given(shape, values)
}

func (b *builder) compare(values ...graph.Value) {
	for _, v := range values {
		b.output, b.fences = append(b.output, v, b.fences[0]), b.fences[1:]
	}
}

// differentiate compares y, and its gradients with respect to the params declared since the last call.
func (b *builder) differentiate(y graph.Value) {
	loss := b.Sum(b.Mul(y, b.noise(b.Shape(y)...)), graph.Axes(0, len(b.Shape(y))))
	b.compare(append(b.Gradients(loss, b.trained), y)...)
	b.trained = nil
}

func run(backend graph.Backend, plan *graph.Plan, values []float32, times int) ([]float32, error) {
	p, err := backend.Load(plan)
	if err != nil {
		return nil, err
	}
	defer p.Close()
	result := slices.Repeat([]float32{math.MaxFloat32}, plan.ResultSize)
	for err = p.Set(0, values); err == nil && times > 0; times-- {
		err = p.Run(result)
	}
	return result, err
}

// Check runs the case on each back end, and reports the first value that differs from the portable kernels' result. All
// NaNs count as equal, because a result that holds a NaN is never hashed.
func (c Case) Check(backends ...graph.Backend) error {
	plan, values, err := c.plan()
	if err != nil {
		return err
	}
	portable, err := kernel.New(kernel.Portable, 1)
	if err != nil {
		return err
	}
	want, err := run(cpu.Backend{Engine: portable}, plan, values, 1)
	for i := 0; i < len(backends) && err == nil; i++ {
		var got []float32
		// Run twice, so that the second run meets the memory that the first left behind.
		got, err = run(backends[i], plan, values, 2)
		if err == nil {
			err = firstDifference(got, want)
		}
	}
	return err
}

// ErrDiffers is wrapped by the error of a check in which a back end ran, and gave a wrong result.
var ErrDiffers = errors.New("the result differs from that of the portable kernels")

func firstDifference(got, want []float32) error {
	for i := range want {
		if math.Float32bits(got[i]) != math.Float32bits(want[i]) &&
			(!math.IsNaN(float64(got[i])) || !math.IsNaN(float64(want[i]))) {
			return fmt.Errorf("%w: value %d of %d is %x, and must be %x", ErrDiffers, i, len(want), got[i], want[i])
		}
	}
	return nil
}
