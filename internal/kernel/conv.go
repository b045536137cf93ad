package kernel

import (
	"slices"
	"sync"
)

// A Conv is a convolution of a batch of images, whose channels are in groups. Its weights
// are filters by a group's channels by taps.
//
// All three of its products are Gemm's, on a matrix with a row for each channel and tap
// and a column for each image and output, in those orders. Padding is a zero in it.
type Conv struct {
	Window
	Batch, Channels, Filters, Groups int
}

// A group is one of a convolution's, with the room to work on some of its columns.
type group struct {
	Conv
	*sweep
	e                        *Engine
	channel, filter          int // its first
	channels, filters, depth int
	unfolded, outputs        []float32 // depth, and filters, by the columns at hand
}

// blockValues is about the size of the part of the matrix that is held at once.
const blockValues = 1 << 18

var convScratches = sync.Pool{New: func() any { return new([]float32) }}

// eachBlock visits each group's columns in blocks, whose width is a multiple of unit.
func (e *Engine) eachBlock(c Conv, unit int, visit func(g *group, first, width int)) {
	g := &group{Conv: c, sweep: c.sweep(), e: e, channels: c.Channels / c.Groups, filters: c.Filters / c.Groups}
	g.depth = g.channels * len(g.taps)
	columns := c.Batch * g.outSize
	most := min(roundUp(max(blockValues/(g.depth+g.filters), blockK), unit), columns)
	scratch := convScratches.Get().(*[]float32)
	defer convScratches.Put(scratch)
	*scratch = slices.Grow((*scratch)[:0], (g.depth+g.filters)*most)
	for i := range c.Groups {
		g.channel, g.filter = i*g.channels, i*g.filters
		for first := 0; first < columns; first += most {
			width := min(most, columns-first)
			g.unfolded, g.outputs = (*scratch)[:g.depth*width], (*scratch)[g.depth*width:(g.depth+g.filters)*width]
			visit(g, first, width)
		}
	}
}

// eachImage cuts a block's columns where images end.
func (g *group) eachImage(first, width int, visit func(image, output, column, length int)) {
	for column := 0; column < width; {
		output := (first + column) % g.outSize
		length := min(g.outSize-output, width-column)
		visit((first+column)/g.outSize, output, column, length)
		column += length
	}
}

func (g *group) unfold(x []float32, first, width int) {
	g.e.spread(g.channels, 1, leastMovedPerThread/(width*len(g.taps)), func(lo, hi int) {
		for channel := lo; channel < hi; channel++ {
			rows := g.unfolded[channel*len(g.taps)*width:][:len(g.taps)*width]
			clear(rows)
			g.eachImage(first, width, func(image, output, column, length int) {
				plane := x[(image*g.Channels+g.channel+channel)*g.inSize:]
				for tap, runs := range g.taps {
					if runs != nil {
						g.read(rows[tap*width+column:][:length], plane, tap, output)
					}
				}
			})
		}
	})
}

// exchange copies between the outputs at hand and their places in the batch y.
func (g *group) exchange(y []float32, first, width int, toBatch bool) {
	g.eachImage(first, width, func(image, output, column, length int) {
		for filter := range g.filters {
			dst, src := g.outputs[filter*width+column:][:length], y[(image*g.Filters+g.filter+filter)*g.outSize+output:][:length]
			if toBatch {
				dst, src = src, dst
			}
			copy(dst, src)
		}
	})
}

// Conv sets y to the convolution of x with w. A bias, unless nil, is added last.
func (e *Engine) Conv(y, x, w, bias []float32, c Conv) {
	e.eachBlock(c, elementStep, func(g *group, first, width int) {
		g.unfold(x, first, width)
		e.Gemm(g.outputs, Matrix{Data: w[g.filter*g.depth:], Rows: g.filters, Cols: g.depth}, Matrix{Data: g.unfolded, Rows: g.depth, Cols: width}, nil)
		for filter := 0; bias != nil && filter < g.filters; filter++ {
			row := g.outputs[filter*width:][:width]
			e.AddScalar(row, row, bias[g.filter+filter])
		}
		g.exchange(y, first, width, true)
	})
}

// ConvWeightGrad sets dw to the gradient of the weights: each a dot product over all columns.
func (e *Engine) ConvWeightGrad(dw, dy, x []float32, c Conv) {
	e.eachBlock(c, blockK, func(g *group, first, width int) {
		g.unfold(x, first, width)
		g.exchange(dy, first, width, false)
		e.multiply(&product{
			c: dw[g.filter*g.depth:], resumed: first > 0,
			a: Matrix{Data: g.outputs, Rows: g.filters, Cols: width}, b: Matrix{Data: g.unfolded, Rows: width, Cols: g.depth, Transposed: true},
		})
	})
}

// ConvInputGrad sets dx to the gradient of the images. For each tap that reads an input
// there is a dot product over the filters, and the input adds these up in the order of the
// taps, from +0. So a stride inserts no zeros.
func (e *Engine) ConvInputGrad(dx, dy, w []float32, c Conv) {
	clear(dx)
	e.eachBlock(c, c.Out[0]*c.Out[1], func(g *group, first, width int) {
		g.exchange(dy, first, width, false)
		e.Gemm(g.unfolded, Matrix{Data: w[g.filter*g.depth:], Rows: g.depth, Cols: g.filters, Transposed: true},
			Matrix{Data: g.outputs, Rows: g.filters, Cols: width}, nil)
		e.spread(g.channels, 1, leastMovedPerThread/(width*len(g.taps)), func(lo, hi int) {
			for channel := lo; channel < hi; channel++ {
				g.eachImage(first, width, func(image, _, column, _ int) {
					plane := dx[(image*g.Channels+g.channel+channel)*g.inSize:]
					for tap := range g.taps {
						g.add(e, plane, g.unfolded[(channel*len(g.taps)+tap)*width+column:], tap)
					}
				})
			}
		})
	})
}
