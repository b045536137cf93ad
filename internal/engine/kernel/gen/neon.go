package main

import (
	"fmt"
	"math/bits"

	"github.com/mmcloughlin/avo/gotypes"
)

// neon is the machine for arm64, for which avo has no back end. Go's assembler lacks most of its float instructions, so
// those are written as raw WORDs, each with its name beside it.
type neon struct {
	listing
	signature *gotypes.Signature
}

func (x *neon) begin(name, signature string) {
	var err error
	x.signature, err = gotypes.ParseSignature(signature)
	check(err)
	fmt.Fprintf(&x.text, "\nTEXT ·%s(SB), NOSPLIT, $0-%d\n", name, x.signature.Bytes())
}

func (x *neon) end() {
	x.emit("RET")
	x.flush()
}

func frame(c gotypes.Component) string {
	at, err := c.Resolve()
	check(err)
	return at.Addr.Asm()
}

// toWord and toVector emit an instruction whose last operand is a new register.
func (x *neon) toWord(format string, operands ...any) word {
	w := word(x.next())
	x.emit(format, append(operands, w)...)
	return w
}

func (x *neon) toVector(format string, operands ...any) vector {
	v := vector(x.next())
	x.emit(format, append(operands, v)...)
	return v
}

func (x *neon) argument(name string) word {
	c := x.signature.Params().Lookup(name)
	if _, err := c.Base().Resolve(); err == nil {
		c = c.Base()
	}
	return x.toWord("MOVD %s, R%d", frame(c))
}

func (x *neon) length(slice string) word {
	return x.toWord("MOVD %s, R%d", frame(x.signature.Params().Lookup(slice).Len()))
}

// base returns a register that holds m's base plus its scaled index. No arm64 instruction takes both an index and a
// displacement.
func (x *neon) base(m mem) word {
	if m.index == 0 {
		return m.base
	}
	return x.toWord("ADD R%d<<%d, R%d, R%d", m.index, bits.TrailingZeros(uint(m.scale)), m.base)
}

func (x *neon) address(m mem) word {
	if m.index != 0 && m.disp == 0 {
		return x.base(m)
	}
	return x.toWord("ADD $%d, R%d, R%d", m.disp, x.base(m))
}

func (x *neon) number(n int) word      { return x.toWord("MOVD $%d, R%d", n) }
func (x *neon) loadWord(m mem) word    { return x.toWord("MOVD %d(R%d), R%d", m.disp, x.base(m)) }
func (x *neon) advance(w word, by int) { x.emit("ADD $%d, R%d", by, w) }
func (x *neon) stride(w, values word)  { x.emit("ADD R%d<<2, R%d", values, w) }
func (x *neon) skip(w, bytes word)     { x.emit("ADD R%d, R%d", bytes, w) }
func (x *neon) prefetch(m mem)         { x.emit("PRFM (R%d), PLDL1KEEP", x.address(m)) }

func (x *neon) jumpIfBelow(a, b word, label string) {
	x.emit("CMP R%d, R%d", b, a)
	x.jump(label, "BLO %s")
}

func (x *neon) jumpIfZero(w word, label string) { x.jump(label, "CBZ R%d, %s", w) }

func (x *neon) zero() vector { return x.toVector("VMOVI $0, V%d.B16") }

func (x *neon) constant(bits uint32) vector {
	return x.toVector("VDUP R%d, V%d.S4", x.number(int(bits)))
}

func (x *neon) scalar(argument string) vector {
	first := x.toVector("FMOVS %s, F%d", frame(x.signature.Params().Lookup(argument)))
	return x.toVector("VDUP V%d.S[0], V%d.S4", first)
}

func (x *neon) loadFirst(m mem) vector {
	if m.index != 0 && m.scale == 4 && m.disp == 0 {
		return x.toVector("FMOVS (R%d)(R%d<<2), F%d", m.base, m.index)
	}
	return x.toVector("FMOVS %d(R%d), F%d", m.disp, x.base(m))
}

func (x *neon) loadBytes(m mem) vector {
	return x.toVector("VUXTL V%d.H4, V%d.S4", x.toVector("VUXTL V%d.B8, V%d.H8", x.loadFirst(m)))
}

func (x *neon) loadHalves(m mem) vector {
	return x.toVector("VUXTL V%d.H4, V%d.S4", x.toVector("FMOVD %d(R%d), F%d", m.disp, x.base(m)))
}

