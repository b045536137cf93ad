package main

// hadamard emits two stages of the Walsh-Hadamard transform of 1,024 values, as kernel.hadamardPass does them.
func (x *isa) hadamard() {
	const quarter = 256
	x.routine("hadamardPass", "func(dst, src *[1024]float32)", func() {
		dst, src := x.argument("dst"), x.argument("src")
		x.count("loop", x.lanes, func() word { return x.number(quarter) }, func(i word) {
			fours := make([]mem, x.lanes)
			for lane := range fours {
				fours[lane] = value(src, 0).plus(4 * lane)
			}
			v := x.loadTransposed(fours)
			for range 2 {
				v = [4]vector{
					x.apply(add, v[0], v[1]), x.apply(add, v[2], v[3]),
					x.apply(sub, v[0], v[1]), x.apply(sub, v[2], v[3]),
				}
			}
			for n, result := range v {
				x.store(result, value(dst, i).plus(n*quarter))
			}
			x.advance(src, 4*4*x.lanes)
		})
	})
}
