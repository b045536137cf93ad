package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

const tileRows = 8

// tile emits the routine for tileRows rows of so many vectors. AVX-512 holds
// them all in registers. AVX2 has half as many, and takes four rows at a time
// unless they are one vector wide.
func (x isa) tile(vectors int) {
	routine(fmt.Sprintf("tile%d%s", vectors, x.suffix),
		"func(k int, a, b, c *float32, stride int, accumulate bool, bias *float32)")
	rows := tileRows
	if !x.wide() && vectors > 1 {
		rows = tileRows / 2
	}
	c, rowBytes := argument("c"), stride("stride")
	for first := 0; first < tileRows; first += rows {
		label := func(name string) string { return fmt.Sprintf("%s%d", name, first) }
		sums := make([][]vector, rows)
		eachRow(c, rowBytes, rows, func(i int, row Mem) {
			for offset := 0; offset < vectors*x.bytes(); offset += 64 {
				PREFETCHT0(row.Offset(offset))
			}
			for range vectors {
				sums[i] = append(sums[i], x.zero())
			}
		})
		x.chains(sums, first, label)
		x.storeTile(sums, c, rowBytes, label)
		LEAQ(Mem{Base: c, Index: rowBytes, Scale: uint8(rows)}, c)
	}
	finish()
}

// eachRow emits body for each of so many rows, starting at first.
func eachRow(first, rowBytes reg.Register, rows int, body func(i int, row Mem)) {
	row := GP64()
	MOVQ(first, row)
	for i := range rows {
		if i > 0 {
			ADDQ(rowBytes, row)
		}
		body(i, Mem{Base: row})
	}
}

// chains emits k steps of the multiply-add chains of the rows from first on.
func (x isa) chains(sums [][]vector, first int, label func(string) string) {
	const unroll = 4
	vectors := len(sums[0])
	k, a, b := argument("k"), argument("a"), argument("b")
	steps := func(n int) {
		for step := range n {
			var columns []vector
			for v := range vectors {
				columns = append(columns, x.load(Mem{Base: b, Disp: (step*vectors + v) * x.bytes()}))
			}
			for i, row := range sums {
				value := x.broadcast(Mem{Base: a, Disp: 4 * (step*tileRows + first + i)})
				for v, sum := range row {
					VFMADD231PS(columns[v], value, sum)
				}
			}
		}
		ADDQ(U32(4*n*tileRows), a)
		ADDQ(U32(n*vectors*x.bytes()), b)
	}
	rest := GP64()
	MOVQ(k, rest)
	SHRQ(U8(2), k)
	JZ(LabelRef(label("rest")))
	repeat(label("unrolled"), k, func() { steps(unroll) })
	Label(label("rest"))
	ANDQ(U8(unroll-1), rest)
	JZ(LabelRef(label("summed")))
	repeat(label("single"), rest, func() { steps(1) })
	Label(label("summed"))
}

// storeTile adds the earlier blocks' sum and the bias, where asked, and stores.
func (x isa) storeTile(sums [][]vector, c, rowBytes reg.Register, label func(string) string) {
	addRow := func(i int, row Mem) {
		for v, sum := range sums[i] {
			VADDPS(row.Offset(v*x.bytes()), sum, sum)
		}
	}
	accumulate := Load(Param("accumulate"), GP8())
	TESTB(accumulate, accumulate)
	JZ(LabelRef(label("bias")))
	eachRow(c, rowBytes, len(sums), addRow)

	Label(label("bias"))
	bias := argument("bias")
	TESTQ(bias, bias)
	JZ(LabelRef(label("store")))
	for i := range sums {
		addRow(i, Mem{Base: bias})
	}

	Label(label("store"))
	eachRow(c, rowBytes, len(sums), func(i int, row Mem) {
		for v, sum := range sums[i] {
			VMOVUPS(sum, row.Offset(v*x.bytes()))
		}
	})
}

// transpose8 turns 8 rows of 8*blocks values into 8*blocks rows of 8.
func transpose8() {
	routine("transpose8AVX2", "func(dst *float32, dstStride int, src *float32, srcStride, blocks int)")
	dst, dstBytes, src, srcBytes := argument("dst"), stride("dstStride"), argument("src"), stride("srcStride")
	lower := GP64()
	LEAQ(Mem{Base: src, Index: srcBytes, Scale: 4}, lower)
	repeat("block", argument("blocks"), func() {
		for half := range 2 {
			// Rows i and i+4 share a register, so two 4x4 transposes run at once.
			var r, t [4]vector
			eachRow(src, srcBytes, 4, func(i int, row Mem) {
				r[i], t[i] = YMM(), YMM()
				VMOVUPS(row.Offset(16*half), r[i].AsX())
			})
			eachRow(lower, srcBytes, 4, func(i int, row Mem) { VINSERTF128(U8(1), row.Offset(16*half), r[i], r[i]) })
			VUNPCKLPS(r[1], r[0], t[0])
			VUNPCKHPS(r[1], r[0], t[1])
			VUNPCKLPS(r[3], r[2], t[2])
			VUNPCKHPS(r[3], r[2], t[3])
			VUNPCKLPD(t[2], t[0], r[0])
			VUNPCKHPD(t[2], t[0], r[1])
			VUNPCKLPD(t[3], t[1], r[2])
			VUNPCKHPD(t[3], t[1], r[3])
			for _, column := range r {
				VMOVUPS(column, Mem{Base: dst})
				ADDQ(dstBytes, dst)
			}
		}
		ADDQ(U8(32), src)
		ADDQ(U8(32), lower)
	})
	finish()
}

// copyRows copies rows of 8*blocks values.
func copyRows() {
	routine("copyRowsAVX2", "func(dst *float32, dstStride int, src *float32, srcStride, rows, blocks int)")
	dst, dstBytes, src, srcBytes := argument("dst"), stride("dstStride"), argument("src"), stride("srcStride")
	width, at, v := argument("blocks"), GP64(), YMM()
	SHLQ(U8(5), width)
	repeat("row", argument("rows"), func() {
		XORQ(at, at)
		Label("block")
		VMOVUPS(Mem{Base: src, Index: at, Scale: 1}, v)
		VMOVUPS(v, Mem{Base: dst, Index: at, Scale: 1})
		ADDQ(U8(32), at)
		CMPQ(at, width)
		JB(LabelRef("block"))
		ADDQ(dstBytes, dst)
		ADDQ(srcBytes, src)
	})
	finish()
}
