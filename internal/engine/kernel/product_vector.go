package kernel

// Generating text multiplies one row by each matrix of weights. Each weight is then used once, so packing it would cost
// more than using it, and the routines in this file read the weights where they lie.

// A columnSummer is an assembly routine that computes one block of the dot products of the row a with the columns that
// a columnPacker would read. Unless resumed is 0, c already holds the sums of the earlier blocks.
type columnSummer func(c, a *float32, src *byte, step, depth, resumed int)

// isVector reports whether the product has a single row, and operands that byVector can read.
func (p *product) isVector() bool {
	return p.m == 1 && p.n >= line && p.a.Cols.Dense() && p.c.Cols.Dense() && (p.b.inRows() || p.b.inColumns())
}

// byVector computes a region of a product for which isVector is true.
func (p *product) byVector(e *Engine, r region) {
	if r.col1-r.col0 < line {
		p.tiled(e, r)
		return
	}
	a := p.a.Data[p.a.matrix(r.matrix).origin:][:p.k]
	c := p.c.Data[p.c.matrix(r.matrix).origin:][r.col0:r.col1]
	corner := p.b.matrix(r.matrix).origin + r.col0*p.b.Cols.Inner().Stride
	if p.b.inRows() {
		for j := 0; j < len(c); j += sumBlock {
			e.sumRowsBy(c[j:min(j+sumBlock, len(c))], a, &p.b, corner+j)
		}
	} else {
		e.sumColumnsBy(c, a, &p.b, corner)
	}
	if p.colBias != nil {
		e.Add(c, c, p.colBias[r.matrix*p.n+r.col0:])
	}
}

// sumColumnsBy sets c to the dot products of a with the contiguous columns of b that start at the offset corner.
func (e *Engine) sumColumnsBy(c, a []float32, b *Matrices, corner int) {
	f, apart, lanes := b.Narrow.format(), b.Cols.Inner().Stride, e.simd.lanes
	for next := 0; next < len(c); next += lanes {
		j := min(next, len(c)-lanes) // The last vector may compute some columns again.
		for k := 0; k < len(a); k += blockK {
			depth := min(blockK, len(a)-k)
			e.simd.columnSummers[f](&c[j], &a[k], b.address(corner+j*apart+k), apart*f.bytes(), depth, k)
		}
	}
}

// sumRowsBy sets c to the sum of the contiguous rows of b that start at the offset corner, each times its value of a.
func (e *Engine) sumRowsBy(c, a []float32, b *Matrices, corner int) {
	w := workspaces.Get().(*workspace)
	defer workspaces.Put(w)
	apart, wide := b.Rows.Inner().Stride, w.buffer(1, len(c))
	for k0, chains := 0, c; k0 < len(a); k0, chains = k0+blockK, w.buffer(0, len(c)) {
		clear(chains)
		for k := k0; k < min(k0+blockK, len(a)); k++ {
			row := wide
			if b.isNarrow() {
				e.Widen(wide, b.Narrow.From(corner+k*apart))
			} else {
				row = b.Data[corner+k*apart:]
			}
			e.fmaScalar(chains, row, chains, a[k])
		}
		if k0 > 0 {
			e.Add(c, c, chains)
		}
	}
}
