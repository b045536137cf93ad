package kernel

import (
	"slices"
	"sync"
	"unsafe"

	"github.com/assay/assay/internal/engine/stride"
)

// A grid addresses values by row and column: the value at i, j is data[origin+rows[i]+cols[j]].
type grid struct {
	data       []float32
	origin     int
	rows, cols []int
}

func (g grid) transposed() grid { return grid{g.data, g.origin, g.cols, g.rows} }

// A mover is an assembly routine that copies between two grids, at each of the listed rows and columns. At each
// position, copyN moves N values of the row, which must be adjacent in both grids. transposeN moves N columns, which
// must be adjacent in dst, of four rows, which must be adjacent in src.
type mover func(dst, src *float32, dstRows, srcRows, dstCols, srcCols *int, rows, cols []int)

// maxSide is the most rows, and the most columns, that a grid may have.
const maxSide = 1024

// counting holds the numbers 0 to maxSide-1.
var counting = stride.Along(maxSide, 1).Fill(make([]int, maxSide), 0)

// pieces covers a table of offsets with runs of 8, 4 or 1 adjacent offsets, each listed by its first index. Runs may
// overlap, since copying a value twice does no harm.
type pieces struct{ of8, of4, of1 []int }

// cut finds the runs of offsets that are adjacent in both tables a and b. No run is longer than widest.
func (p *pieces) cut(a, b []int, widest int) {
	p.of8, p.of4, p.of1 = p.of8[:0], p.of4[:0], p.of1[:0]
	b = b[:len(a)]
	for from, to := 0, 0; from < len(a); from = to {
		for to++; to < len(a) && a[to] == a[to-1]+1 && b[to] == b[to-1]+1; {
			to++
		}
		list, width := &p.of1, 1
		if to-from >= 8 && widest == 8 {
			list, width = &p.of8, 8
		} else if to-from >= 4 {
			list, width = &p.of4, 4
		}
		for at := from; at < to; at += width {
			*list = append(*list, min(at, to-width))
		}
	}
}

// gap estimates the stride of a table of offsets, as the smallest distance between neighbours among its first four.
func gap(table []int) int {
	least := 1 << 62
	for i := 1; i < min(len(table), 4); i++ {
		least = min(least, max(table[i]-table[i-1], table[i-1]-table[i]))
	}
	return least
}

// A workspace is the scratch memory of one thread.
type workspace struct {
	rows, cols pieces
	tables     [9][maxSide]int
	buffers    [4][]float32
}

var workspaces = sync.Pool{New: func() any { return new(workspace) }}

// buffer returns scratch buffer i with the given size and undefined contents. The allocator puts a large object on a
// page boundary, which aligns it to a cache line. Nothing but speed depends on that.
func (w *workspace) buffer(i, size int) []float32 {
	if cap(w.buffers[i]) < size {
		w.buffers[i] = NewValues(max(2*size, 1<<14))
	}
	return w.buffers[i][:size]
}

// move copies the grid src to the grid dst. The caller must have checked that both lie within their data.
func (e *Engine) move(w *workspace, dst, src grid) {
	if len(dst.rows) == 0 || len(dst.cols) == 0 {
		return
	}
	along, down := gap(dst.cols), gap(dst.rows)
	if along != 1 && down != 1 || along == down {
		along, down = max(along, gap(src.cols)), max(down, gap(src.rows))
	}
	if down < along {
		dst, src = dst.transposed(), src.transposed()
	}
	s := e.simd
	if s == nil {
		for i, row := range dst.rows {
			for j, col := range dst.cols {
				dst.data[dst.origin+row+col] = src.data[src.origin+src.rows[i]+src.cols[j]]
			}
		}
		return
	}
	run := func(routine mover, rows, cols []int) {
		if len(rows) > 0 && len(cols) > 0 {
			routine(&dst.data[dst.origin], &src.data[src.origin], unsafe.SliceData(dst.rows),
				unsafe.SliceData(src.rows), &dst.cols[0], &src.cols[0], rows, cols)
		}
	}
	rows, cols := counting[:len(dst.rows)], counting[:len(dst.cols)]
	switch {
	case gap(src.cols) == 1:
		w.cols.cut(dst.cols, src.cols, 8)
		run(s.copy8, rows, w.cols.of8)
		run(s.copy4, rows, w.cols.of4)
		run(s.copy1, rows, w.cols.of1)
	case gap(src.rows) == 1:
		w.cols.cut(dst.cols, dst.cols, 8)
		w.rows.cut(src.rows, src.rows, 4)
		run(s.transpose8, w.rows.of4, w.cols.of8)
		run(s.transpose4, w.rows.of4, w.cols.of4)
		if len(w.rows.of4) > 0 {
			run(s.copy1, rows, w.cols.of1)
		}
		run(s.copy1, w.rows.of1, cols)
	default:
		// Read in the memory order of src, for one cache line's worth of columns at a time.
		if gap(src.rows) >= gap(src.cols) {
			run(s.copy1, rows, cols)
			return
		}
		for part := range slices.Chunk(cols, line) {
			run(s.copy1, rows, part)
		}
	}
}

// A View is a strided tensor: a walk through Data that starts at Data[Origin].
type View struct {
	Data   []float32
	Origin int
	stride.Walk
}

// checkBounds panics if a layout reaches outside data. It replaces the bounds checks that the assembly does not make.
func checkBounds[T any](data []T, origin int, spanner interface{ Span() (int, int) }) {
	least, most := spanner.Span()
	_, _ = data[origin+least], data[origin+most]
}

// Copy copies the view src to the view dst. The walks of the two views must have equal lengths, axis by axis.
func (e *Engine) Copy(dst, src View) {
	checkBounds(dst.Data, dst.Origin, &dst)
	checkBounds(src.Data, src.Origin, &src)
	if dst.Dense() && src.Dense() {
		copy(dst.Data[dst.Origin:][:dst.Size()], src.Data[src.Origin:])
		return
	}
	// Treat the copy as a grid whose columns are the last axes. If src is contiguous along an earlier axis, that axis
	// becomes the innermost axis of the rows.
	var rows, cols [2]stride.Walk
	along := slices.IndexFunc(src.Walk[:len(src.Walk)-1], func(a stride.Axis) bool { return a.Stride == 1 })
	for i, w := range [...]stride.Walk{dst.Walk, src.Walk} {
		var last stride.Walk
		if along >= 0 {
			w, last = slices.Concat(w[:along], w[along+1:]), w[along:along+1]
		}
		first := len(w) - 1
		for first > 0 && w[first:].Size() < 4*line {
			first--
		}
		rows[i], cols[i] = stride.Join(w[:first], last), stride.Join(w[first:])
	}
	const side = 256
	height, width := rows[0].Size(), cols[0].Size()
	e.Spread(height, line, LeastPerThread/width, func(lo, hi int) {
		w := workspaces.Get().(*workspace)
		defer workspaces.Put(w)
		for j := 0; j < width; j += side {
			for i := lo; i < hi; i += side {
				block := func(n int, v View) grid {
					return grid{
						data: v.Data, origin: v.Origin,
						rows: rows[n].Fill(w.tables[n][:min(side, hi-i)], i),
						cols: cols[n].Fill(w.tables[2+n][:min(side, width-j)], j),
					}
				}
				e.move(w, block(0, dst), block(1, src))
			}
		}
	})
}
