package main

import "fmt"

func (x *isa) tiles() {
	for vectors := 1; vectors <= x.tileVectors; vectors++ {
		x.variant("tile", fmt.Sprint(vectors),
			"func(a *float32, aRows, aDepth []int, b, c *float32, cRows *int, resumed int, colBias, rowBias *float32)",
			func() {
				first := x.number(0)
				for _, rows := range []int{x.tileRows, shortTile} {
					t := tiler{x, rows}
					x.label(t.named("rows"))
					x.jumpIfBelow(x.length("aRows"), x.address(mem{base: first, disp: rows}), t.named("pastRows"))
					t.tile(first, vectors)
					x.advance(first, rows)
					x.jumpIfBelow(first, x.length("aRows"), t.named("rows"))
					x.label(t.named("pastRows"))
				}
			})
	}
}

// shortTile is the height of the small tiles that compute the last rows of a matrix product.
const shortTile = 4

// A tiler emits the code that computes tiles of one height in a matrix product's result.
type tiler struct {
	*isa
	tileRows int
}

func (x tiler) named(label string) string { return fmt.Sprint(label, "_", x.tileRows) }

// eachTileRow emits body for each row of a tile, and passes it the address at which the row starts.
func (x tiler) eachTileRow(matrix, table string, first word, body func(i int, row word)) {
	base, offsets := x.argument(matrix), x.argument(table)
	for i := range x.tileRows {
		body(i, x.address(value(base, x.loadWord(entry(offsets, first).plus(i)))))
	}
}

func (x tiler) tile(first word, vectors int) {
	sums, rows := make([][]vector, x.tileRows), make([]word, x.tileRows)
	x.eachTileRow("c", "cRows", first, func(i int, row word) {
		for offset := 0; offset < vectors*x.lanes; offset += line {
			x.prefetch(value(row, 0).plus(offset))
		}
		for range vectors {
			sums[i] = append(sums[i], x.zero())
		}
	})
	x.eachTileRow("a", "aRows", first, func(i int, row word) { rows[i] = row })
	x.chains(sums, rows)

	addRow := func(i int, row word) {
		for v, sum := range sums[i] {
			x.update(add, sum, x.load(value(row, 0).plus(v*x.lanes)))
		}
	}
	x.unlessZero("resumed", x.named("no_resumed"), func(word) { x.eachTileRow("c", "cRows", first, addRow) })
	x.unlessZero("colBias", x.named("no_colBias"), func(bias word) {
		for i := range sums {
			addRow(i, bias)
		}
	})
	x.unlessZero("rowBias", x.named("no_rowBias"), func(bias word) {
		for i, row := range sums {
			term := x.broadcast(value(bias, first).plus(i))
			for _, sum := range row {
				x.update(add, sum, term)
			}
		}
	})
	// Every load comes before every store, so a row may be listed more than once.
	x.eachTileRow("c", "cRows", first, func(i int, row word) {
		for v, sum := range sums[i] {
			x.store(sum, value(row, 0).plus(v*x.lanes))
		}
	})
}

func (x *isa) unlessZero(argument, label string, body func(word)) {
	w := x.argument(argument)
	x.jumpIfZero(w, label)
	body(w)
	x.label(label)
}

// chains emits a tile's chains of fused multiply-adds, unrolled to four steps of k while at least four are left.
func (x tiler) chains(sums [][]vector, rows []word) {
	width := x.tileVectors * x.lanes
	k, b := x.argument("aDepth"), x.argument("b")
	end := x.address(entry(k, x.length("aDepth")))
	for _, steps := range []int{4, 1} {
		again, done := x.named(fmt.Sprint("by", steps)), x.named(fmt.Sprint("past", steps))
		x.jumpIfBelow(end, x.address(entry(k, 0).plus(steps)), done)
		x.label(again)
		for step := range steps {
			offset, columns := x.loadWord(entry(k, 0).plus(step)), make([]vector, len(sums[0]))
			for v := range columns {
				columns[v] = x.load(value(b, 0).plus(step*width + v*x.lanes))
			}
			for i, row := range rows {
				x.fmaRow(sums[i], columns, value(row, offset))
			}
		}
		x.advance(k, 8*steps)
		x.advance(b, 4*steps*width)
		x.jumpIfBelow(x.address(entry(k, 0).plus(steps-1)), end, again)
		x.label(done)
	}
}
