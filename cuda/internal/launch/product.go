package launch

import (
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/stride"
)

// blockK is the number of terms in one block of a dot product, which the arithmetic version fixes.
const blockK = 256

type factor struct {
	Values                     uint64
	Batch, Lanes, Depth        walk
	AlongLanes, Quads, Element uint32
}

type target struct {
	Values, Bias      uint64
	Batch, Rows, Cols walk
	Quads, M, N       uint32
}

type product struct {
	A, B                                           factor
	C                                              target
	FirstK, EndK, SplitDepth, SplitStride, Resumed uint32
	TilesAcross, TilesDown, Batch                  divisor
}

type fold struct {
	Parts                       uint64
	C                           target
	Cols, Rows                  divisor
	Size, PartCount, Resumed, _ uint32
}

// linesRead returns the number of cache lines that a warp touches when it reads from a matrix at the rows and the
// columns that position gives for each of its threads.
func linesRead(m stride.Matrices, position func(thread int) (row, col int)) int {
	const lineValues = 32
	lines := map[int]bool{}
	for thread := range warp {
		row, col := position(thread)
		lines[(m.Rows.At(row%m.Rows.Size())+m.Cols.At(col%m.Cols.Size()))/lineValues] = true
	}
	return len(lines)
}

// factor describes one operand of a product. The rows of m are the operand's lanes, and its columns run along k.
func (c *compiler) factor(at graph.Place, m stride.Matrices) factor {
	c.reach(m)
	f := factor{
		Values: c.address(at), Batch: c.walk(m.Batch), Lanes: c.walk(m.Rows), Depth: c.walk(m.Cols),
		Element: elements[c.plan.Element(at)],
	}
	switch {
	case inQuads(at, m.Rows, m.Cols, m.Batch):
		f.AlongLanes, f.Quads = 1, 1
	case inQuads(at, m.Cols, m.Rows, m.Batch):
		f.Quads = 1
	default:
		alongLanes := linesRead(m, func(thread int) (int, int) { return thread, 0 })
		alongK := linesRead(m, func(thread int) (int, int) { return thread / 8 * 4, thread % 8 })
		f.AlongLanes = flag(alongLanes <= alongK)
	}
	return f
}

func (c *compiler) target(at graph.Place, m stride.Matrices, bias uint64) target {
	c.reach(m)
	return target{
		Values: c.address(at), Bias: bias,
		Batch: c.walk(m.Batch), Rows: c.walk(m.Rows), Cols: c.walk(m.Cols),
		Quads: flag(inQuads(at, m.Cols, m.Rows, m.Batch)), M: uint32(m.Rows.Size()), N: uint32(m.Cols.Size()),
	}
}

func rowMajor(batch, m, n int) stride.Matrices {
	return stride.Matrices{Batch: stride.Along(batch, m*n), Rows: stride.Along(m, n), Cols: stride.Along(n, 1)}
}

// fold adds up count dense partial results, in order, into the matrices m at a place.
func (c *compiler) fold(parts graph.Place, count int, at graph.Place, m stride.Matrices, bias uint64, resumed bool) {
	const mostInQuads = 16 // a thread that adds up more parts than this has enough to do with a single value
	into, all := c.target(at, m, bias), stride.Join(m.Batch, m.Rows, m.Cols)
	size := all.Size()
	c.each("fold", size, count, fold{
		Parts: c.address(parts), C: into, Cols: divideBy(int(into.N)), Rows: divideBy(int(into.M)),
		Size: uint32(size), PartCount: uint32(count), Resumed: flag(resumed),
	})
	if all.Dense() && into.Quads == 1 && count <= mostInQuads {
		c.mayMerge(light{kind: kindFoldQuads, cols: size, each: 4 * fusedQuads, local: []graph.Place{at}})
	} else {
		c.mayMerge(light{kind: kindFold, cols: size, each: 1})
	}
}

// right describes the right operand of a product. If it has a 16-bit type and forms no quads, it is widened first.
func (c *compiler) right(at graph.Place, m stride.Matrices) factor {
	f := c.factor(at, m.Transposed())
	if c.plan.Element(at) == codec.F32 || f.Quads == 1 {
		return f
	}
	size := m.Rows.Size() * m.Cols.Size()
	wide := c.workspace(size)
	c.widen(&graph.Step{In: []graph.Place{at}, Out: []graph.Place{wide}, Outer: size})
	return c.factor(wide, m.Transposed())
}

func (c *compiler) product(s *graph.Step) {
	a, b := s.Matrices[0], s.Matrices[1]
	size := productSize{batch: a.Batch.Size(), m: a.Rows.Size(), n: b.Cols.Size(), k: a.Cols.Size()}
	p := product{A: c.factor(s.In[0], a), B: c.right(s.In[1], b), Batch: divideBy(size.batch)}
	result := c.target(s.Out[0], s.Matrices[2], c.addresses(s.In)[2])
	if c.err != nil {
		return
	}
	t, splits := c.chooseTile(size)
	p.TilesAcross, p.TilesDown = divideBy(pieces(size.n, t.cols)), divideBy(pieces(size.m, t.rows))

	// The terms are computed in waves, so that neither the workspace nor the time of one launch grows with k.
	var parts graph.Place
	wave := max(c.LaunchWork/(t.rows*t.cols*t.resident*blockK), 1) * blockK
	p.SplitDepth = uint32(wave)
	if splits > 1 {
		parts, wave = c.workspace(splits*size.results()), splits*blockK
		p.C = c.target(parts, rowMajor(size.batch, size.m, size.n), 0)
		p.SplitDepth, p.SplitStride = blockK, uint32(size.results())
	}
	for first := 0; first < size.k && c.err == nil; first += wave {
		into, depth := result, min(wave, size.k-first)
		if first+depth < size.k {
			into.Bias = 0
		}
		p.FirstK, p.EndK = uint32(first), uint32(first+depth)
		l := Launch{Kernel: t.name(), Blocks: t.count(size), Threads: t.threads()}
		if splits == 1 {
			p.C, p.Resumed = into, flag(first > 0)
			c.launch(l, t.rows*t.cols*max(depth, blockK/4), p)
			continue
		}
		l.Blocks *= pieces(depth, blockK)
		c.launch(l, t.rows*t.cols*blockK, p)
		c.fold(parts, pieces(depth, blockK), s.Out[0], s.Matrices[2], into.Bias, first > 0)
	}
}
