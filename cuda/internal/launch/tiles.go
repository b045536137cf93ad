package launch

import (
	"fmt"
	"math"
)

// A tile is the part of the result that one thread block of a product kernel computes. Each tile has its own kernel.
type tile struct {
	rows, cols         int
	depth              int // the steps of k that are staged at a time
	rowQuads, colQuads int // each thread computes this many squares of 4 by 4 results
	resident           int // the blocks that a multiprocessor runs at once
	// speed is an estimate of the share of a multiprocessor's peak that the kernel reaches on long dot products.
	speed float64
}

var tiles = []tile{
	{128, 128, 8, 2, 2, 2, 0.68},
	{128, 64, 8, 2, 2, 4, 0.62},
	{64, 64, 16, 2, 1, 4, 0.52},
	{32, 32, 32, 1, 1, 6, 0.3},
	{64, 16, 16, 1, 1, 8, 0.25},
	{16, 64, 16, 1, 1, 8, 0.25},
}

func (t tile) name() string { return fmt.Sprintf("product%dx%d", t.rows, t.cols) }
func (t tile) threads() int { return t.rows * t.cols / (16 * t.rowQuads * t.colQuads) }

// TileNames lists the kernels that compute products.
func TileNames() (names []string) {
	for _, t := range tiles {
		names = append(names, t.name())
	}
	return names
}

// A productSize holds the dimensions of a batch of products of m by k and k by n matrices.
type productSize struct{ batch, m, n, k int }

func (s productSize) results() int { return s.batch * s.m * s.n }

// count returns the number of tiles that cover the results.
func (t tile) count(s productSize) int { return s.batch * pieces(s.m, t.rows) * pieces(s.n, t.cols) }

// mostSplits returns how many blocks of k may be computed in parallel, which the size of their partial sums limits.
func (c *compiler) mostSplits(s productSize) int {
	const valuesEach, blocksEach = 1 << 18, 16 // for each multiprocessor
	return max(min(pieces(s.k, blockK), c.Multiprocessors*valuesEach/s.results(), c.Multiprocessors*blocksEach), 1)
}

// cycles estimates the time that a product takes with a tile, when splits blocks of k run in parallel.
func (c *compiler) cycles(s productSize, t tile, splits int) float64 {
	const lanes, startCycles, launchCycles, foldedPerCycle = 128, 3000, 5000, 2
	depth, waves := float64(s.k), 1.0
	if splits > 1 {
		depth, waves = blockK, float64(pieces(s.k, splits*blockK))
	}
	each := pieces(t.count(s)*splits, c.Multiprocessors)
	rounds, warps := float64(pieces(each, t.resident)), float64(min(each, t.resident)*t.threads()/warp)
	busy := float64(each*t.rows*t.cols) * depth / lanes / t.speed / min(warps/8, 1)
	time := busy + rounds*startCycles
	if splits > 1 {
		time += launchCycles + float64(splits*s.results())/float64(c.Multiprocessors)/foldedPerCycle
	}
	return waves * time
}

// chooseTile returns the fastest tile for a product, and the number of blocks of k to compute in parallel.
func (c *compiler) chooseTile(s productSize) (best tile, bestSplits int) {
	least := math.Inf(1)
	for _, t := range tiles {
		for _, splits := range []int{1, c.mostSplits(s)} {
			if time := c.cycles(s, t, splits); time < least && (c.Tile == "" || c.Tile == t.name()) {
				best, bestSplits, least = t, splits, time
			}
		}
	}
	return best, bestSplits
}
