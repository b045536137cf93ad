package kernel

import "sync/atomic"

// A sum of contiguous values always adds in the same order. It runs in blocks of sumBlock values. In a block, value i
// goes to lane i mod sumLanes, and each lane adds its values in order from +0; then the upper half of the lanes is
// added to the lower half, until one lane is left. Block sums are added in ascending order, in float64.
const (
	sumLanes = 64
	sumBlock = 4096
)

// BlockSquares sets each value of dst to the sum of the squares in one block of a. Adding those values in float64, in
// ascending order, gives SquaredNorm(a).
func (e *Engine) BlockSquares(dst, a []float32) {
	e.Spread(len(dst), 1, LeastPerThread/sumBlock, func(lo, hi int) {
		for i := lo; i < hi; i++ {
			dst[i] = float32(e.SquaredNorm(a[i*sumBlock : min((i+1)*sumBlock, len(a))]))
		}
	})
}

func fold(lanes []float32) float32 {
	for half := len(lanes) / 2; half > 0; half /= 2 {
		for i := range half {
			lanes[i] += lanes[i+half]
		}
	}
	return lanes[0]
}

// A totaller is an assembly routine that sums one block: whole rows of lanes, and then tail unless tail is nil. No lane
// is ever -0, so zeros at the end of the tail change nothing.
type totaller func(a []float32, tail *[sumLanes]float32) float32

func (e *Engine) total(a []float32, fast func(*simd) totaller, term func(sum, x float32) float32) (total float64) {
	for ; len(a) > 0; a = a[min(sumBlock, len(a)):] {
		block := a[:min(sumBlock, len(a))]
		switch whole := len(block) &^ (sumLanes - 1); {
		case e.simd == nil:
			var lanes [sumLanes]float32
			for i, x := range block {
				lanes[i%sumLanes] = term(lanes[i%sumLanes], x)
			}
			total += float64(fold(lanes[:]))
		case whole == len(block):
			total += float64(fast(e.simd)(block, nil))
		default:
			var tail [sumLanes]float32
			copy(tail[:], block[whole:])
			total += float64(fast(e.simd)(block[:whole], unescaped(&tail)))
		}
	}
	return total
}

// Sum returns the sum of a, added in the fixed order that is described at sumLanes.
func (e *Engine) Sum(a []float32) float32 {
	return float32(e.total(a, func(s *simd) totaller { return s.sum }, func(sum, x float32) float32 { return sum + x }))
}

// SquaredNorm returns the sum of the squares of a. Each square is fused into the sum of its lane.
func (e *Engine) SquaredNorm(a []float32) float64 {
	square := func(sum, x float32) float32 { return fma(x, x, sum) }
	return e.total(a, func(s *simd) totaller { return s.squares }, square)
}

// Finite reports whether a holds no NaN and no infinity.
func (e *Engine) Finite(a []float32) bool {
	var found atomic.Bool
	e.Spread(len(a), sumBlock, 4*LeastPerThread, func(lo, hi int) {
		if !e.finite(a[lo:hi]) {
			found.Store(true)
		}
	})
	return !found.Load()
}

func (e *Engine) finite(a []float32) bool {
	// x - x is +0 for a finite x, and NaN for any other.
	term := func(sum, x float32) float32 { return sum + (x - x) }
	return e.total(a, func(s *simd) totaller { return s.nonFinite }, term) == 0
}

// SumRows sets dst to the sum of the rows of a, which is row-major and len(dst) wide. Each column is added in the same
// order as a dot product with a vector of ones.
func (e *Engine) SumRows(dst, a []float32) {
	const stretch = 2048
	rows := len(a) / len(dst)
	e.Spread(len(dst), line, LeastPerThread/rows, func(lo, hi int) {
		w := workspaces.Get().(*workspace)
		defer workspaces.Put(w)
		for ; lo < hi; lo += stretch {
			total := dst[lo:min(lo+stretch, hi)]
			for r0, part := 0, total; r0 < rows; r0, part = r0+blockK, w.buffer(0, len(total)) {
				clear(part)
				for r := r0; r < min(r0+blockK, rows); r++ {
					e.Add(part, part, a[r*len(dst)+lo:])
				}
				if r0 > 0 {
					e.Add(total, total, part)
				}
			}
		}
	})
}
