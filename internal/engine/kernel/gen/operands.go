package main

import "math"

// A storage is a type in which the right operand of a product may be stored.
type storage struct {
	name  string
	bytes int
	// prepare emits the constants that widening needs, and returns the function that widens. That function finds each
	// number in the upper bits of a lane.
	prepare func() func(vector) vector
}

// operands emits the routines that read the right operand of a product, for each type in the order of kernel.format.
func (x *isa) operands() {
	x.packStrips()
	unchanged := func() func(vector) vector { return func(v vector) vector { return v } }
	for _, f := range []storage{{"F32", 4, unchanged}, {"BF16", 2, unchanged}, {"F16", 2, x.fromFloat16}} {
		x.packRows(f)
		x.variant("columnPacker", f.name, "func(dst *float32, src *byte, step, depth int)", func() {
			dst, width := x.argument("dst"), x.tileVectors*x.lanes
			x.downColumns(f, dst, width, func(k int, v vector) { x.store(v, value(dst, 0).plus(k*width)) })
		})
		x.variant("columnSummer", f.name, "func(c, a *float32, src *byte, step, depth, resumed int)", func() {
			a, sum := x.argument("a"), x.zero()
			x.downColumns(f, a, 1, func(k int, v vector) { x.fmaRow([]vector{sum}, []vector{v}, value(a, 0).plus(k)) })
			c := value(x.argument("c"), 0)
			x.unlessZero("resumed", "no_resumed", func(word) { x.update(add, sum, x.load(c)) })
			x.store(sum, c)
		})
	}
}

// fromFloat16 is the prepare function of float16. It never computes with a subnormal float32, which would be slow.
func (x *isa) fromFloat16() func(vector) vector {
	sign, magnitude, bias := x.constant(1<<31), x.constant(0x7fff<<16), x.constant((127-15)<<23)
	leastNormal, infinity := x.constant(math.Float32bits(0x1p-14)), x.constant(math.Float32bits(0x1p16))
	return func(v vector) vector {
		normal := x.apply(addInt, x.shift(x.apply(and, v, magnitude), -3), bias)
		// The formula for a subnormal number gives the lesser result exactly where the number is subnormal.
		wide := x.apply(atMost, normal, x.apply(sub, x.apply(add, normal, normal), leastNormal))
		// For an infinity or a NaN, the bias has just the bits that the exponent lacks.
		x.update(or, wide, x.keepWhere(bias, normal, notLess, infinity))
		return x.apply(or, wide, x.apply(and, v, sign))
	}
}

func (x *isa) packRows(f storage) {
	const rowsAhead = 8
	x.variant("rowPacker", f.name, "func(dst *float32, cols []int, src *byte, step, depth int)", func() {
		widen, dst, src, step := f.prepare(), x.argument("dst"), x.argument("src"), x.argument("step")
		cols, count := x.argument("cols"), x.length("cols")
		x.count("rows", 1, func() word { return x.argument("depth") }, func(word) {
			ahead := x.address(mem{base: src, index: step, scale: rowsAhead})
			x.count("cols", line, func() word { return count }, func(j word) {
				x.prefetch(mem{base: ahead, index: j, scale: f.bytes})
				for offset := 0; offset < line; offset += x.lanes {
					to, from := x.loadWord(entry(cols, j).plus(offset)), mem{src, j, f.bytes, offset * f.bytes}
					if f.bytes == 4 {
						x.store(x.load(from), value(dst, to))
					} else {
						x.store(widen(x.shift(x.loadHalves(from), 16)), value(dst, to))
					}
				}
			})
			x.skip(src, step)
			x.advance(dst, 4*x.tileVectors*x.lanes)
		})
	})
}

// packStrips emits the routine that packs the left operand of a product, whose columns are contiguous. It moves 8
// values whatever the height of a tile, and the next column overwrites those that are too many.
func (x *isa) packStrips() {
	const columnsAhead = 4
	x.routine("packStrips", "func(dst, src *float32, cols []int, strips, apart, step int)", func() {
		dst, apart, step := x.argument("dst"), x.argument("apart"), x.argument("step")
		x.each("cols", func(col word) {
			from, to := x.address(value(x.argument("src"), col)), x.address(value(dst, 0))
			x.count("strips", 1, func() word { return x.argument("strips") }, func(word) {
				x.prefetch(mem{base: from, index: step, scale: columnsAhead})
				x.copyValues(value(to, 0), value(from, 0), 8)
				x.advance(from, 4*x.tileRows)
				x.stride(to, apart)
			})
			x.advance(dst, 4*x.tileRows)
		})
	})
}

// downColumns emits a loop over one vector's worth of columns, each of which is contiguous in memory. The loop takes a
// cache line of each column at a time, and prefetches the same line of the next columns. visit receives each row of
// that line with its index in the line. The address in cursor then advances by perRow values for each of those rows.
func (x *isa) downColumns(f storage, cursor word, perRow int, visit func(k int, row vector)) {
	const lineBytes, quarter = 4 * line, line
	widen, step, upperHalf := f.prepare(), x.argument("step"), vector(0)
	if f.name == "BF16" { // Widening a float16 ignores the lower half by itself.
		upperHalf = x.constant(0xffff << 16)
	}
	threeSteps, bases := x.address(mem{base: step, index: step, scale: 2}), []word{x.argument("src")}
	nextColumns := x.address(mem{base: step, index: threeSteps, scale: 1})
	for len(bases) < x.lanes/4 {
		bases = append(bases, x.address(value(bases[len(bases)-1], step)))
		nextColumns = x.address(value(nextColumns, step))
	}
	x.count("lines", lineBytes/f.bytes, func() word { return x.argument("depth") }, func(word) {
		ahead := x.address(mem{base: nextColumns})
		for at := 0; at < lineBytes; at += quarter {
			var columns []mem
			for _, base := range bases {
				x.prefetch(mem{base: base, index: ahead, scale: 1})
				columns = append(columns,
					mem{base, 0, 1, at}, mem{base, step, 1, at}, mem{base, step, 2, at}, mem{base, threeSteps, 1, at})
			}
			x.skip(ahead, step)
			for i, v := range x.loadTransposed(columns) {
				k := (at + 4*i) / f.bytes
				if f.bytes == 2 {
					visit(k, widen(x.shift(v, 16)))
					k++
				}
				if upperHalf != 0 {
					v = x.apply(and, v, upperHalf)
				}
				visit(k, widen(v))
			}
		}
		for _, base := range bases {
			x.advance(base, lineBytes)
		}
		x.advance(cursor, 4*perRow*lineBytes/f.bytes)
	})
}
