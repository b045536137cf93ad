package main

// A vector is a register of float32 lanes, and a word one that holds an address or a count.
// Both are numbered from 1, and given real registers later.
type (
	vector int
	word   int
)

// A mem is the address base + index*scale + disp, in bytes. The index may be absent.
type mem struct {
	base, index word
	scale, disp int
}

// value is the address of base[index] among float32s, and entry among ints.
func value(base, index word) mem { return mem{base, index, 4, 0} }
func entry(base, index word) mem { return mem{base, index, 8, 0} }

func (m mem) plus(n int) mem {
	m.disp += n * m.scale
	return m
}

// An op is applied lane by lane.
type op int

const (
	add op = iota
	sub
	mul
	div
	atLeast // the greater, or the second operand if that is NaN
	atMost  // the lesser, likewise
	maximum // NaN if either is, and +0 above -0
	and
	or
	addInt
	subInt
	sqrt // this and the rest take one operand
	toInt
	toFloat
)

// A predicate compares lanes. Those named not… hold for NaN.
type predicate int

const (
	less predicate = iota
	notLess
	equal
	notEqual
	notLessOrEqual
)

// A machine is an instruction set, as far as the routines use it.
type machine interface {
	begin(name, signature string)
	end()

	argument(name string) word // a pointer, an int, or where a slice starts
	length(slice string) word
	number(n int) word
	loadWord(m mem) word
	address(m mem) word
	advance(w word, by int)
	stride(w, values word) // moves an address on by so many float32s
	label(name string)
	jumpIfBelow(a, b word, label string)
	jumpIfZero(w word, label string)
	prefetch(m mem)

	zero() vector
	constant(bits uint32) vector
	scalar(argument string) vector
	load(m mem) vector
	loadBytes(m mem) vector // as whole numbers
	broadcast(m mem) vector
	store(v vector, m mem)
	storeFirst(v vector, m mem)
	returnFirst(v vector)

	apply(o op, operands ...vector) vector
	update(o op, v, by vector)
	shift(v vector, left int) vector // to the right it keeps the sign
	fma(sum, a, b vector)
	// fmaRow is fma of each sum with its column and the one value at m.
	fmaRow(sums, columns []vector, m mem)
	// keepWhere returns v where the predicate holds between a and b, and +0 elsewhere.
	keepWhere(v, a vector, p predicate, b vector) vector
	// fold applies o to the lower and the upper half of the lanes until one is left.
	fold(o op, v vector) vector

	copyValues(dst, src mem, n int) // 1, 4 or 8
	// transpose reads four values at each of 4 or 8 places, and writes a row of the first of each,
	// one of the second, and so on.
	transpose(src []mem, row func(i int) mem)
}

// An isa is a machine with its measures.
type isa struct {
	machine
	name, suffix          string
	lanes                 int
	tileRows, tileVectors int
	routines              []routine
}

type routine struct{ field, signature string }

// routine emits the function for one field of kernel.simd.
func (x *isa) routine(field, signature string, body func()) {
	x.routines = append(x.routines, routine{field, signature})
	x.begin(field+x.suffix, signature)
	body()
	x.end()
}

// count emits a loop from 0 by steps, while below a limit that is not 0. The limit is loaded anew
// each time, to spare a register.
func (x *isa) count(label string, step int, limit func() word, body func(i word)) {
	i := x.number(0)
	x.label(label)
	body(i)
	x.advance(i, step)
	x.jumpIfBelow(i, limit(), label)
}

// each emits a loop over the entries of a slice of ints, which is not empty.
func (x *isa) each(slice string, body func(entry word)) {
	x.count(slice, 1, func() word { return x.length(slice) }, func(i word) { body(x.loadWord(entry(x.argument(slice), i))) })
}

// line is the number of values in a cache line, which is what a sweep takes at a time.
const line = 16

// sweep emits a loop over the named slices, for the length of the first. body gets each slice's
// place, once for each vector in a step.
func (x *isa) sweep(step int, slices []string, body func(at []mem)) {
	length, bases := x.length(slices[0]), make([]word, len(slices))
	for n, name := range slices {
		bases[n] = x.argument(name)
	}
	x.count("loop", step, func() word { return length }, func(i word) {
		for offset := 0; offset < step; offset += x.lanes {
			at := make([]mem, len(slices))
			for n, base := range bases {
				at[n] = value(base, i).plus(offset)
			}
			body(at)
		}
	})
}

// choose returns then where a < b, or a == b, and otherwise elsewhere.
func (x *isa) choose(a vector, p predicate, b, then, otherwise vector) vector {
	return x.apply(or, x.keepWhere(then, a, p, b), x.keepWhere(otherwise, a, p+1, b))
}
