package main

import (
	"math"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
)

func (x isa) elementwise() {
	x.binary("add", VADDPS)
	x.binary("sub", VSUBPS)
	x.binary("mul", VMULPS)
	x.binary("div", VDIVPS)
	x.withScalar("addScalar", VADDPS)
	x.withScalar("mulScalar", VMULPS)
	x.withScalar("divScalar", VDIVPS)
	x.gate("relu", "func(dst, a []float32)", "dst", "a")
	x.gate("reluGrad", "func(dst, a, b []float32)", "dst", "a", "b")
	x.fromPixels()
}

func (x isa) binary(name string, op func(...Op)) {
	routine(name+x.suffix, "func(dst, a, b []float32)")
	sweep(x.lanes, []string{"dst", "a", "b"}, func(at []Mem) { VMOVUPS(x.apply(op, x.load(at[1]), at[2]), at[0]) })
	finish()
}

func (x isa) withScalar(name string, op func(...Op)) {
	routine(name+x.suffix, "func(dst, a []float32, s float32)")
	s := x.vector()
	VBROADCASTSS(Load(Param("s"), XMM()), s)
	sweep(x.lanes, []string{"dst", "a"}, func(at []Mem) { VMOVUPS(x.apply(op, x.load(at[1]), s), at[0]) })
	finish()
}

// gate passes the second of the slices where the last is not <= 0.
func (x isa) gate(name, signature string, slices ...string) {
	routine(name+x.suffix, signature)
	zero := x.zero()
	sweep(x.lanes, slices, func(at []Mem) {
		VMOVUPS(x.keepWhere(x.load(at[1]), x.load(at[len(at)-1]), notLessOrEqual, zero), at[0])
	})
	finish()
}

func (x isa) fromPixels() {
	routine("fromPixels"+x.suffix, "func(dst []float32, pixels []byte)")
	white, pixels := x.constant(math.Float32bits(255)), Load(Param("pixels").Base(), GP64())
	sweep(x.lanes, []string{"dst"}, func(at []Mem) {
		v := x.vector()
		VPMOVZXBD(Mem{Base: pixels, Index: at[0].Index, Scale: 1}, v)
		VCVTDQ2PS(v, v)
		VMOVUPS(x.apply(VDIVPS, v, white), at[0])
	})
	finish()
}

func (x isa) sums() {
	x.lanewise("sum", "a []float32", []string{"a"}, func(sum, a vector, _ Mem) { VADDPS(a, sum, sum) })
	x.lanewise("nonFinite", "a []float32", []string{"a"}, func(sum, a vector, _ Mem) {
		VADDPS(x.apply(VSUBPS, a, a), sum, sum)
	})
	x.lanewise("distance", "a, b []float32", []string{"a", "b"}, func(sum, a vector, b Mem) {
		d := x.apply(VSUBPS, a, b)
		VFMADD231PS(d, d, sum)
	})
}

// lanewise emits a routine that folds slices into the 64 lanes of a sum. add gets
// a vector of the first slice, and the same place in the last.
func (x isa) lanewise(name, parameters string, slices []string, add func(sum, a vector, b Mem)) {
	const sumLanes = 64
	routine(name+x.suffix, "func(lanes *[64]float32, "+parameters+")")
	sums := make([]vector, sumLanes/x.lanes)
	for i := range sums {
		sums[i] = x.zero()
	}
	sweep(sumLanes, slices, func(at []Mem) {
		for i, sum := range sums {
			add(sum, x.load(at[0].Offset(i*x.bytes())), at[len(at)-1].Offset(i*x.bytes()))
		}
	})
	lanes := Mem{Base: argument("lanes")}
	for i, sum := range sums {
		VMOVUPS(sum, lanes.Offset(i*x.bytes()))
	}
	finish()
}
