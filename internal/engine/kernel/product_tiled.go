package kernel

import "github.com/assay/assay/internal/engine/stride"

// A tile is an assembly routine that computes one block of the dot products for one panel of columns. It takes tileRows
// rows at a time, and the last rows shortTile at a time. It reads a in place, at a[aRows[i]+aDepth[k]], so a
// convolution needs no unfolded copy. The panel b is packed, with rows as wide as the widest tile. Row i of the result
// is at c[cRows[i]]; unless resumed is 0, it already holds the sum of the earlier blocks. Either bias may be nil.
type tile func(a *float32, aRows, aDepth []int, b, c *float32, cRows *int, resumed int, colBias, rowBias *float32)

// The result is computed one part at a time. A part's columns of b are packed a block at a time, and one panel of them
// stays in the L1 cache while a band of a's rows streams through from L2.
const (
	partRows   = 1008 // partRows, partCols and bandRows are multiples of every tile's sides
	partCols   = 528
	bandRows   = 144
	maxStaging = 1 << 16 // the size, in values, of a part that is computed in a buffer and then copied to the result
)

const shortTile = 4

func (s *simd) panelWidth() int { return len(s.tiles) * s.lanes }

// inPlace reports whether the tile routines can store their vectors straight into the result, with no staging buffer.
func (p *product) inPlace(s *simd) bool {
	inner := p.c.Cols.Inner()
	return inner.Stride == 1 && (inner.Length == p.n || inner.Length%s.panelWidth() == 0)
}

// scattered reports whether the matrix a should be copied to a packed buffer first. That pays if each step along its
// rows would otherwise fall in the same few cache sets, or in a new page.
func (p *product) scattered() bool {
	step := p.a.Cols.Inner()
	return step.Length > line && max(step.Stride, -step.Stride) >= 4*line
}

// cost estimates how long the matrix product takes, in units of one vector multiply-add.
func (p *product) cost(s *simd) float64 {
	moving := func(m stride.Matrices) float64 {
		switch along, down := m.Cols.Inner(), m.Rows.Inner(); {
		case along.Stride == 1 && along.Length >= 8:
			return 0.8
		case along.Stride == 1 && along.Length >= 4, down.Stride == 1 && down.Length >= 4:
			return 1.2
		default:
			return 4
		}
	}
	m, k, n := float64(p.m), float64(p.k), float64(p.n)
	cost := k*float64(roundUp(p.m, shortTile))*float64(roundUp(p.n, s.lanes)/s.lanes) +
		k*n*moving(p.b.Matrices)*(1+m/partRows)
	if p.scattered() {
		cost += m * k * moving(p.a.Matrices.Transposed()) * (1 + n/partCols)
	}
	if !p.inPlace(s) {
		cost += m * n * moving(p.c.Matrices)
	}
	return cost
}

func (p *product) tiled(e *Engine, r region) {
	w := workspaces.Get().(*workspace)
	defer workspaces.Put(w)
	height, width := partRows, partCols
	if !p.inPlace(e.simd) {
		width = min(roundUp(r.col1-r.col0, 48), 288)
		height = min(roundUp(maxStaging/width, bandRows), partRows)
	}
	height, width = evenly(r.row1-r.row0, height, 24), evenly(r.col1-r.col0, width, 48)
	for j := r.col0; j < r.col1; j += width {
		for i := r.row0; i < r.row1; i += height {
			t := part{
				product: p, e: e, simd: e.simd, workspace: w,
				region: region{r.matrix, i, min(i+height, r.row1), j, min(j+width, r.col1)},
			}
			t.compute()
		}
	}
}

// evenly returns a piece size, a multiple of step, that cuts n as evenly as possible into the number of pieces that the
// size most would give.
func evenly(n, most, step int) int {
	count := (n + most - 1) / most
	return roundUp((n+count-1)/count, step)
}

type part struct {
	*product
	*simd
	*workspace
	region
	e *Engine

	a, b, c grid
	packed  grid // a copy of b, one panel after another
	staging grid // the result's columns from direct on, one panel after another
	direct  int
}

