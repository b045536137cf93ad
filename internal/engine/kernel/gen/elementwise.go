package main

import (
	"math"
	"strings"
)

// lanewise emits a routine that sets dst to an element-wise function of some slices. prepare emits the code that runs
// once before the loop, and returns the function.
func (x *isa) lanewise(name string, slices []string, more string, prepare func() func(in []vector) vector) {
	x.routine(name, "func(dst, "+strings.Join(slices, ", ")+" []float32"+more+")", func() {
		f := prepare()
		x.sweep(line, append([]string{"dst"}, slices...), func(at []mem) {
			var in []vector
			for _, m := range at[1:] {
				in = append(in, x.load(m))
			}
			x.store(f(in), at[0])
		})
	})
}

type formula = func(in []vector) vector

var unary, binary = []string{"a"}, []string{"a", "b"}

func (x *isa) elementwise() {
	for o, name := range []string{add: "add", sub: "sub", mul: "mul", div: "div"} {
		x.lanewise(name, binary, "", func() formula {
			return func(in []vector) vector { return x.apply(op(o), in...) }
		})
		if op(o) != sub {
			x.lanewise(name+"Scalar", unary, ", s float32", func() formula {
				s := x.scalar("s")
				return func(in []vector) vector { return x.apply(op(o), in[0], s) }
			})
		}
	}
	x.lanewise("fmaScalar", binary, ", s float32", func() formula {
		s := x.scalar("s")
		return func(in []vector) vector {
			x.fma(in[1], in[0], s)
			return in[1]
		}
	})
	x.lanewise("sqrt", unary, "", func() formula { return func(in []vector) vector { return x.apply(sqrt, in...) } })
	gate := func() formula {
		zero := x.zero()
		return func(in []vector) vector { return x.keepWhere(in[0], in[len(in)-1], notLessOrEqual, zero) }
	}
	x.lanewise("relu", unary, "", gate)
	x.lanewise("reluGrad", binary, "", gate)
	compare := func(p predicate) func() formula {
		return func() formula {
			one := x.constant(math.Float32bits(1))
			return func(in []vector) vector { return x.keepWhere(one, in[0], p, in[1]) }
		}
	}
	x.lanewise("less", binary, "", compare(less))
	x.lanewise("equal", binary, "", compare(equal))
	x.lanewise("where", []string{"condition", "a", "b"}, "", func() formula {
		zero := x.zero()
		return func(in []vector) vector { return choose(x, in[0], equal, zero, in[2], in[1]) }
	})
	x.routine("fill", "func(dst []float32, s float32)", func() {
		s := x.scalar("s")
		x.sweep(line, []string{"dst"}, func(at []mem) { x.store(s, at[0]) })
	})
	x.routine("prefetch", "func(a []float32)", func() {
		a := x.argument("a")
		x.count("loop", line, func() word { return x.length("a") }, func(i word) { x.prefetch(value(a, i)) })
	})
	x.fromBytes()
}

// fromBytes emits the routines that turn bytes into fractions.
func (x *isa) fromBytes() {
	sweep := func(name string, f func(bytes vector) vector) {
		base := x.argument(name)
		x.sweep(line, []string{"dst"}, func(at []mem) {
			x.store(f(x.loadBytes(mem{base: base, index: at[0].index, scale: 1, disp: at[0].disp / 4})), at[0])
		})
	}
	x.routine("fromPixels", "func(dst []float32, pixels []byte)", func() {
		white := x.constant(math.Float32bits(255))
		sweep("pixels", func(bytes vector) vector { return x.apply(div, x.apply(toFloat, bytes), white) })
	})
	x.routine("fromSteps", "func(dst []float32, steps []int8)", func() {
		most, least := x.constant(math.Float32bits(127)), x.constant(math.Float32bits(-127))
		sweep("steps", func(bytes vector) vector {
			signed := x.apply(toFloat, x.shift(x.shift(bytes, 24), -24))
			return x.apply(div, x.apply(atLeast, signed, least), most)
		})
	})
}
