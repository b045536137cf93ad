package main

func (x *isa) sums() {
	x.total("sum", func(sum, a vector) { x.update(add, sum, a) })
	x.total("nonFinite", func(sum, a vector) { x.update(add, sum, x.apply(sub, a, a)) })
	x.total("squares", func(sum, a vector) { x.fma(sum, a, a) })
	x.routine("largest", "func(a []float32) float32", func() {
		best := x.load(value(x.argument("a"), 0))
		x.sweep(line, []string{"a"}, func(at []mem) { x.update(atLeast, best, x.load(at[0])) })
		x.returnFirst(x.fold(atLeast, best))
	})
}

// sumLanes is the number of lanes in which a sum adds.
const sumLanes = 64

// zeros returns as many vectors of +0 as make so many lanes.
func (x *isa) zeros(lanes int) []vector {
	vectors := make([]vector, lanes/x.lanes)
	for i := range vectors {
		vectors[i] = x.zero()
	}
	return vectors
}

// halve adds the upper half of some lanes to the lower half, repeatedly, until one lane is left.
func (x *isa) halve(lanes []vector) vector {
	for ; len(lanes) > 1; lanes = lanes[:len(lanes)/2] {
		for i, v := range lanes[len(lanes)/2:] {
			x.update(add, lanes[i], v)
		}
	}
	return x.fold(add, lanes[0])
}

// total emits a routine that sums in 64 lanes, over a and then over a tail. Either may be absent.
func (x *isa) total(name string, term func(sum, a vector)) {
	x.routine(name, "func(a []float32, tail *[64]float32) float32", func() {
		sums := x.zeros(sumLanes)
		x.jumpIfZero(x.length("a"), "swept")
		x.sweep(sumLanes, []string{"a"}, func(at []mem) { term(sums[at[0].disp/4/x.lanes], x.load(at[0])) })
		x.label("swept")
		x.unlessZero("tail", "no_tail", func(tail word) {
			for i, sum := range sums {
				term(sum, x.load(value(tail, 0).plus(i*x.lanes)))
			}
		})
		x.returnFirst(x.halve(sums))
	})
}

// sixProducts emits the inner products of each of three vectors with each of two others, summed in one cache line of
// lanes. The routine also prefetches a sixth vector, step values in each iteration.
func (x *isa) sixProducts() {
	x.routine("sixProducts", "func(sums *[6]float32, vectors *[6]*float32, n, step int)", func() {
		var (
			starts [6]word
			sums   [6][]vector
		)
		for i := range starts {
			starts[i] = x.loadWord(entry(x.argument("vectors"), 0).plus(i))
			for range line / x.lanes {
				sums[i] = append(sums[i], x.zero())
			}
		}
		n, step := x.argument("n"), x.argument("step")
		x.count("line", line, func() word { return n }, func(k word) {
			x.prefetch(value(starts[5], 0))
			x.stride(starts[5], step)
			for v := range line / x.lanes {
				at := func(i int) vector { return x.load(value(starts[i], k).plus(v * x.lanes)) }
				theirs := [...]vector{at(3), at(4)}
				for i := range 3 {
					ours := at(i)
					for j := range theirs {
						x.fma(sums[2*i+j][v], ours, theirs[j])
					}
				}
			}
		})
		for i, lanes := range sums {
			x.storeFirst(x.halve(lanes), value(x.argument("sums"), 0).plus(i))
		}
	})
}
