package kernel

import "unsafe"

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

// widenedRows copies a block of b, whose rows are contiguous, into a scratch buffer. It returns the grid of the copy.
func (t *part) widenedRows(block grid) grid {
	height, width := len(block.rows), len(block.cols)
	wide := t.panels(2, height, width, width, t.tables[8][:], t.tables[8][height:])
	for i, row := range block.rows {
		t.e.Widen(wide.data[i*width:][:width], t.product.b.Narrow.From(block.origin+row+block.cols[0]))
	}
	return wide
}
