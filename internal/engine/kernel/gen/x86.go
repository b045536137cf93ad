package main

import (
	. "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// x86 is the machine for AVX2, or for AVX-512 if wide is set. Go's assembler lists an instruction's sources in reverse
// order.
type x86 struct {
	wide    bool
	words   []reg.GPVirtual
	vectors []reg.VecVirtual
}

func (x *x86) w(w word) reg.GPVirtual    { return x.words[w-1] }
func (x *x86) v(v vector) reg.VecVirtual { return x.vectors[v-1] }

func (x *x86) m(m mem) operand.Mem {
	if m.index == 0 {
		return operand.Mem{Base: x.w(m.base), Disp: m.disp}
	}
	return operand.Mem{Base: x.w(m.base), Index: x.w(m.index), Scale: uint8(m.scale), Disp: m.disp}
}

func (x *x86) newWord(set func(reg.GPVirtual)) word {
	r := GP64()
	set(r)
	x.words = append(x.words, r)
	return word(len(x.words))
}

// newVector emits an instruction with the given sources, and returns the new register that holds its result.
func (x *x86) newVector(instruction func(...operand.Op), sources ...operand.Op) vector {
	r := YMM()
	if x.wide {
		r = ZMM()
	}
	instruction(append(sources, r)...)
	x.vectors = append(x.vectors, r)
	return vector(len(x.vectors))
}

func (x *x86) begin(name, signature string) { TEXT(name, NOSPLIT, signature) }

func (x *x86) end() {
	VZEROUPPER()
	RET()
}

func (x *x86) argument(name string) word {
	c := Param(name)
	if _, err := c.Base().Resolve(); err == nil {
		c = c.Base()
	}
	return x.newWord(func(r reg.GPVirtual) { Load(c, r) })
}

func (x *x86) length(slice string) word {
	return x.newWord(func(r reg.GPVirtual) { Load(Param(slice).Len(), r) })
}

func (x *x86) number(n int) word {
	return x.newWord(func(r reg.GPVirtual) { MOVQ(operand.U32(n), r) })
}

func (x *x86) loadWord(m mem) word    { return x.newWord(func(r reg.GPVirtual) { MOVQ(x.m(m), r) }) }
func (x *x86) address(m mem) word     { return x.newWord(func(r reg.GPVirtual) { LEAQ(x.m(m), r) }) }
func (x *x86) advance(w word, by int) { ADDQ(operand.I32(by), x.w(w)) }
func (x *x86) stride(w, values word)  { LEAQ(x.m(value(w, values)), x.w(w)) }
func (x *x86) skip(w, bytes word)     { ADDQ(x.w(bytes), x.w(w)) }
func (x *x86) label(name string)      { Label(name) }
func (x *x86) prefetch(m mem)         { PREFETCHT0(x.m(m)) }

func (x *x86) jumpIfBelow(a, b word, label string) {
	CMPQ(x.w(a), x.w(b))
	JB(operand.LabelRef(label))
}

func (x *x86) jumpIfZero(w word, label string) {
	TESTQ(x.w(w), x.w(w))
	JZ(operand.LabelRef(label))
}

func (x *x86) zero() vector {
	return x.newVector(func(r ...operand.Op) { VXORPS(r[0], r[0], r[0]) })
}

func (x *x86) constant(bits uint32) vector {
	general, low := GP32(), XMM()
	MOVL(operand.U32(bits), general)
	VMOVD(general, low)
	return x.newVector(VBROADCASTSS, low)
}

func (x *x86) scalar(argument string) vector {
	at, err := Param(argument).Resolve()
	check(err)
	return x.newVector(VBROADCASTSS, at.Addr)
}

func (x *x86) load(m mem) vector          { return x.newVector(VMOVUPS, x.m(m)) }
func (x *x86) loadBytes(m mem) vector     { return x.newVector(VPMOVZXBD, x.m(m)) }
func (x *x86) loadHalves(m mem) vector    { return x.newVector(VPMOVZXWD, x.m(m)) }
func (x *x86) broadcast(m mem) vector     { return x.newVector(VBROADCASTSS, x.m(m)) }
func (x *x86) store(v vector, m mem)      { VMOVUPS(x.v(v), x.m(m)) }
func (x *x86) storeFirst(v vector, m mem) { VMOVSS(x.v(v).AsX(), x.m(m)) }

func (x *x86) returnFirst(v vector) {
	at, err := ReturnIndex(0).Resolve()
	check(err)
	VMOVSS(x.v(v).AsX(), at.Addr)
}

var x86Ops = map[op]func(...operand.Op){
	add: VADDPS, sub: VSUBPS, mul: VMULPS, div: VDIVPS, atLeast: VMAXPS, atMost: VMINPS, and: VANDPS, or: VORPS,
	addInt: VPADDD, subInt: VPSUBD, sqrt: VSQRTPS, toInt: VCVTPS2DQ, toFloat: VCVTDQ2PS,
}

func (x *x86) apply(o op, operands ...vector) vector {
	a, b := operands[0], operands[len(operands)-1]
	switch {
	case o == maximum:
		const unordered = 0x03
		both := x.apply(and, x.apply(atLeast, a, b), x.apply(atLeast, b, a))
		return x.apply(or, both, x.keep(x.apply(or, a, b), a, unordered, b))
	case o >= sqrt:
		return x.newVector(x86Ops[o], x.v(a))
	default:
		return x.newVector(x86Ops[o], x.v(b), x.v(a))
	}
}

func (x *x86) update(o op, v, by vector) {
	if o == maximum {
		VMOVAPS(x.v(x.apply(o, v, by)), x.v(v))
		return
	}
	x86Ops[o](x.v(by), x.v(v), x.v(v))
}

func (x *x86) fma(sum, a, b vector) { VFMADD231PS(x.v(a), x.v(b), x.v(sum)) }

func (x *x86) mulAdd(a, b, term vector) vector {
	VFMADD213PS(x.v(term), x.v(b), x.v(a))
	return a
}

func (x *x86) shift(v vector, left int) vector {
	if left < 0 {
		return x.newVector(VPSRAD, operand.U8(-left), x.v(v))
	}
	return x.newVector(VPSLLD, operand.U8(left), x.v(v))
}

func (x *x86) fmaRow(sums, columns []vector, m mem) {
	factor := x.broadcast(m)
	for i, sum := range sums {
		x.fma(sum, columns[i], factor)
	}
}

func (x *x86) keepWhere(v, a vector, p predicate, b vector) vector {
	code := [...]operand.U8{less: 0x11, notLess: 0x15, equal: 0x00, notEqual: 0x04, notLessOrEqual: 0x16}[p]
	return x.keep(v, a, code, b)
}

func (x *x86) keep(v, a vector, code operand.U8, b vector) vector {
	if !x.wide {
		return x.apply(and, v, x.newVector(VCMPPS, code, x.v(b), x.v(a)))
	}
	mask := K()
	VCMPPS(code, x.v(b), x.v(a), mask)
	return x.newVector(func(r ...operand.Op) { VMOVAPS_Z(x.v(v), mask, r[0]) })
}

func (x *x86) fold(o op, v vector) vector {
	if x.wide {
		v = x.apply(o, v, x.newVector(VSHUFF32X4, operand.U8(0x4e), x.v(v), x.v(v)))
		v = x.apply(o, v, x.newVector(VSHUFF32X4, operand.U8(0xb1), x.v(v), x.v(v)))
	} else {
		v = x.apply(o, v, x.newVector(func(r ...operand.Op) { VPERM2F128(operand.U8(1), x.v(v), x.v(v), r[0]) }))
	}
	v = x.apply(o, v, x.newVector(VPERMILPS, operand.U8(0x4e), x.v(v)))
	return x.apply(o, v, x.newVector(VPERMILPS, operand.U8(0xb1), x.v(v)))
}

func (x *x86) copyValues(dst, src mem, n int) {
	move, r := VMOVUPS, XMM()
	switch n {
	case 1:
		move = VMOVSS
	case 8:
		r = YMM()
	}
	move(x.m(src), r)
	move(r, x.m(dst))
}

func (x *x86) transpose(src []mem, row func(i int) mem) {
	for i, v := range x.loadTransposed(src) {
		VMOVUPS(x.v(v), x.m(row(i)))
	}
}

// loadTransposed implements machine, for 4, 8 or 16 addresses. Sources that are four apart share a register, so that
// several 4x4 transposes run at once.
func (x *x86) loadTransposed(src []mem) (rows [4]vector) {
	var r, t [4]reg.VecVirtual
	for i := range r {
		// A broadcast fills the whole register. After a narrow load, avo would reserve the rest from the routine's
		// start.
		switch len(src) {
		case 4:
			r[i], t[i] = XMM(), XMM()
			VMOVUPS(x.m(src[i]), r[i])
		case 8:
			r[i], t[i] = YMM(), YMM()
			VBROADCASTF128(x.m(src[i]), r[i])
			VINSERTF128(operand.U8(1), x.m(src[i+4]), r[i], r[i])
		default:
			r[i], t[i] = ZMM(), ZMM()
			VBROADCASTF32X4(x.m(src[i]), r[i])
			for part := 1; part < 4; part++ {
				VINSERTF32X4(operand.U8(part), x.m(src[i+4*part]), r[i], r[i])
			}
		}
	}
	VUNPCKLPS(r[1], r[0], t[0])
	VUNPCKHPS(r[1], r[0], t[1])
	VUNPCKLPS(r[3], r[2], t[2])
	VUNPCKHPS(r[3], r[2], t[3])
	VUNPCKLPD(t[2], t[0], r[0])
	VUNPCKHPD(t[2], t[0], r[1])
	VUNPCKLPD(t[3], t[1], r[2])
	VUNPCKHPD(t[3], t[1], r[3])
	for i := range r {
		x.vectors = append(x.vectors, r[i])
		rows[i] = vector(len(x.vectors))
	}
	return rows
}
