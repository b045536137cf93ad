package kernel

import (
	"sync"
	"unsafe"
)

// A tile is the part of c that one call of the assembly keeps in registers.
const (
	tileRows    = 8
	tileVectors = 3
	maxTileCols = 48
	maxBlock    = 528 // the largest blockCols of any path
)

// scratch is one thread's packing space.
type scratch struct {
	a    [tileRows * blockK]float32
	edge [tileRows * maxTileCols]float32
	b    [maxBlock * blockK]float32
}

// The allocator puts so large an object on a page boundary, which aligns every
// panel to a cache line. Nothing but speed depends on that.
var scratches = sync.Pool{New: func() any { return new(scratch) }}

// packed computes a region with one block of B in the L2 cache and one panel of
// A in L1, sweeping the panel along the block.
func (p *product) packed(s *simd, r region) {
	space := scratches.Get().(*scratch)
	defer scratches.Put(space)
	aRow, aCol := p.a.strides()
	bRow, bCol := p.b.strides()
	tileCols := tileVectors * s.lanes

	for j0 := r.col0; j0 < r.col1; j0 += s.blockCols {
		j1 := min(j0+s.blockCols, r.col1)
		for k0 := 0; k0 < p.a.Cols; k0 += blockK {
			depth := min(blockK, p.a.Cols-k0)
			for j := j0; j < j1; j += tileCols {
				cols := min(tileCols, j1-j)
				s.pack(space.b[(j-j0)*depth:], roundUp(cols, s.lanes), p.b.Data[k0*bRow+j*bCol:], cols, bCol, depth, bRow)
			}
			for i := r.row0; i < r.row1; i += tileRows {
				rows := min(tileRows, r.row1-i)
				s.pack(space.a[:], tileRows, p.a.Data[i*aRow+k0*aCol:], rows, aRow, depth, aCol)
				for j := j0; j < j1; j += tileCols {
					p.tile(s, space, &space.b[(j-j0)*depth], region{i, i + rows, j, min(j+tileCols, j1)}, k0, depth)
				}
			}
		}
	}
}

// tile computes one block's share of one tile. A ragged tile is computed whole
// in scratch space, and only its real part is folded into c.
func (p *product) tile(s *simd, space *scratch, panel *float32, t region, k0, depth int) {
	rows, cols, stride := t.row1-t.row0, t.col1-t.col0, p.b.Cols
	routine := s.tile[(cols-1)/s.lanes]
	if rows == tileRows && cols%s.lanes == 0 {
		var bias *float32
		if b := p.biasAfter(k0); b != nil {
			bias = &b[t.col0]
		}
		routine(depth, &space.a[0], panel, &p.c[t.row0*stride+t.col0], stride, k0 > 0 || p.resumed, bias)
		return
	}
	routine(depth, &space.a[0], panel, &space.edge[0], maxTileCols, false, nil)
	for i := range rows {
		p.finishBlock(p.c[(t.row0+i)*stride:][t.col0:t.col1], space.edge[i*maxTileCols:], k0, t.col0)
	}
}

// pack lays out a panel as depth rows of width values: dst[k*width+l] is
// src[l*laneStride+k*depthStride] for l below lanes, and zero above. Nothing is
// padded along k, where a zero term could turn -0 into +0.
func (s *simd) pack(dst []float32, width int, src []float32, lanes, laneStride, depth, depthStride int) {
	fastLanes, fastDepth := lanes&^7, depth
	if laneStride == 1 {
		if fastLanes > 0 {
			s.copyRows(unsafe.SliceData(dst), width, unsafe.SliceData(src), depthStride, depth, fastLanes/8)
		}
	} else {
		fastDepth = depth &^ 7
		for l := 0; l < fastLanes && fastDepth > 0; l += 8 {
			s.transpose8(&dst[l], width, &src[l*laneStride], laneStride, fastDepth/8)
		}
	}
	k := 0
	if fastLanes == width {
		k = fastDepth
	}
	for ; k < depth; k++ {
		row, first := dst[k*width:][:width], 0
		if k < fastDepth {
			first = fastLanes
		}
		for l := first; l < lanes; l++ {
			row[l] = src[l*laneStride+k*depthStride]
		}
		clear(row[lanes:])
	}
}
