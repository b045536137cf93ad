package kernel

import (
	"slices"
	"unsafe"
)

// A format is a type in which the right operand of a product may be stored.
type format int

const (
	inFloat32 format = iota
	inBfloat16
	inFloat16
)

func (f format) bytes() int {
	if f == inFloat32 {
		return 4
	}
	return 2
}

// These assembly routines widen a block of a right operand, depth rows deep, into panels.
type (
	// A rowPacker reads contiguous rows that are step bytes apart, and whole cache lines of values wide. It writes
	// column j from dst[cols[j]] down.
	rowPacker func(dst *float32, cols []int, src *byte, step, depth int)
	// A columnPacker reads one vector's worth of contiguous columns that are step bytes apart, and whole cache lines of
	// bytes deep.
	columnPacker func(dst *float32, src *byte, step, depth int)
)

// A stripPacker is an assembly routine that copies contiguous columns of a left operand into strips, which are as tall
// as a tile and start apart values from each other. It reads and writes up to stripExcess values past each column of a
// strip. step is the usual distance between two columns in bytes, for prefetching.
type stripPacker func(dst, src *float32, cols []int, strips, apart, step int)

const stripExcess = 2

func firstByte[T any](p *T) *byte { return (*byte)(unsafe.Pointer(p)) }

// address returns where the number at an offset starts.
func (m *Matrices) address(offset int) *byte {
	if m.isNarrow() {
		return firstByte(&m.Narrow.Bits[offset])
	}
	return firstByte(&m.Data[offset])
}

// inRows reports whether each row is contiguous, and the rows are evenly spaced.
func (m *Matrices) inRows() bool { return m.Cols.Dense() && len(m.Rows) <= 1 }

// inColumns reports whether each column is contiguous and fills whole cache lines, and the columns are evenly spaced.
func (m *Matrices) inColumns() bool {
	return m.Rows.Dense() && len(m.Cols) <= 1 && m.Rows.Size()*m.Narrow.format().bytes()%(4*line) == 0
}

// pack copies the current block of b into the panels.
func (t *part) pack() {
	b, from, to, done := &t.product.b, t.b, t.packed, 0
	f, corner, depth := b.Narrow.format(), from.origin+from.rows[0], len(from.rows)
	switch {
	case b.inRows() && len(from.cols) >= line:
		done = len(from.cols) &^ (line - 1)
		step := b.Rows.Inner().Stride * f.bytes()
		t.rowPackers[f](&to.data[0], to.cols[:done], b.address(corner+from.cols[0]), step, depth)
	case b.inColumns():
		step := b.Cols.Inner().Stride * f.bytes()
		for ; done+t.lanes <= len(from.cols); done += t.lanes {
			t.columnPackers[f](&to.data[to.cols[done]], b.address(corner+from.cols[done]), step, depth)
		}
	}
	from.cols, to.cols = from.cols[done:], to.cols[done:]
	switch {
	case len(from.cols) == 0:
	case !b.isNarrow():
		t.e.move(t.workspace, to, from)
	case b.Cols.Dense():
		t.e.move(t.workspace, to, t.widenedRows(from))
	default:
		t.e.move(t.workspace, to, t.widenedRows(from.transposed()).transposed())
	}
}

// packedBand copies a band of a into a scratch buffer, in the order that tiles read it, and returns the copy's grid.
func (t *part) packedBand(band grid) grid {
	depth, height := len(band.cols), len(band.rows)
	if !t.product.a.Rows.Dense() {
		packed := t.panels(2, depth, height, 24, t.tables[8][:], t.tables[8][blockK:]).transposed()
		t.e.move(t.workspace, packed, band)
		return packed
	}
	packed := t.panels(2, depth, height, t.tileRows, t.tables[8][:], t.tables[8][blockK:]).transposed()
	corner, strips := band.origin+band.rows[0], height/t.tileRows
	if corner+slices.Max(band.cols)+strips*t.tileRows+stripExcess > len(band.data) {
		strips--
	}
	rest := packed
	if strips > 0 {
		step := 4 * t.product.a.Cols.Inner().Stride
		t.packStrips(&packed.data[0], &band.data[corner], band.cols, strips, depth*t.tileRows+line, step)
		rest.rows, band.rows = rest.rows[strips*t.tileRows:], band.rows[strips*t.tileRows:]
	}
	t.e.move(t.workspace, rest, band)
	return packed
}

// widenedRows copies a block of b, whose rows are contiguous, into a scratch buffer. It returns the grid of the copy.
func (t *part) widenedRows(block grid) grid {
	height, width := len(block.rows), len(block.cols)
	wide := t.panels(2, height, width, width, t.tables[8][:], t.tables[8][height:])
	for i, row := range block.rows {
		t.e.Widen(wide.data[i*width:][:width], t.product.b.Narrow.From(block.origin+row+block.cols[0]))
	}
	return wide
}
