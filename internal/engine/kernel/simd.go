package kernel

import "unsafe"

//go:generate go run -C gen . -out ../asm_amd64.s

// line is the number of float32 values in a cache line. It is a multiple of the vector width of every instruction set.
const line = 16

// simd is the set of assembly routines for one instruction set. No routine checks bounds. Routines over slices take a
// whole number of cache lines, and at least one; their callers give the rest to the portable loops.
type simd struct {
	name     string
	lanes    int // float32 values in a vector
	tileRows int
	tiles    []tile // by width, from one vector up

	packStrips stripPacker

	// These routines read the right operand of a product. Each list is indexed by the operand's format.
	rowPackers    []rowPacker
	columnPackers []columnPacker
	columnSummers []columnSummer

	copy1, copy4, copy8, transpose4, transpose8 mover

	add, sub, mul, div, less, equal, reluGrad func(dst, a, b []float32)
	addScalar, mulScalar, divScalar           func(dst, a []float32, s float32)
	fmaScalar                                 func(dst, a, b []float32, s float32)
	where                                     func(dst, condition, a, b []float32)
	exp, sigmoid                              func(dst, a []float32, c *[14]float32)
	log                                       func(dst, a []float32, c *[15]float32)
	rational                                  func(dst, a []float32, c *[16]float32)
	relu, sqrt                                func(dst, a []float32)
	fill                                      func(dst []float32, s float32)
	prefetch                                  func(a []float32)
	fromSteps                                 func(dst []float32, steps []int8)
	fromPixels                                func(dst []float32, pixels []byte)

	sum, squares, nonFinite totaller
	largest                 func(a []float32) float32
	sixProducts             func(sums *[6]float32, vectors *[6]*float32, n, step int)

	hadamardPass func(dst, src *[HadamardSize]float32)

	fillRows                     func(dst *float32, values []float32, cols int)
	subFromRows                  func(dst, a *float32, values []float32, cols int)
	sumEachRow, largestOfEachRow func(dst []float32, a *float32, cols int)

	poolMax, poolSum, poolShare, poolClaim pooler
	poolMaxApart, poolClaimApart           apartPooler

	momentum func(dst, params, grad, velocity []float32, c *[5]float32)
	descend  func(dst, params, grad []float32, c *[5]float32)
	adam     func(dst, params, grad, mean, variance []float32, c *[9]float32)
}

// vectorized returns how many of n values the engine's assembly routines process: all the whole cache lines, or 0 on
// the portable path.
func (e *Engine) vectorized(n int) int {
	if e.simd == nil {
		return 0
	}
	return n &^ (line - 1)
}

// unescaped returns p in a way that the compiler cannot follow. The compiler must otherwise assume that a routine
// called through a field keeps its arguments, and would move them to the heap.
func unescaped[T any](p *T) *T {
	address := uintptr(unsafe.Pointer(p))
	return *(**T)(unsafe.Pointer(&address))
}
