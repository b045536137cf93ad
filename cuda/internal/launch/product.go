package launch

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/stride"
)

const (
	// blockK is the number of terms in one block of a dot product, which the arithmetic version fixes.
	blockK = 256
	// A product that is split along k runs in waves. waveValues and waveBlocks limit the partial sums and the blocks
	// of k in one wave, for each multiprocessor.
	waveValues, waveBlocks = 1 << 17, 16
)

// The types factor, target, product and fold have the layouts of the structs of the same names in product.cuh.
type factor struct {
	Values               uint64
	Batch, Lanes, Depth  walk
	AlongLanes, Quads, _ uint32
}

type target struct {
	Values, Bias      uint64
	Batch, Rows, Cols walk
	Quads, M, N       uint32
}

type product struct {
	A, B                                                                 factor
	C                                                                    target
	K, FirstK, SplitDepth, SplitStride, Batch, TilesDown, TilesAcross, _ uint32
}

type fold struct {
	Parts                       uint64
	C                           target
	Size, PartCount, Resumed, _ uint32
}

// factor describes one operand of a product. The rows of m are the operand's lanes, and its columns run along k.
func (c *compiler) factor(at graph.Place, m stride.Matrices) factor {
	gap := func(w stride.Walk) int {
		if len(w) == 0 {
			return 1 << 62
		}
		return max(w.Inner().Stride, -w.Inner().Stride)
	}
	f := factor{Values: c.address(at), Batch: c.walk(m.Batch), Lanes: c.walk(m.Rows), Depth: c.walk(m.Cols)}
	if gap(m.Rows) < gap(m.Cols) || gap(m.Rows) == gap(m.Cols) && m.Rows.Inner().Length > m.Cols.Inner().Length {
		f.AlongLanes, m = 1, m.Transposed()
	}
	f.Quads = flag(inQuads(at, m.Cols, m.Rows, m.Batch))
	return f
}

func (c *compiler) target(at graph.Place, m stride.Matrices, bias uint64) target {
	return target{
		Values: c.address(at), Bias: bias,
		Batch: c.walk(m.Batch), Rows: c.walk(m.Rows), Cols: c.walk(m.Cols),
		Quads: flag(inQuads(at, m.Cols, m.Rows, m.Batch)), M: uint32(m.Rows.Size()), N: uint32(m.Cols.Size()),
	}
}

func rowMajor(batch, m, n int) stride.Matrices {
	return stride.Matrices{Batch: stride.Along(batch, m*n), Rows: stride.Along(m, n), Cols: stride.Along(n, 1)}
}

// A tile is the part of the result that one thread block of a product kernel computes. cost is roughly the number of
// instructions that the kernel issues for 10 multiply-adds.
type tile struct{ rows, cols, cost int }

var tiles = []tile{{128, 128, 13}, {128, 64, 15}, {256, 32, 18}, {64, 64, 18}}

func (c *compiler) product(s *graph.Step) {
	a, b := s.Matrices[0], s.Matrices[1]
	batch, m, n, k := a.Batch.Size(), a.Rows.Size(), b.Cols.Size(), a.Cols.Size()
	count := func(t tile) int { return batch * pieces(m, t.rows) * pieces(n, t.cols) }
	// splits returns how many blocks of k to compute in parallel. That is 1, unless there are too few tiles to keep
	// the device busy.
	splits := func(t tile) int {
		if count(t) >= c.Multiprocessors {
			return 1
		}
		return max(min(pieces(k, blockK), c.Multiprocessors*waveValues/(batch*m*n), c.Multiprocessors*waveBlocks), 1)
	}
	time := func(t tile) float64 {
		return float64(pieces(count(t)*splits(t), c.Multiprocessors)*t.rows*t.cols*t.cost) / float64(splits(t))
	}
	t := slices.MinFunc(tiles, func(x, y tile) int { return cmp.Compare(time(x), time(y)) })

	result := c.target(s.Out[0], s.Matrices[2], c.addresses(s.In)[2])
	p := product{
		A: c.factor(s.In[0], a), B: c.factor(s.In[1], b.Transposed()), C: result, K: c.count(k), SplitDepth: uint32(k),
		Batch: uint32(batch), TilesDown: uint32(pieces(m, t.rows)), TilesAcross: uint32(pieces(n, t.cols)),
	}
	l := Launch{Kernel: fmt.Sprintf("product%dx%d", t.rows, t.cols), Blocks: count(t), Threads: threads}
	if splits(t) == 1 {
		c.launch(l, p)
		return
	}
	size, wave := batch*m*n, splits(t)*blockK
	p.C = c.target(c.workspace(splits(t)*size), rowMajor(batch, m, n), 0)
	p.SplitDepth, p.SplitStride = blockK, uint32(size)
	for first := 0; first < k; first += wave {
		f := fold{
			Parts: p.C.Values, C: result, Size: uint32(size),
			PartCount: uint32(pieces(min(wave, k-first), blockK)), Resumed: flag(first > 0),
		}
		if first+wave < k {
			f.C.Bias = 0
		}
		p.FirstK, l.Blocks = uint32(first), count(t)*int(f.PartCount)
		c.launch(l, p)
		c.each("fold", size, f)
	}
}
