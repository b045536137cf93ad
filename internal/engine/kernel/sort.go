package kernel

import "math"

// rank maps the bits of a float to an integer of the same order, in which -0 comes
// before +0. It is its own inverse.
func rank(bits int32) int32 { return bits ^ int32(uint32(bits>>31)>>1) }

// SortAcross sorts, for every i, the values at position i of the vectors: the first vector gets the least. The order is
// IEEE 754's total order, so any way of sorting gives the same bits.
func (e *Engine) SortAcross(vectors [][]float32) {
	const block, leastPerThread = 256, 1 << 14
	network := sortingNetwork(len(vectors))
	e.Spread(len(vectors[0]), block, leastPerThread, func(lo, hi int) {
		ranks := make([][block]int32, len(vectors))
		for ; lo < hi; lo += block {
			end := min(lo+block, hi)
			for k, v := range vectors {
				for i, x := range v[lo:end] {
					ranks[k][i] = rank(int32(math.Float32bits(x)))
				}
			}
			for _, pair := range network {
				a, b := &ranks[pair[0]], &ranks[pair[1]]
				for i := range block {
					a[i], b[i] = min(a[i], b[i]), max(a[i], b[i])
				}
			}
			for k, v := range vectors {
				for i := range end - lo {
					v[lo+i] = math.Float32frombits(uint32(rank(ranks[k][i])))
				}
			}
		}
	})
}

// sortingNetwork returns the comparisons of Batcher's odd-even merge sort on n values.
// Unlike a sort that branches, it takes the same time whatever the workers send.
func sortingNetwork(n int) (pairs [][2]int) {
	for run := 1; run < n; run *= 2 {
		for gap := run; gap > 0; gap /= 2 {
			for start := gap % run; start+gap < n; start += 2 * gap {
				for i := start; i < start+gap && i+gap < n; i++ {
					if i/(2*run) == (i+gap)/(2*run) {
						pairs = append(pairs, [2]int{i, i + gap})
					}
				}
			}
		}
	}
	return pairs
}
