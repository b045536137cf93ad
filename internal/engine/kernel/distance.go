package kernel

import (
	"iter"
	"math"
	"math/bits"
	"slices"
)

// innerBlock is the block size of the inner products in Distances. They are summed as Sum does, but in smaller blocks
// and with only one cache line of lanes, so that many products can share the registers and a block of every vector fits
// in the cache.
const innerBlock = 1024

// leastShare is the smallest ratio of a squared distance to the sum of the two squared norms at which a distance
// computed from inner products is trusted.
const leastShare = 0x1p-6

// WindowUnit is what the length of a window must be a multiple of, unless the window is a vector's last. A sum over
// such windows has the bits of the sum over the whole vector.
const WindowUnit = sumBlock

// Distances returns the squared Euclidean distance between every two of the vectors, which must have the same length,
// as a symmetric row-major matrix.
func (e *Engine) Distances(vectors [][]float32) []float64 {
	return e.WindowedDistances(len(vectors), func(yield func([][]float32) bool) { yield(vectors) })
}

// WindowedDistances is Distances for n vectors that need not be in memory at once. windows yields the same range of
// every vector, range after range. It is called once or twice.
//
// The distances come from inner products, which take half the work of differences. Inner products cancel for vectors
// that are close, and overflow for huge vectors, so such a pair is measured again directly.
func (e *Engine) WindowedDistances(n int, windows iter.Seq[[][]float32]) []float64 {
	inner, matrix := e.innerProducts(n, windows), make([]float64, n*n)
	var again []int
	for at := range matrix {
		if i, j := at/n, at%n; j < i {
			norms := inner[i*n+i] + inner[j*n+j]
			matrix[at] = norms - float64(2*inner[at])
			if !(matrix[at] >= leastShare*norms && matrix[at] <= math.MaxFloat64) {
				matrix[at], again = 0, append(again, at)
			}
		}
	}
	if len(again) > 0 {
		for vectors := range windows {
			e.Spread(len(again), 1, 2*LeastPerThread/max(len(vectors[0]), 1), func(lo, hi int) {
				for _, at := range again[lo:hi] {
					matrix[at] = e.addDistance(matrix[at], vectors[at/n], vectors[at%n])
				}
			})
		}
	}
	for at := range matrix {
		if i, j := at/n, at%n; j > i {
			matrix[at] = matrix[j*n+i]
		}
	}
	return matrix
}

// addDistance adds the SquaredNorm of a - b to a total.
func (e *Engine) addDistance(total float64, a, b []float32) float64 {
	w := workspaces.Get().(*workspace)
	defer workspaces.Put(w)
	for from := 0; from < len(a); from += sumBlock {
		difference := w.buffer(0, min(sumBlock, len(a)-from))
		e.Sub(difference, a[from:], b[from:])
		total += e.SquaredNorm(difference)
	}
	return total
}

// AddSquaredNorm adds the SquaredNorm of a vector's next window to the total of its earlier windows.
func (e *Engine) AddSquaredNorm(total float64, window []float32) float64 {
	for block := range slices.Chunk(window, sumBlock) {
		total += e.SquaredNorm(block)
	}
	return total
}

// A productPatch holds the six inner products of vectors i to i+2 with vectors j and j+1.
type productPatch struct {
	i, j   int
	totals [6]float64
}

// innerProducts returns a row-major matrix whose lower triangle and diagonal hold the inner products of n vectors.
func (e *Engine) innerProducts(n int, windows iter.Seq[[][]float32]) []float64 {
	var patches []productPatch
	for i := 0; i < n; i += 3 {
		for j := 0; j < min(i+3, n); j += 2 {
			patches = append(patches, productPatch{i: i, j: j})
		}
	}
	for vectors := range windows {
		e.Spread(len(patches), 1, 8*LeastPerThread/max(len(vectors[0]), 1), func(lo, hi int) {
			e.addProducts(patches[lo:hi], vectors)
		})
	}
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

// addProducts adds the inner products of one window of the vectors to the totals of some patches.
func (e *Engine) addProducts(patches []productPatch, vectors [][]float32) {
	n, length := len(vectors), len(vectors[0])
	blocks, sums := make([][]float32, n+2), new([6]float32)
	// Blocks are the outer loop, so that each block is read from memory once. Prefetching the next blocks is divided
	// among the patches, so that the arithmetic hides its latency.
	step := (line*n + len(patches) - 1) / len(patches)
	step = min(1<<bits.Len(uint(step-1)), line)
	for from := 0; from < length; from += innerBlock {
		for i := range blocks {
			blocks[i] = vectors[min(i, n-1)][from:min(from+innerBlock, length)]
			if size := len(blocks[i]); size%line != 0 {
				blocks[i] = append(blocks[i][:size:size], make([]float32, line-size%line)...)
			}
		}
		for k := range patches {
			s := &patches[k]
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
}

// sixProducts sets sums to the inner products of the three vectors in a with the two in b. For each cache line that it
// processes, it prefetches step more values, starting at ahead.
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
