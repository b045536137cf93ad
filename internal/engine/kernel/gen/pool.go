package main

func (x *isa) pools() {
	x.pool("poolMax", func(y, in, _, _ mem) { x.store(x.apply(maximum, x.load(y), x.load(in)), y) })
	x.pool("poolSum", func(y, in, _, _ mem) { x.store(x.apply(add, x.load(y), x.load(in)), y) })
	x.pool("poolShare", func(_, _, dy, dx mem) { x.store(x.apply(add, x.load(dx), x.load(dy)), dx) })
	x.pool("poolClaim", func(y, in, dy, dx mem) {
		best, v, left := x.load(y), x.load(in), x.load(dy)
		x.store(x.apply(add, x.load(dx), x.keepWhere(left, v, equal, best)), dx)
		x.store(x.keepWhere(left, v, notEqual, best), dy)
	})
	x.poolApart("poolMaxApart", func(b *bundle, out, in word) {
		window := x.address(value(x.argument("x"), in))
		best := b.load(value(window, 0))
		x.each("taps", func(tap word) { b.update(maximum, best, b.load(value(window, tap))) })
		b.store(best, value(x.argument("y"), out))
	})
	x.poolApart("poolClaimApart", func(b *bundle, out, in word) {
		window, dx := x.address(value(x.argument("x"), in)), x.address(value(x.argument("dx"), in))
		best := b.load(value(x.argument("y"), out))
		left := b.apply(add, b.zero(), b.load(value(x.argument("dy"), out))) // a sum from +0 is never -0
		claim := func(tap word) {
			share := b.keepWhere(left, b.load(value(window, tap)), equal, best)
			b.store(share, value(dx, tap))
			b.update(subInt, left, share)
		}
		claim(0)
		x.each("taps", claim)
	})
}

// poolApart emits a routine that pools windows which neither overlap nor touch the padding, in one pass. window gets
// the offsets of one cache line of an output's channels, and of the same channels at the window's first tap. The list
// taps has the offsets of the other taps from that one.
func (x *isa) poolApart(name string, window func(b *bundle, out, in word)) {
	x.routine(name, "func(y, x, dy, dx *float32, corners, taps []int, channels int)", func() {
		out := x.number(0)
		x.each("corners", func(in word) {
			x.count("channel", line, func() word { return x.argument("channels") }, func(word) {
				window(&bundle{machine: x.machine, size: line / x.lanes, lanes: x.lanes}, out, in)
				x.advance(out, line)
				x.advance(in, line)
			})
		})
	})
}

// pool emits a pooling routine, which applies tap along each run of a kernel.Pooling. A run is three numbers: the first
// output, the end of the outputs, and the first input.
func (x *isa) pool(name string, tap func(y, in, dy, dx mem)) {
	x.routine(name, "func(y, x, dy, dx *float32, runs []int, outStep, inStep, channels int)", func() {
		x.count("run", 3, func() word { return x.length("runs") }, func(i word) {
			run := entry(x.argument("runs"), i)
			var at [4]word
			for n, tensor := range []string{"y", "x", "dy", "dx"} {
				at[n] = x.address(value(x.argument(tensor), x.loadWord(run.plus(n%2*2))))
			}
			end, channels := x.address(value(x.argument("dy"), x.loadWord(run.plus(1)))), x.argument("channels")
			steps := [...]word{x.argument("outStep"), x.argument("inStep")}
			x.label("output")
			x.count("channel", line, func() word { return channels }, func(c word) {
				for lane := 0; lane < line; lane += x.lanes {
					tap(value(at[0], c).plus(lane), value(at[1], c).plus(lane),
						value(at[2], c).plus(lane), value(at[3], c).plus(lane))
				}
			})
			for n, w := range at {
				x.stride(w, steps[n%2])
			}
			x.jumpIfBelow(at[2], end, "output")
		})
	})
}