func (x *neon) load(m mem) vector          { return x.toVector("FMOVQ %d(R%d), F%d", m.disp, x.base(m)) }
func (x *neon) broadcast(m mem) vector     { return x.toVector("VLD1R (R%d), [V%d.S4]", x.address(m)) }
func (x *neon) store(v vector, m mem)      { x.emit("FMOVQ F%d, %d(R%d)", v, m.disp, x.base(m)) }
func (x *neon) storeFirst(v vector, m mem) { x.emit("FMOVS F%d, %d(R%d)", v, m.disp, x.base(m)) }
func (x *neon) returnFirst(v vector) {
	x.emit("FMOVS F%d, %s", v, frame(x.signature.Results().At(0)))
}

// These opcodes are the forms of the instructions that work on four lanes of 32 bits.
var (
	neonOps = map[op]opcode{
		add: {"fadd", 0x4e20d400}, sub: {"fsub", 0x4ea0d400}, mul: {"fmul", 0x6e20dc00}, div: {"fdiv", 0x6e20fc00},
		atLeast: {"fmax", 0x4e20f400}, atMost: {"fmin", 0x4ea0f400}, maximum: {"fmax", 0x4e20f400},
		and: {"and", 0x4e201c00}, or: {"orr", 0x4ea01c00}, addInt: {"add", 0x4ea08400}, subInt: {"sub", 0x6ea08400},
		sqrt: {"fsqrt", 0x6ea1f800}, toInt: {"fcvtzs", 0x4ea1b800}, toFloat: {"scvtf", 0x4e21d800},
	}
	fmlaByElement = opcode{"fmla by element 0", 0x4f801000}
	fcmeq         = opcode{"fcmeq", 0x4e20e400}
	fcmge         = opcode{"fcmge", 0x6e20e400}
	fcmgt         = opcode{"fcmgt", 0x6ea0e400}
	bic           = opcode{"bic", 0x4e601c00}
)

func (x *neon) encoded(o opcode, sources ...vector) vector {
	v := vector(x.next())
	x.encode(o, append([]vector{v}, sources...)...)
	return v
}

func (x *neon) apply(o op, operands ...vector) vector { return x.encoded(neonOps[o], operands...) }
func (x *neon) update(o op, v, by vector)             { x.encode(neonOps[o], v, v, by) }
func (x *neon) fma(sum, a, b vector)                  { x.emit("VFMLA V%d.S4, V%d.S4, V%d.S4", a, b, sum) }

func (x *neon) mulAdd(a, b, term vector) vector {
	sum := x.apply(or, term, term)
	x.fma(sum, a, b)
	return sum
}

func (x *neon) shift(v vector, left int) vector {
	if left < 0 {
		return x.encoded(opcode{fmt.Sprint("sshr by ", -left), 0x4f000400 | (64+left)<<16}, v)
	}
	return x.toVector("VSHL $%d, V%d.S4, V%d.S4", left, v)
}

func (x *neon) fmaRow(sums, columns []vector, m mem) {
	factor := x.loadFirst(m)
	for i, sum := range sums {
		x.encode(fmlaByElement, sum, columns[i], factor)
	}
}

func (x *neon) keepWhere(v, a vector, p predicate, b vector) vector {
	compare := [...]opcode{less: fcmgt, notLess: fcmgt, equal: fcmeq, notEqual: fcmeq, notLessOrEqual: fcmge}[p]
	holds := x.encoded(compare, b, a)
	if p == less || p == equal {
		return x.apply(and, v, holds)
	}
	return x.encoded(bic, v, holds)
}

func (x *neon) fold(o op, v vector) vector {
	for _, bytes := range []int{8, 4} {
		v = x.apply(o, v, x.toVector("VEXT $%d, V%d.B16, V%d.B16, V%d.B16", bytes, v, v))
	}
	return v
}

func (x *neon) copyValues(dst, src mem, n int) {
	if n == 1 {
		x.storeFirst(x.loadFirst(src), dst)
	}
	for i := range n / 4 {
		x.store(x.load(src.plus(4*i)), dst.plus(4*i))
	}
}

func (x *neon) transpose(src []mem, row func(i int) mem) {
	for first := 0; first < len(src); first += 4 {
		for i, v := range x.loadTransposed(src[first:]) {
			x.store(v, row(i).plus(first))
		}
	}
}

func (x *neon) loadTransposed(src []mem) [4]vector {
	zip := func(half int, a, b vector) vector { return x.toVector("VZIP%d V%d.S4, V%d.S4, V%d.S4", half, b, a) }
	r := [4]vector{x.load(src[0]), x.load(src[1]), x.load(src[2]), x.load(src[3])}
	for range 2 {
		r = [4]vector{zip(1, r[0], r[2]), zip(2, r[0], r[2]), zip(1, r[1], r[3]), zip(2, r[1], r[3])}
	}
	return r
}
