package kernel

import "slices"

// A sum along memory has one shape. It runs in blocks of sumBlock values. In a
// block, value i goes to lane i mod sumLanes, and each lane adds its values in
// order from +0; then the upper half of the lanes is added to the lower half,
// until one is left. Block sums are added in ascending order, in float64.
const (
	sumLanes = 64
	sumBlock = 4096
)

func fold(lanes *[sumLanes]float32) float64 {
	for half := sumLanes / 2; half > 0; half /= 2 {
		for i := range half {
			lanes[i] += lanes[i+half]
		}
	}
	return float64(lanes[0])
}

// Sum adds up a.
func (e *Engine) Sum(a []float32) float32 {
	var lanes *[sumLanes]float32
	if len(a) >= sumLanes {
		lanes = new([sumLanes]float32) // the assembly's argument escapes; short rows need not pay for that
	}
	var total float64
	for ; len(a) > 0; a = a[min(sumBlock, len(a)):] {
		block := a[:min(sumBlock, len(a))]
		var sums [sumLanes]float32
		fast := e.vectorized(len(block), sumLanes)
		if fast > 0 {
			e.simd.sum(lanes, block[:fast])
			sums = *lanes
		}
		for i := fast; i < len(block); i++ {
			sums[i%sumLanes] += block[i]
		}
		total += fold(&sums)
	}
	return float32(total)
}

// SumRows sets dst to the sum of the rows of a, which is row-major and len(dst)
// wide. A sum across memory has the shape of a dot product with ones.
func (e *Engine) SumRows(dst, a []float32) {
	rows := len(a) / len(dst)
	part := dst
	for r0 := 0; r0 < rows; r0 += blockK {
		if r0 == blockK {
			part = make([]float32, len(dst))
		}
		clear(part)
		for r := r0; r < min(r0+blockK, rows); r++ {
			e.Add(part, part, a[r*len(dst):])
		}
		if r0 > 0 {
			e.Add(dst, dst, part)
		}
	}
}

// Distances returns the squared Euclidean distance between every two of the
// vectors, which have one length, as a symmetric row-major matrix.
//
// It sums the squares of differences, each fused into its lane. Going through
// inner products would be faster, but would cancel away the distance between
// vectors that are large and close.
func (e *Engine) Distances(vectors [][]float32) []float64 {
	n, length := len(vectors), len(vectors[0])
	pairs := make([][2]int, 0, n*(n-1)/2)
	for i := range n {
		for j := range i {
			pairs = append(pairs, [2]int{i, j})
		}
	}
	const leastPerThread = 1 << 20 // values compared
	matrix := make([]float64, n*n)
	e.spread(len(pairs), 1, leastPerThread/max(length, 1), func(lo, hi int) {
		lanes := new([sumLanes]float32)
		// Blocks are the outer loop, so that each comes from memory once.
		for from := 0; from < length; from += sumBlock {
			to := min(from+sumBlock, length)
			for _, p := range pairs[lo:hi] {
				matrix[p[0]*n+p[1]] += e.blockDistance(lanes, vectors[p[0]][from:to], vectors[p[1]][from:to])
			}
		}
	})
	for _, p := range pairs {
		matrix[p[1]*n+p[0]] = matrix[p[0]*n+p[1]]
	}
	return matrix
}

// SquaredNorm returns the squared distance of a from zero.
func (e *Engine) SquaredNorm(a []float32) (sum float64) {
	lanes := new([sumLanes]float32)
	for block := range slices.Chunk(a, sumBlock) {
		sum += e.blockDistance(lanes, block, origin[:len(block)])
	}
	return sum
}

var origin [sumBlock]float32

func (e *Engine) blockDistance(lanes *[sumLanes]float32, a, b []float32) float64 {
	clear(lanes[:])
	fast := e.vectorized(len(a), sumLanes)
	if fast > 0 {
		e.simd.distance(lanes, a[:fast], b[:fast])
	}
	for i := fast; i < len(a); i++ {
		d := a[i] - b[i]
		lanes[i%sumLanes] = fma(d, d, lanes[i%sumLanes])
	}
	return fold(lanes)
}

// Finite reports whether a holds no NaN and no infinity.
func (e *Engine) Finite(a []float32) bool {
	// x - x is +0 for a finite x, and NaN for any other.
	var lanes [sumLanes]float32
	fast := e.vectorized(len(a), sumLanes)
	if fast > 0 {
		e.simd.nonFinite(&lanes, a[:fast])
	}
	for i, x := range a[fast:] {
		lanes[i%sumLanes] += x - x
	}
	return fold(&lanes) == 0
}
