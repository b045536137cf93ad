package cpu

import (
	"math"
	"slices"

	"github.com/assay/assay/internal/graph"
)

// repeat fills dst with copies of pattern, and returns it.
func repeat(dst, pattern []float32) []float32 {
	done := copy(dst, pattern)
	for ; len(pattern) == 1 && done < min(len(dst), 32); done++ { // a call would cost more
		dst[done] = pattern[0]
	}
	for done < len(dst) {
		done += copy(dst[done:], dst[:done])
	}
	return dst
}

func expand(c *call) {
	copies, inner := c.Out.Shape[c.From:c.To].Size(), c.Out.Shape[c.To:].Size()
	for at := 0; at < len(c.in[0]); at += inner {
		repeat(c.out[at*copies:][:copies*inner], c.in[0][at:at+inner])
	}
}

// eachReduction visits each row of the result, with the rows that it is made from.
func (c *call) eachReduction(visit func(out, rows []float32)) {
	terms, inner := c.In[0].Shape[c.From:c.To].Size(), c.In[0].Shape[c.To:].Size()
	for at := 0; at < len(c.out); at += inner {
		visit(c.out[at:at+inner], c.in[0][at*terms:][:terms*inner])
	}
}

func reduceSum(c *call) {
	c.eachReduction(func(out, rows []float32) {
		if len(out) == 1 {
			out[0] = c.e.Sum(rows)
		} else {
			c.e.SumRows(out, rows)
		}
	})
}

func reduceMax(c *call) {
	c.eachReduction(func(out, rows []float32) {
		for rows = rows[copy(out, rows):]; len(rows) > 0; rows = rows[len(out):] {
			for i := range out {
				out[i] = max(out[i], rows[i])
			}
		}
	})
}

// eachRun walks a view of this shape in order, a run of its values at a time.
func eachRun(v graph.View, shape graph.Shape, visit func(own, at, length, stride int)) {
	last := len(shape) - 1
	length, stride := shape[last], v.Strides[last]
	for ; last > 0 && v.Strides[last-1] == length*stride; last-- {
		length *= shape[last-1]
	}
	indices, at := make([]int, last), v.Offset
	for own, size := 0, shape.Size(); own < size; own += length {
		visit(own, at, length, stride)
		for axis := range slices.Backward(indices) {
			if indices[axis], at = indices[axis]+1, at+v.Strides[axis]; indices[axis] < shape[axis] {
				break
			}
			indices[axis], at = 0, at-shape[axis]*v.Strides[axis]
		}
	}
}

func readView(c *call) {
	eachRun(c.View(c.In[0].Shape), c.Out.Shape, func(own, at, length, stride int) {
		run, whole := c.out[own:][:length], c.in[0]
		if stride == 1 {
			copy(run, whole[at:])
			return
		}
		for i := range run {
			run[i] = whole[at+i*stride]
		}
	})
}

func writeView(c *call) {
	clear(c.out)
	eachRun(c.View(c.Out.Shape), c.In[0].Shape, func(own, at, length, stride int) {
		run, whole := c.in[0][own:][:length], c.out
		if stride == 1 {
			copy(whole[at:], run)
			return
		}
		for i, v := range run {
			whole[at+i*stride] = v
		}
	})
}

func concat(c *call) {
	rows, out := c.Out.Shape[:c.From].Size(), c.out
	for row := range rows {
		for _, part := range c.in {
			width := len(part) / rows
			out = out[copy(out, part[row*width:][:width]):]
		}
	}
}

// eachPick visits the rows that a Gather picks, in order. One out of range has no entry.
func (c *call) eachPick(table, picks []float32, shape graph.Shape, visit func(entry, pick []float32)) {
	entries, inner := shape[c.From], shape[c.From+1:].Size()
	for ; len(picks) > 0; table = table[entries*inner:] {
		for _, index := range c.in[1] {
			var entry []float32
			if i := graph.Entry(float64(index), entries); i >= 0 {
				entry = table[i*inner:][:inner]
			}
			visit(entry, picks[:inner])
			picks = picks[inner:]
		}
	}
}

func gather(c *call) {
	c.eachPick(c.in[0], c.out, c.In[0].Shape, func(entry, pick []float32) {
		if copy(pick, entry) == 0 {
			repeat(pick, []float32{float32(math.NaN())})
		}
	})
}

// gatherGrad adds up each entry's gradients from +0, in the order of the indices.
func gatherGrad(c *call) {
	clear(c.out)
	c.eachPick(c.out, c.in[0], c.Out.Shape, func(entry, pick []float32) { c.e.Add(entry, entry, pick) })
}
