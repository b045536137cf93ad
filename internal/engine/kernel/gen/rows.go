package main

// rows emits the routines that work on many short rows in one call.
func (x *isa) rows() {
	x.routine("fillRows", "func(dst *float32, values []float32, cols int)", func() {
		x.eachRow("values", []string{"dst"}, func(own mem, along func(int, func([]mem))) {
			v := x.broadcast(own)
			along(line, func(at []mem) { x.store(v, at[0]) })
		})
	})
	x.routine("subFromRows", "func(dst, a *float32, values []float32, cols int)", func() {
		x.eachRow("values", []string{"dst", "a"}, func(own mem, along func(int, func([]mem))) {
			v := x.broadcast(own)
			along(line, func(at []mem) { x.store(x.apply(sub, x.load(at[1]), v), at[0]) })
		})
	})
	x.routine("sumEachRow", "func(dst []float32, a *float32, cols int)", func() {
		x.eachRow("dst", []string{"a"}, func(own mem, along func(int, func([]mem))) {
			sums := x.zeros(sumLanes)
			along(sumLanes, func(at []mem) { x.update(add, sums[at[0].disp/4/x.lanes], x.load(at[0])) })
			x.storeFirst(x.halve(sums), own)
		})
	})
	x.routine("largestOfEachRow", "func(dst []float32, a *float32, cols int)", func() {
		const minusInfinity = 0xff800000
		least := x.constant(minusInfinity)
		x.eachRow("dst", []string{"a"}, func(own mem, along func(int, func([]mem))) {
			best := make([]vector, line/x.lanes)
			for i := range best {
				best[i] = x.apply(or, least, least)
			}
			along(line, func(at []mem) { x.update(atLeast, best[at[0].disp/4/x.lanes], x.load(at[0])) })
			for _, other := range best[1:] {
				x.update(atLeast, best[0], other)
			}
			x.storeFirst(x.fold(atLeast, best[0]), own)
		})
	})
}

// eachRow emits a loop over the rows of some matrices, which are as wide as the argument cols says. The slice perRow
// has a value for each row, whose address body gets. body may emit one loop along the row, which is like a sweep.
func (x *isa) eachRow(perRow string, matrices []string, body func(own mem, along func(step int, visit func([]mem)))) {
	cols, own, bases := x.argument("cols"), x.argument(perRow), make([]word, len(matrices))
	for n, name := range matrices {
		bases[n] = x.argument(name)
	}
	x.count("rows", 1, func() word { return x.length(perRow) }, func(row word) {
		body(value(own, row), func(step int, visit func([]mem)) { x.sweepFrom(bases, cols, step, visit) })
		for _, base := range bases {
			x.stride(base, cols)
		}
	})
}
