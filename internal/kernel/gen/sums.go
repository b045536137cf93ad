package main

import "fmt"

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

// halve adds the upper half of some lanes to the lower, until one is left.
func (x *isa) halve(lanes []vector) vector {
	for ; len(lanes) > 1; lanes = lanes[:len(lanes)/2] {
		for i, v := range lanes[len(lanes)/2:] {
			x.update(add, lanes[i], v)
		}
	}
	return x.fold(add, lanes[0])
}

// total emits a sum in 64 lanes, over a and then a tail, either of which may be absent.
func (x *isa) total(name string, term func(sum, a vector)) {
	const sumLanes = 64
	x.routine(name, "func(a []float32, tail *[64]float32) float32", func() {
		sums := make([]vector, sumLanes/x.lanes)
		for i := range sums {
			sums[i] = x.zero()
		}
		x.jumpIfZero(x.length("a"), "swept")
		x.sweep(sumLanes, []string{"a"}, func(at []mem) { term(sums[at[0].disp/4/x.lanes], x.load(at[0])) })
		x.label("swept")
		x.unlessZero("tail", func(tail word) {
			for i, sum := range sums {
				term(sum, x.load(value(tail, 0).plus(i*x.lanes)))
			}
		})
		x.returnFirst(x.halve(sums))
	})
}

// distances emits the squared distances from each of three vectors to each of three others, in a
// line of lanes. It takes one register's worth of the lanes at a time.
func (x *isa) distances() {
	const side = 3
	x.routine("distances", "func(sums *[9][16]float32, vectors *[6]*float32, n int)", func() {
		var starts [2 * side]word
		for i := range starts {
			starts[i] = x.loadWord(entry(x.argument("vectors"), 0).plus(i))
		}
		out, n := value(x.argument("sums"), 0), x.argument("n")
		for lane := 0; lane < line; lane += x.lanes {
			var sums [side * side]vector
			for i := range sums {
				sums[i] = x.zero()
			}
			x.count(fmt.Sprint("from", lane), line, func() word { return n }, func(k word) {
				var ours [side]vector
				for i := range ours {
					ours[i] = x.load(value(starts[i], k).plus(lane))
				}
				for j, start := range starts[side:] {
					theirs := x.load(value(start, k).plus(lane))
					for i := range ours {
						d := x.apply(sub, ours[i], theirs)
						x.fma(sums[i*side+j], d, d)
					}
				}
			})
			for i, sum := range sums {
				x.store(sum, out.plus(i*line+lane))
			}
		}
		for i := range side * side {
			var lanes []vector
			for lane := 0; lane < line; lane += x.lanes {
				lanes = append(lanes, x.load(out.plus(i*line+lane)))
			}
			x.storeFirst(x.halve(lanes), out.plus(i*line))
		}
	})
}
