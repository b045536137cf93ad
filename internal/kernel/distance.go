package kernel

// A distance is a sum like those along memory, but in smaller blocks and fewer lanes, so that many
// can share registers and a block of every vector fits in the cache.
const distanceBlock = 1024

// Distances returns the squared Euclidean distance between every two of the
// vectors, which have one length, as a symmetric row-major matrix.
//
// It sums the squares of differences, each fused into its lane. Going through
// inner products would be faster, but would cancel away the distance between
// vectors that are large and close.
func (e *Engine) Distances(vectors [][]float32) []float64 {
	n, length := len(vectors), len(vectors[0])
	// A square is the distances from the three vectors at i to the three at j, where they come first.
	var squares [][2]int
	for i := 1; i < n; i += 3 {
		for j := 0; j <= i; j += 3 {
			squares = append(squares, [2]int{i, j})
		}
	}
	const leastPerThread = 1 << 17 // values of a square
	matrix := make([]float64, n*n)
	e.Spread(len(squares), 1, leastPerThread/max(length, 1), func(lo, hi int) {
		totals, blocks := make([][9]float64, hi-lo), make([][]float32, n+3)
		// Blocks are the outer loop, so that each comes from memory once.
		for from := 0; from < length; from += distanceBlock {
			for i := range blocks {
				blocks[i] = vectors[min(i, n-1)][from:min(from+distanceBlock, length)]
				if size := len(blocks[i]); size%line != 0 {
					blocks[i] = append(blocks[i][:size:size], make([]float32, line-size%line)...)
				}
			}
			for k, s := range squares[lo:hi] {
				e.addSquare(&totals[k], blocks[s[0]:][:3], blocks[s[1]:][:3])
			}
		}
		for k, s := range squares[lo:hi] {
			for at, total := range totals[k] {
				if i, j := s[0]+at/3, s[1]+at%3; i < n && j < i {
					matrix[i*n+j], matrix[j*n+i] = total, total
				}
			}
		}
	})
	return matrix
}

func (e *Engine) addSquare(totals *[9]float64, a, b [][]float32) {
	var sums [9][line]float32
	if e.simd != nil {
		starts := [6]*float32{&a[0][0], &a[1][0], &a[2][0], &b[0][0], &b[1][0], &b[2][0]}
		e.simd.distances(unescaped(&sums), unescaped(&starts), len(a[0]))
	}
	for at := range sums {
		lanes := &sums[at]
		if e.simd == nil {
			for i, x := range a[at/3] {
				d := x - b[at%3][i]
				lanes[i%line] = fma(d, d, lanes[i%line])
			}
			fold(lanes[:])
		}
		totals[at] += float64(lanes[0])
	}
}
