package training

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/graph/conformance"
	"github.com/assay/assay/internal/engine/kernel"
	"github.com/assay/assay/internal/engine/random"
)

// CheckEncodings returns an error unless a device encodes a gradient of this size as the portable code does, in every
// format, and notices a value that is not finite. The device's programs must be EncodingPrograms.
func CheckEncodings(d Device, size int) error {
	var g graph.Graph
	plan, planErr := g.Plan(g.Input(0, graph.Shape{size + 1})) // no encoder may read the last value
	portable, err := kernel.New(kernel.Portable, 1)
	if err := errors.Join(planErr, err); err != nil {
		return err
	}
	loaded, err := d.Load(plan)
	if err != nil {
		return err
	}
	defer loaded.Close()
	p, values := loaded.(EncodingProgram), append(awkwardGradient(size), float32(math.NaN()))
	spoiled := slices.Clone(values)
	spoiled[size/3] = float32(math.Inf(-1))
	rounding := random.Stream{Seed: 1<<63 + 5, Round: 70_000, Slot: 3, Purpose: random.UpdateRounding}
	for _, f := range []codec.UpdateFormat{
		{FixedPoint: codec.FixedPoint{Terms: 3, Exponent: 20}}, {Encoding: codec.BFloat16{}, Rounding: rounding},
		{Encoding: codec.Int8{}, Rounding: rounding}, {Encoding: codec.OneBit{}, Rounding: rounding},
	} {
		got, want := make([]float32, f.Size(size)), make([]float32, f.Size(size))
		f.Encode(portable, want, values[:size])
		read := func(values []float32) (finite bool, err error) {
			if err := errors.Join(p.Set(0, values), p.Start()); err != nil {
				return false, err
			}
			return p.ReadEncoded(f, size, got)
		}
		missed, spoiledErr := read(spoiled)
		finite, err := read(values)
		if err := errors.Join(spoiledErr, err); err != nil {
			return err
		} else if missed || !finite || !slices.Equal(codec.Integers(got), codec.Integers(want)) {
			return fmt.Errorf("the format %+v, of the encoding %T: %w", f, f.Encoding, conformance.ErrDiffers)
		}
	}
	return nil
}

// awkwardGradient returns random values. They start with a block of zeros of both signs, then a block that holds the
// extremes of float32 and a tie of fixed-point rounding, and then some subnormal values.
func awkwardGradient(size int) []float32 {
	const block = 1024
	values := make([]float32, max(size, 3*block))
	random.Stream{}.Uniform(values, 3)
	for i := range block {
		values[i] *= 0
	}
	copy(values[block:], []float32{math.MaxFloat32, -math.MaxFloat32, 0x1p-149, 0x1p-21, 0x3p-21, -1e6})
	for i := range block / 2 {
		values[2*block+i] *= 0x1p-135
	}
	return values[:size:size]
}
