package kernel

// blockK is the length of one fused multiply-add chain in a dot product.
const blockK = 256

// A Matrix is a view of row-major storage, or of its transpose.
type Matrix struct {
	Data       []float32
	Rows, Cols int  // of the view
	Transposed bool // Data holds Cols rows of Rows values
}

// strides gives the distances in Data between rows and between columns.
func (m Matrix) strides() (row, col int) {
	if m.Transposed {
		return 1, m.Rows
	}
	return m.Cols, 1
}

// A product is one call of Gemm, and a region the part of it for one thread.
type (
	product struct {
		c, bias []float32
		a, b    Matrix
		resumed bool // c holds the sum of earlier blocks
	}
	region struct{ row0, row1, col0, col1 int }
)

// Gemm sets the row-major c to a·b, plus bias on every row unless bias is nil.
//
// Each dot product runs in blocks of 256. A block is one fused multiply-add
// chain from +0 in ascending k, block sums are added in ascending order, and
// the bias is added last. No dimension may be zero.
func (e *Engine) Gemm(c []float32, a, b Matrix, bias []float32) {
	e.multiply(&product{c: c, a: a, b: b, bias: bias})
}

func (e *Engine) multiply(p *product) {
	m, k, n := p.a.Rows, p.a.Cols, p.b.Cols
	// The assembly does not check bounds, so they are checked once here.
	_, _, _ = p.c[m*n-1], p.a.Data[m*k-1], p.b.Data[k*n-1]
	if p.bias != nil {
		_ = p.bias[n-1]
	}
	compute := p.plain
	if e.simd != nil {
		compute = func(r region) { p.packed(e.simd, r) }
	}
	// Every thread packs all of the operand that is not split, so split the larger.
	const leastPerThread = 1 << 21 // multiply-adds
	if m > n {
		e.spread(m, tileRows, leastPerThread/(n*k), func(lo, hi int) { compute(region{lo, hi, 0, n}) })
	} else {
		e.spread(n, elementStep, leastPerThread/(m*k), func(lo, hi int) { compute(region{0, m, lo, hi}) })
	}
}

// plainRun is how many chains the portable product carries side by side. One
// alone would wait out the latency of every step.
const plainRun = 16

// plain is the specification.
func (p *product) plain(r region) {
	aRow, aCol := p.a.strides()
	bRow, bCol := p.b.strides()
	var panel [blockK][plainRun]float64
	for j0 := r.col0; j0 < r.col1; j0 += plainRun {
		cols := min(plainRun, r.col1-j0)
		for k0 := 0; k0 < p.a.Cols; k0 += blockK {
			depth := min(blockK, p.a.Cols-k0)
			for k := range depth {
				for j := range cols {
					panel[k][j] = float64(p.b.Data[(k0+k)*bRow+(j0+j)*bCol])
				}
			}
			for i := r.row0; i < r.row1; i++ {
				var chains [plainRun]float32
				for k := range depth {
					extend(chains[:cols], float64(p.a.Data[i*aRow+(k0+k)*aCol]), &panel[k])
				}
				p.finishBlock(p.c[i*p.b.Cols+j0:][:cols], chains[:], k0, j0)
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

// finishBlock folds the sums of the block that starts at k0 into out, a part of
// a row of c that starts at column j0.
func (p *product) finishBlock(out, sums []float32, k0, j0 int) {
	bias := p.biasAfter(k0)
	for j := range out {
		v := sums[j]
		if k0 > 0 || p.resumed {
			v = out[j] + v
		}
		if bias != nil {
			v += bias[j0+j]
		}
		out[j] = v
	}
}

// biasAfter returns the bias if the block that starts at k0 is the last.
func (p *product) biasAfter(k0 int) []float32 {
	if k0+blockK < p.a.Cols {
		return nil
	}
	return p.bias
}
