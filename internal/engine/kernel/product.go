package kernel

import "github.com/assay/assay/internal/engine/stride"

// blockK is the length of one fused multiply-add chain in a dot product.
const blockK = 256

// Matrices is a batch of strided matrices, laid out in Data from Data[Origin].
type Matrices struct {
	Data   []float32
	Origin int
	stride.Matrices
	// Narrow replaces Data if it has any numbers. Only the right operand of a product may be narrow, and it must then
	// be one row-major matrix or the transpose of one.
	Narrow Narrow
}

func (m *Matrices) isNarrow() bool { return m.Narrow.Bits != nil }

func (m *Matrices) at(offset int) float32 {
	if m.isNarrow() {
		return m.Narrow.at(offset)
	}
	return m.Data[offset]
}

// RowMajor returns a batch that holds one dense row-major matrix.
func RowMajor(data []float32, rows, cols int) Matrices {
	return Matrices{Data: data, Matrices: stride.Matrices{Rows: stride.Along(rows, cols), Cols: stride.Along(cols, 1)}}
}

// Transposed returns a view of the same matrices with rows and columns swapped.
func (m Matrices) Transposed() Matrices {
	m.Matrices = m.Matrices.Transposed()
	return m
}

// A product holds the operands of one call of Product. A region is the part of one result matrix that one thread
// computes.
type (
	product struct {
		a, b, c          Matrices
		m, k, n          int
		colBias, rowBias []float32
		// adds is set if the product is added to the values that c holds. Otherwise the product replaces them.
		adds bool
	}
	region struct{ matrix, row0, row1, col0, col1 int }
)

// Product sets each matrix of c to the product of the corresponding matrices of a and b. A bias, unless nil, has a
// value for each matrix and column.
//
// Each dot product runs in blocks of 256. A block is one fused multiply-add chain from +0 in ascending k, block sums
// are added in ascending order, and the bias is added last.
func (e *Engine) Product(c, a, b Matrices, bias []float32) {
	e.multiply(&product{a: a, b: b, c: c, colBias: bias})
}

// addProduct is Product without a bias, except that it adds each block's sums to the values that c already has.
func (e *Engine) addProduct(c, a, b Matrices) { e.multiply(&product{a: a, b: b, c: c, adds: true}) }

// multiply works out a product's sizes, and computes it.
func (e *Engine) multiply(p *product) {
	a, b, c := p.a, p.b, p.c
	p.m, p.k, p.n = a.Rows.Size(), a.Cols.Size(), b.Cols.Size()
	checkBounds(a.Data, a.Origin, &p.a)
	checkBounds(c.Data, c.Origin, &p.c)
	if b.isNarrow() {
		checkBounds(b.Narrow.Bits, b.Origin, &p.b)
	} else {
		checkBounds(b.Data, b.Origin, &p.b)
	}
	batch, compute := c.Batch.Size(), p.plain
	leastPerThread := 1 << 20 // multiply-adds
	switch {
	case e.simd == nil:
	case p.isVector() && !p.adds:
		compute, leastPerThread = func(r region) { p.byVector(e, r) }, 2*LeastPerThread
	default:
		if other := p.transposed(); !b.isNarrow() && other.cost(e.simd) < p.cost(e.simd) {
			*p = other
		}
		compute = func(r region) { p.tiled(e, r) }
	}
	each := func(from, to int, r region) {
		for r.matrix = from; r.matrix < to; r.matrix++ {
			compute(r)
		}
	}
	switch {
	case batch >= 2*e.threads:
		e.Spread(batch, 1, leastPerThread/p.m/p.n/p.k, func(lo, hi int) { each(lo, hi, region{0, 0, p.m, 0, p.n}) })
	// Divide a tall product by rows. Threads that share columns each have to pack those columns.
	case p.m >= 2*maxSide || p.n < 4*line*e.threads && p.m > p.n:
		e.Spread(p.m, 24, leastPerThread/p.n/p.k, func(lo, hi int) { each(0, batch, region{0, lo, hi, 0, p.n}) })
	default:
		e.Spread(p.n, line, leastPerThread/p.m/p.k, func(lo, hi int) { each(0, batch, region{0, 0, p.m, lo, hi}) })
	}
}

// transposed returns the product of b's transpose and a's transpose, which computes the same sums into c's transpose.
func (p *product) transposed() product {
	return product{
		a: p.b.Transposed(), b: p.a.Transposed(), c: p.c.Transposed(),
		m: p.n, k: p.k, n: p.m,
		colBias: p.rowBias, rowBias: p.colBias, adds: p.adds,
	}
}

// matrix returns a grid for matrix i of the batch. The caller fills in its rows and columns.
func (m *Matrices) matrix(i int) grid { return grid{data: m.Data, origin: m.Origin + m.Batch.At(i)} }

// plainRun is how many chains the portable product carries side by side. A single chain would stall on the latency of
// every step.
const plainRun = 16

// plain computes a region of the product in portable Go. It is the specification that the tiled product must match.
func (p *product) plain(r region) {
	var (
		panel          [blockK][plainRun]float64
		aDepth, bDepth [blockK]int
		bCols, cCols   [plainRun]int
	)
	a, b, c := p.a.matrix(r.matrix), p.b.matrix(r.matrix), p.c.matrix(r.matrix)
	for j0 := r.col0; j0 < r.col1; j0 += plainRun {
		cols := min(plainRun, r.col1-j0)
		b.cols, c.cols = p.b.Cols.Fill(bCols[:cols], j0), p.c.Cols.Fill(cCols[:cols], j0)
		for k0 := 0; k0 < p.k; k0 += blockK {
			depth := min(blockK, p.k-k0)
			a.cols, b.rows = p.a.Cols.Fill(aDepth[:depth], k0), p.b.Rows.Fill(bDepth[:depth], k0)
			for k, row := range b.rows {
				for j, col := range b.cols {
					panel[k][j] = float64(p.b.at(b.origin + row + col))
				}
			}
			for i := r.row0; i < r.row1; i++ {
				var chains [plainRun]float32
				aRow, cRow := a.origin+p.a.Rows.At(i), c.origin+p.c.Rows.At(i)
				for k, col := range a.cols {
					extend(chains[:cols], float64(a.data[aRow+col]), &panel[k])
				}
				for j, col := range c.cols {
					if k0 > 0 || p.adds {
						chains[j] = c.data[cRow+col] + chains[j]
					}
					if p.colBias != nil && k0+depth == p.k {
						chains[j] += p.colBias[r.matrix*p.n+j0+j]
					}
					c.data[cRow+col] = chains[j]
				}
			}
		}
	}
}

// extend sets each chains[j] to fma(x, row[j], chains[j]). The compiler will not
// inline fma, and the call would cost more than the arithmetic.
func extend(chains []float32, x float64, row *[plainRun]float64) {
	for j, c := range chains {
		if sum := x*row[j] + float64(c); narrowsSafely(sum) {
			chains[j] = float32(sum)
		} else {
			chains[j] = narrowExactly(x*row[j], float64(c))
		}
	}
}
