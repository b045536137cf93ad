// Command gen writes the kernel package's amd64 assembly with avo. It is a module
// of its own, so that avo stays out of the product's dependencies.
//
// Each routine is written once, against an isa, and emitted for AVX2 and
// AVX-512. It must do to every lane what the portable loop does to a value.
package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

func main() {
	ConstraintExpr("amd64")
	for _, x := range []isa{{"AVX2", 8}, {"AVX512", 16}} {
		for vectors := 1; vectors <= 3; vectors++ {
			x.tile(vectors)
		}
		x.elementwise()
		x.functions()
		x.sums()
		x.optimizers()
	}
	transpose8()
	copyRows()
	Generate()
}

// An isa is an instruction set, and the few things that differ with it.
type isa struct {
	suffix string
	lanes  int
}

type vector = reg.VecVirtual

func (x isa) wide() bool { return x.lanes == 16 }
func (x isa) bytes() int { return 4 * x.lanes }

func (x isa) vector() vector {
	if x.wide() {
		return ZMM()
	}
	return YMM()
}

func (x isa) zero() vector {
	v := x.vector()
	VXORPS(v, v, v)
	return v
}

func (x isa) load(m Mem) vector {
	v := x.vector()
	VMOVUPS(m, v)
	return v
}

func (x isa) broadcast(m Mem) vector {
	v := x.vector()
	VBROADCASTSS(m, v)
	return v
}

func (x isa) constant(bits uint32) vector {
	general, low, v := GP32(), XMM(), x.vector()
	MOVL(U32(bits), general)
	VMOVD(general, low)
	VBROADCASTSS(low, v)
	return v
}

// apply returns op(a, b) in a new register. Go's assembler lists sources last
// first.
func (x isa) apply(op func(...Op), a vector, b Op) vector {
	v := x.vector()
	op(b, a, v)
	return v
}

// Predicates of VCMPPS that hold when an operand is NaN.
const (
	notLess        = 0x15
	notLessOrEqual = 0x16
)

// keepWhere returns value in the lanes where the predicate holds between a and
// b, and +0 in the others.
func (x isa) keepWhere(value, a vector, predicate uint8, b vector) vector {
	v := x.vector()
	if x.wide() {
		mask := K()
		VCMPPS(U8(predicate), b, a, mask)
		VMOVAPS_Z(value, mask, v)
	} else {
		VCMPPS(U8(predicate), b, a, v)
		VANDPS(value, v, v)
	}
	return v
}

func routine(name, signature string) {
	TEXT(name, NOSPLIT, signature)
	Pragma("noescape")
}

func finish() {
	VZEROUPPER()
	RET()
}

func argument(name string) reg.Register { return Load(Param(name), GP64()) }

// stride loads an argument that counts float32 values, as bytes.
func stride(name string) reg.Register {
	r := argument(name)
	SHLQ(U8(2), r)
	return r
}

// repeat emits body to run count times, at least once, and uses count up.
func repeat(label string, count reg.Register, body func()) {
	Label(label)
	body()
	DECQ(count)
	JNZ(LabelRef(label))
}

// sweep emits a loop over the named slices, step values at a time, for the length
// of the first, which is not zero. body gets each slice's present position.
func sweep(step int, slices []string, body func(at []Mem)) {
	length, i := Load(Param(slices[0]).Len(), GP64()), GP64()
	at := make([]Mem, len(slices))
	for n, name := range slices {
		at[n] = Mem{Base: Load(Param(name).Base(), GP64()), Index: i, Scale: 4}
	}
	XORQ(i, i)
	Label("loop")
	body(at)
	ADDQ(U8(step), i)
	CMPQ(i, length)
	JB(LabelRef("loop"))
}