// whole pads a table of rows to a whole number of tiles, by repeating its last entry.
func (t *part) whole(table []int) []int {
	for len(table)%t.tileRows%shortTile != 0 {
		table = append(table, table[len(table)-1])
	}
	return table
}

// panels returns a grid of rows by cols in a scratch buffer, laid out as one panel of the given width after another.
func (t *part) panels(buffer, rows, cols, width int, rowTable, colTable []int) grid {
	count, apart := (cols+width-1)/width, rows*width+line // the gap keeps panels out of each other's cache sets
	return grid{
		data: t.buffer(buffer, count*apart),
		rows: stride.Walk{{Length: rows, Stride: width}}.Fill(rowTable[:rows], 0),
		cols: stride.Walk{{Length: count, Stride: apart}, {Length: width, Stride: 1}}.Fill(colTable[:cols], 0),
	}
}

func (t *part) compute() {
	p, rows, cols, width := t.product, t.row1-t.row0, t.col1-t.col0, t.panelWidth()
	t.a, t.b, t.c = p.a.matrix(t.matrix), p.b.matrix(t.matrix), p.c.matrix(t.matrix)
	t.a.rows, t.c.rows = p.a.Rows.Fill(t.tables[0][:rows], t.row0), p.c.Rows.Fill(t.tables[1][:rows], t.row0)
	t.b.cols, t.c.cols = p.b.Cols.Fill(t.tables[2][:cols], t.col0), p.c.Cols.Fill(t.tables[3][:cols], t.col0)
	if p.inPlace(t.simd) && (p.c.Cols.Inner().Length == p.n || t.col0%width == 0) {
		t.direct = cols
		if cols%t.lanes != 0 {
			t.direct -= cols % width
		}
	}
	staged := t.c
	staged.cols = staged.cols[t.direct:]
	if t.direct < cols {
		t.staging = t.panels(0, rows, cols-t.direct, width, t.tables[4][:], t.tables[5][:])
		if p.adds {
			t.e.move(t.workspace, t.staging, staged)
		}
	}
	band := evenly(rows, bandRows, 24)
	t.packed = t.panels(1, min(p.k, blockK), cols, width, t.tables[6][:], t.tables[6][blockK:])
	for k := 0; k < p.k; k += blockK {
		depth := min(blockK, p.k-k)
		t.a.cols = p.a.Cols.Fill(t.tables[7][:depth], k)
		t.b.rows = p.b.Rows.Fill(t.tables[7][blockK:][:depth], k)
		t.packed.rows = t.packed.rows[:depth]
		t.pack()
		for i := 0; i < rows; i += band {
			t.band(i, min(i+band, rows), k)
		}
	}
	if t.direct < cols {
		t.e.move(t.workspace, staged, t.staging)
	}
}

// band computes the block of the dot products that starts at depth k, for the part's rows in [from, to).
func (t *part) band(from, to, k int) {
	a, width := t.a, t.panelWidth()
	a.rows = a.rows[from:to]
	if t.scattered() {
		a = t.packedBand(a)
	}
	aRows, last := t.whole(a.rows), k+len(a.cols) == t.k
	resumed := k
	if t.adds {
		resumed = 1
	}
	var colBias, rowBias *float32
	if last && t.rowBias != nil {
		bias := t.buffer(3, len(aRows))
		for i := copy(bias, t.rowBias[t.matrix*t.m+t.row0:][from:to]); i < len(bias); i++ {
			bias[i] = bias[i-1]
		}
		rowBias = &bias[0]
	}
	for j := 0; j < len(t.b.cols); j += width {
		cols, c, column := min(width, len(t.b.cols)-j), &t.c, j
		if j >= t.direct {
			c, column = &t.staging, j-t.direct
		}
		if last && t.colBias != nil {
			bias := t.buffer(3, width)
			copy(bias, t.colBias[t.matrix*t.n+t.col0+j:][:cols])
			colBias = &bias[0]
		}
		t.tiles[(cols-1)/t.lanes](&a.data[a.origin], aRows, a.cols, &t.packed.data[t.packed.cols[j]],
			&c.data[c.origin+c.cols[column]], &t.whole(c.rows[from:to])[0], resumed, colBias, rowBias)
	}
}
