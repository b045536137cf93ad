package main

import "fmt"

func (x *isa) moves() {
	const signature = "func(dst, src *float32, dstRows, srcRows, dstCols, srcCols *int, rows, cols []int)"
	offset := func(table string, i word, further int) word {
		return x.loadWord(entry(x.argument(table), i).plus(further))
	}
	start := func(base, table string, i word, further int) word {
		at := offset(table, i, further)
		return x.address(value(x.argument(base), at))
	}
	for _, width := range []int{1, 4, 8} {
		x.routine(fmt.Sprint("copy", width), signature, func() {
			cols, count := x.argument("cols"), x.length("cols")
			dstCols, srcCols := x.argument("dstCols"), x.argument("srcCols")
			x.each("rows", func(i word) {
				dst, src := start("dst", "dstRows", i, 0), start("src", "srcRows", i, 0)
				x.count("cols", 1, func() word { return count }, func(n word) {
					j := x.loadWord(entry(cols, n))
					to := value(dst, x.loadWord(entry(dstCols, j)))
					from := value(src, x.loadWord(entry(srcCols, j)))
					x.copyValues(to, from, width)
				})
			})
		})
	}
	for _, width := range []int{4, 8} {
		x.routine(fmt.Sprint("transpose", width), signature, func() {
			x.each("cols", func(j word) {
				dst, columns := start("dst", "dstCols", j, 0), make([]mem, width)
				for c := range columns {
					columns[c] = value(start("src", "srcCols", j, c), 0)
				}
				x.each("rows", func(i word) {
					at := offset("srcRows", i, 0)
					for c := range columns {
						columns[c].index = at
					}
					x.transpose(columns, func(r int) mem { return value(dst, offset("dstRows", i, r)) })
				})
			})
		})
	}
}
