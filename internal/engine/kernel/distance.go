package kernel

import (
	"math"
	"math/bits"
)

// An inner product of whole vectors is a sum like those along memory, but in smaller blocks and one line
// of lanes, so that many can share registers and a block of every vector fits in the cache.
const innerBlock = 1024

// leastShare is the part of two vectors' squared norms that must be left in their distance.
const leastShare = 0x1p-6

// Distances returns the squared Euclidean distance between every two of the
// vectors, which have one length, as a symmetric row-major matrix.
//
// It goes through inner products, which is half the work of taking differences. Those cancel for
// vectors that are close, and overflow for huge ones, so such a pair is measured again directly.
func (e *Engine) Distances(vectors [][]float32) []float64 {
	n, inner := len(vectors), e.innerProducts(vectors)
	matrix := make([]float64, n*n)
	e.Spread(n*n, 1, 4*LeastPerThread/max(len(vectors[0]), 1), func(lo, hi int) {
		for at := lo; at < hi; at++ {
			if i, j := at/n, at%n; j < i {
				norms := inner[i*n+i] + inner[j*n+j]
				d := norms - float64(2*inner[at])
				if !(d >= leastShare*norms && d <= math.MaxFloat64) {
					d = e.distance(vectors[i], vectors[j])
				}
				matrix[at], matrix[j*n+i] = d, d
			}
		}
	})
	return matrix
}

// distance is the SquaredNorm of the difference.
func (e *Engine) distance(a, b []float32) (total float64) {
	w := workspaces.Get().(*workspace)
	defer workspaces.Put(w)
	for from := 0; from < len(a); from += sumBlock {
		difference := w.buffer(0, min(sumBlock, len(a)-from))
		e.Sub(difference, a[from:], b[from:])
		total += e.SquaredNorm(difference)
	}
	return total
}

// innerProducts fills the lower triangle of a row-major matrix, with its diagonal.
func (e *Engine) innerProducts(vectors [][]float32) []float64 {
	n, length := len(vectors), len(vectors[0])
	// A patch is the products of the three vectors from i on with the two from j on.
	type patch struct {
		i, j   int
		totals [6]float64
	}
	var patches []patch
	for i := 0; i < n; i += 3 {
		for j := 0; j < min(i+3, n); j += 2 {
			patches = append(patches, patch{i: i, j: j})
		}
	}
	e.Spread(len(patches), 1, 8*LeastPerThread/max(length, 1), func(lo, hi int) {
		blocks, sums := make([][]float32, n+2), new([6]float32)
		// Blocks are the outer loop, so that each comes from memory once. Fetching the next ones is shared
		// out among the patches, so that it is hidden behind them all.
		step := (line*n + hi - lo - 1) / (hi - lo)
		step = min(1<<bits.Len(uint(step-1)), line)
		for from := 0; from < length; from += innerBlock {
			for i := range blocks {
				blocks[i] = vectors[min(i, n-1)][from:min(from+innerBlock, length)]
				if size := len(blocks[i]); size%line != 0 {
					blocks[i] = append(blocks[i][:size:size], make([]float32, line-size%line)...)
				}
			}
			for k := range hi - lo {
				s := &patches[lo+k]
				ahead := &blocks[s.i][0]
				if at := k * step * innerBlock / line; at < n*innerBlock && from+2*innerBlock <= length {
					ahead = &vectors[at/innerBlock][from+innerBlock+at%innerBlock]
				}
				e.sixProducts(sums, blocks[s.i:][:3], blocks[s.j:][:2], ahead, step)
				for at := range sums {
					s.totals[at] += float64(sums[at])
				}
			}
		}
	})
	matrix := make([]float64, n*n)
	for _, s := range patches {
		for at, total := range s.totals {
			if i, j := s.i+at/2, s.j+at%2; i < n && j <= i {
				matrix[i*n+j] = total
			}
		}
	}
	return matrix
}

// sixProducts has step values from ahead on brought into the cache, for each line that it computes.
func (e *Engine) sixProducts(sums *[6]float32, a, b [][]float32, ahead *float32, step int) {
	if e.simd != nil {
		starts := [6]*float32{&a[0][0], &a[1][0], &a[2][0], &b[0][0], &b[1][0], ahead}
		e.simd.sixProducts(sums, unescaped(&starts), len(a[0]), step)
		return
	}
	for at := range sums {
		var lanes [line]float32
		for i, x := range a[at/2] {
			lanes[i%line] = fma(x, b[at%2][i], lanes[i%line])
		}
		sums[at] = fold(lanes[:])
	}
}
