package main

// A vector is a virtual register of float32 lanes, and a word is a virtual register that holds an address or a count.
// Both are numbered from 1, and are given real registers later.
type (
	vector int
	word   int
)

// A mem is the address base + index*scale + disp, in bytes. The index may be absent.
type mem struct {
	base, index word
	scale, disp int
}

// value returns the address of base[index] in an array of float32, and entry does the same in an array of int.
func value(base, index word) mem { return mem{base, index, 4, 0} }
func entry(base, index word) mem { return mem{base, index, 8, 0} }

func (m mem) plus(n int) mem {
	m.disp += n * m.scale
	return m
}

// An op is an operation that is applied to each lane.
type op int

const (
	add op = iota
	sub
	mul
	div
	atLeast // the greater operand, or the second operand if that is NaN
	atMost  // the lesser operand, or the second operand if that is NaN
	maximum // the greater operand, NaN if either is NaN, and +0 rather than -0
	and
	or
	addInt
	subInt
	sqrt // sqrt and the ops after it take one operand
	toInt
	toFloat
)

// A predicate compares lanes. The predicates whose names start with "not" are true for NaN.
type predicate int

const (
	less predicate = iota
	notLess
	equal
	notEqual
	notLessOrEqual
)

// A machine emits assembly for one instruction set. It has only the operations that the routines need.
type machine interface {
	begin(name, signature string)
	end()

	argument(name string) word // a pointer, an int, or where a slice starts
	length(slice string) word
	number(n int) word
	loadWord(m mem) word
	address(m mem) word
	advance(w word, by int)
	stride(w, values word) // advances the address in w by a number of float32 values
	skip(w, bytes word)
	label(name string)
	jumpIfBelow(a, b word, label string)
	jumpIfZero(w word, label string)
	prefetch(m mem)

	zero() vector
	constant(bits uint32) vector
	scalar(argument string) vector
	load(m mem) vector
	loadBytes(m mem) vector  // widens each byte to a 32-bit integer
	loadHalves(m mem) vector // widens each 16-bit integer to 32 bits
	// loadTransposed reads four values at one address for each lane. Vector i has value i from every address.
	loadTransposed(src []mem) [4]vector
	broadcast(m mem) vector
	store(v vector, m mem)
	storeFirst(v vector, m mem)
	returnFirst(v vector)

	apply(o op, operands ...vector) vector
	update(o op, v, by vector)
	shift(v vector, left int) vector // a negative count shifts right and keeps the sign
	fma(sum, a, b vector)
	mulAdd(a, b, term vector) vector // fused; it may overwrite a
	// fmaRow adds columns[i] times the single value at m to each sums[i], fused.
	fmaRow(sums, columns []vector, m mem)
	// keepWhere returns v where the predicate holds between a and b, and +0 elsewhere.
	keepWhere(v, a vector, p predicate, b vector) vector
	// fold applies o to the lower and the upper half of the lanes, repeatedly, until one lane is left.
	fold(o op, v vector) vector

	copyValues(dst, src mem, n int) // n is 1, 4 or 8
	// transpose reads four values at each of 4 or 8 addresses, and writes value i from every address to row(i).
	transpose(src []mem, row func(i int) mem)
}

// An isa is a machine together with its name, its vector width and its tile size.
type isa struct {
	machine
	name, suffix          string
	lanes                 int
	tileRows, tileVectors int
	routines              []routine
}

type routine struct{ field, variant, signature string }

// routine emits one assembly function, which implements the named field of kernel.simd.
func (x *isa) routine(field, signature string, body func()) { x.variant(field, "", signature, body) }

// variant emits one of several assembly functions of the named Go type. A field of kernel.simd, whose name is that
// type's plural, lists them in the order in which they are emitted.
func (x *isa) variant(kind, variant, signature string, body func()) {
	x.routines = append(x.routines, routine{kind, variant, signature})
	x.begin(kind+variant+x.suffix, signature)
	body()
	x.end()
}

// count emits a loop whose counter runs from 0 in steps while it is below limit, which must not be 0. The limit is
// reloaded in each iteration, to save a register.
func (x *isa) count(label string, step int, limit func() word, body func(i word)) {
	i := x.number(0)
	x.label(label)
	body(i)
	x.advance(i, step)
	x.jumpIfBelow(i, limit(), label)
}

// each emits a loop over the entries of a slice of ints, which must not be empty.
func (x *isa) each(slice string, body func(entry word)) {
	x.count(slice, 1, func() word { return x.length(slice) }, func(i word) {
		body(x.loadWord(entry(x.argument(slice), i)))
	})
}

// line is the number of values in a cache line, which is what a sweep takes at a time.
const line = 16

// sweep emits a loop over the named slices, for the length of the first. body is called once for each vector in a step,
// with the current address in each slice.
func (x *isa) sweep(step int, slices []string, body func(at []mem)) {
	length, bases := x.length(slices[0]), make([]word, len(slices))
	for n, name := range slices {
		bases[n] = x.argument(name)
	}
	x.sweepFrom(bases, length, step, body)
}

// sweepFrom is sweep for slices whose addresses and length are in registers.
func (x *isa) sweepFrom(bases []word, length word, step int, body func(at []mem)) {
	x.count("loop", step, func() word { return length }, func(i word) {
		for offset := 0; offset < step; offset += x.lanes {
			at := make([]mem, len(bases))
			for n, base := range bases {
				at[n] = value(base, i).plus(offset)
			}
			body(at)
		}
	})
}

// choose returns then in the lanes where p holds between a and b, and otherwise in the rest. p must be less or equal.
func choose(x machine, a vector, p predicate, b, then, otherwise vector) vector {
	return x.apply(or, x.keepWhere(then, a, p, b), x.keepWhere(otherwise, a, p+1, b))
}
