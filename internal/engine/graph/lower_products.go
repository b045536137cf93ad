package graph

import (
	"errors"
	"fmt"
	"slices"

	"github.com/assay/assay/internal/engine/stride"
)

// An operand is one of the three batches of matrices of a Product step.
type operand struct {
	Place
	stride.Matrices
}

func (o operand) transposed() operand { return operand{o.Place, o.Transposed()} }

func (l *lowering) product(a, b, c operand, bias []Value) {
	s := Step{
		Op: Product, In: []Place{a.Place, b.Place}, Out: []Place{c.Place},
		Matrices: [3]stride.Matrices{a.Matrices, b.Matrices, c.Matrices},
	}
	for _, x := range bias {
		s.In = append(s.In, l.dense(x))
	}
	l.emit(s)
}

func (l *lowering) gemm(n node) view {
	matrices := func(x Value, transposed bool) operand {
		at, parts := l.cut(x, MaxProductAxes, withRank(l.Shape(x), 3)...)
		o := operand{at, stride.Matrices{Batch: parts[0], Rows: parts[1], Cols: parts[2]}}
		if transposed {
			return o.transposed()
		}
		return o
	}
	out := l.reserve(n.shape)
	parts, _ := out.walk.Cut(withRank(n.shape, 3)...)
	l.product(matrices(n.inputs[0], n.attr.TransA), matrices(n.inputs[1], n.attr.TransB),
		operand{out.Place, stride.Matrices{Batch: parts[0], Rows: parts[1], Cols: parts[2]}}, n.inputs[2:])
	return out
}

// A run is count indices along one axis, starting at first and step apart.
type run struct{ first, count, step int }

func (r run) last() int { return r.first + (r.count-1)*r.step }

// A reach describes a convolution along one axis. Each output index in places is a sum over the kernel indices in taps.
// At the first tap the outputs read the input indices in source, and each further tap moves those indices by shift.
type reach struct {
	places, taps, source run
	shift                int
}

// trimmed drops the taps that read only padding: those that fall before an input of the given length for every output,
// or after it for every output.
func (r reach) trimmed(length int) reach {
	outside := func(tap int) bool { return r.source.last()+tap*r.shift < 0 || r.source.first+tap*r.shift >= length }
	for r.taps.count > 0 && outside(0) {
		r.taps, r.source.first = run{r.taps.first + r.taps.step, r.taps.count - 1, r.taps.step}, r.source.first+r.shift
	}
	for r.taps.count > 0 && outside(r.taps.count-1) {
		r.taps.count--
	}
	return r
}

// images is a view of a tensor of four axes, each with a single stride, whose channels are divided into groups.
type images struct {
	Place
	axes   [4]stride.Axis
	groups int
}

func newImages(v view, shape Shape, groups int) images {
	m := images{Place: v.Place, groups: groups}
	parts, _ := v.walk.Cut(shape...)
	for i, part := range parts {
		m.axes[i] = part.Inner()
	}
	return m
}

func (l *lowering) images(x Value, groups int) images {
	at, parts := l.cut(x, 1, l.Shape(x)...)
	return newImages(view{at, stride.Join(parts...)}, l.Shape(x), groups)
}

// results reserves the result of a convolution. Products will fill in written values of each plane, and the other
// values are +0. The channels are stored last if a group has enough of them to fill a vector.
func (l *lowering) results(shape Shape, groups, written int) (view, images) {
	out := l.covered(shape, written)
	if shape[1]/groups >= 8 {
		out.walk = channelsLast(shape)
	}
	return out, newImages(out, shape, groups)
}

// grid returns the start and the walk of the rows y and the columns x of the first plane.
func (m images) grid(y, x run) (Place, stride.Walk) {
	down, across := m.axes[2].Stride, m.axes[3].Stride
	walk := stride.Join(stride.Along(y.count, y.step*down), stride.Along(x.count, x.step*across))
	return m.plus(y.first*down + x.first*across), walk
}

// byPlace views the images as one matrix for each group, with a row for each image and position, and a column for each
// channel.
func (m images) byPlace(y, x run) operand {
	at, places := m.grid(y, x)
	channels, _ := stride.Join(m.axes[1:2]).Cut(m.groups, m.axes[1].Length/m.groups)
	return operand{at, stride.Matrices{Batch: channels[0], Rows: stride.Join(m.axes[:1], places), Cols: channels[1]}}
}

// windows is like byPlace, but has a column for each channel and tap. It is im2col without the copy.
func (m images) windows(y, x reach) operand {
	o := m.byPlace(y.source, x.source)
	_, taps := m.grid(run{0, y.taps.count, y.shift}, run{0, x.taps.count, x.shift})
	o.Cols = stride.Join(o.Cols, taps)
	return o
}

// filters views a convolution's weights as matrices with a row for each channel and tap, and a column for each filter.
// For the adjoint, channels and filters change places.
func filters(at Place, shape Shape, groups int, y, x reach, adjoint bool) operand {
	at, taps := newImages(denseView(at, shape.Size()), shape, 1).grid(y.taps, x.taps)
	rows, cols := stride.Along(shape[1], shape[2:].Size()), stride.Along(shape[0]/groups, shape[1:].Size())
	if adjoint {
		rows, cols = cols, rows
	}
	return operand{at, stride.Matrices{
		Batch: stride.Along(groups, shape.Size()/groups), Rows: stride.Join(rows, taps), Cols: cols,
	}}
}

// A padding identifies a zero-padded copy of a tensor, so that the copy is made only once.
type padding struct {
	x             Value
	before, after [2]int
}

// pad returns x surrounded by all the zeros that the reaches read. The result's Place points at the first value of x,
// not at the padding.
func (l *lowering) pad(x Value, groups int, reaches [2][]reach) images {
	p, shape := padding{x: x}, l.Shape(x)
	wide := slices.Clone(shape)
	for axis := range reaches {
		for _, r := range reaches[axis] {
			spread := (r.taps.count - 1) * r.shift
			p.before[axis] = max(p.before[axis], -r.source.first-min(spread, 0))
			p.after[axis] = max(p.after[axis], r.source.last()+max(spread, 0)+1-shape[2+axis])
		}
		wide[2+axis] += p.before[axis] + p.after[axis]
	}
	if slices.Equal(wide, shape) {
		return l.images(x, groups)
	}
	if _, made := l.padded[p]; !made {
		if wide.tooLarge() {
			l.err = fmt.Errorf("with their padding, images take the shape %v, which is past the limit of 2^32 values",
				wide)
			return l.images(x, groups)
		}
		rows, cols := run{p.before[0], shape[2], 1}, run{p.before[1], shape[3], 1}
		at, plane := newImages(l.zeros(wide), wide, 1).grid(rows, cols)
		l.padded[p] = view{at, stride.Join(stride.Along(shape[:2].Size(), wide[2:].Size()), plane)}
		l.copy(x, l.padded[p])
	}
	return newImages(denseView(l.padded[p].Place, wide.Size()), wide, groups)
}

// Lowering iterates over a window's taps, and may emit a product for each. These constants bound the time and the
// memory that a hostile graph can consume that way.
const maxEffort, effortOfAProduct = 1 << 22, 256

func (l *lowering) spend(effort int) (affordable bool) {
	l.effort += effort
	if l.effort > maxEffort {
		l.err = errors.New("the graph's convolutions have too many taps and strides in all")
	}
	return l.err == nil
}

// convolution lowers Conv and ConvWeightGrad, which are products of the same three matrices.
func (l *lowering) convolution(n node) view {
	l.spend(n.attr.Kernel[0] + n.attr.Kernel[1])
	x, result, w, groups := n.inputs[0], n.shape, n.attr.Window, n.attr.Groups
	if n.op == ConvWeightGrad {
		x, result = n.inputs[1], l.Shape(n.inputs[0])
	}
	var along [2]reach
	for axis := range along {
		places := result[2+axis]
		along[axis] = reach{
			places: run{0, places, 1},
			taps:   run{0, w.Kernel[axis], 1},
			source: run{-w.Pad[axis], places, w.Stride[axis]},
			shift:  w.Dilation[axis],
		}
		if r := along[axis].trimmed(l.Shape(x)[2+axis]); r.taps.count > 0 {
			along[axis] = r
		}
	}
	down, across := along[0], along[1]
	windows := l.pad(x, groups, [2][]reach{{down}, {across}}).windows(down, across)
	if n.op == Conv {
		out, y := l.results(result, groups, result[2:].Size())
		l.product(windows, filters(l.dense(n.inputs[1]), l.Shape(n.inputs[1]), groups, down, across, false),
			y.byPlace(down.places, across.places), n.inputs[2:])
		return out
	}
	out := l.covered(n.shape, down.taps.count*across.taps.count)
	l.product(windows.transposed(), l.images(n.inputs[0], groups).byPlace(down.places, across.places),
		filters(out.Place, n.shape, groups, down, across, false), nil)
	return out
}

// covered reserves a tensor in which products will fill in written values of each plane. If that leaves a part of a
// plane unwritten, the tensor is first cleared to +0.
func (l *lowering) covered(shape Shape, written int) view {
	if written < shape[2:].Size() {
		return l.zeros(shape)
	}
	return l.reserve(shape)
}

// phases groups the input positions along an axis by their remainder modulo the stride. The positions in one group are
// read by the same taps, so their gradient is a convolution of the output's gradient with a stride of 1.
func phases(w Window, axis, inputs, outputs int) (reaches []reach, places int) {
	kernel, step, dilation := w.Kernel[axis], w.Stride[axis], w.Dilation[axis]
	if outputs == 1 {
		step = (kernel-1)*dilation + 1 // the window never moves, so each input has one tap at most
	}
	apart := 1 // the distance between two taps of the same phase
	for apart < kernel && apart*dilation%step != 0 {
		apart++
	}
	for tap := range apart {
		offset := tap*dilation - w.Pad[axis]
		first := (offset%step + step) % step
		count := (inputs - first + step - 1) / step
		r := reach{
			places: run{first, count, step},
			taps:   run{tap, (kernel - tap + apart - 1) / apart, apart},
			source: run{(first - offset) / step, count, 1},
			shift:  -apart * dilation / step,
		}
		r = r.trimmed(outputs)
		if count > 0 && r.taps.count > 0 {
			reaches, places = append(reaches, r), places+count
		}
	}
	return reaches, places
}

func (l *lowering) convolutionAdjoint(n node) view {
	dy, weights, groups := n.inputs[0], n.inputs[1], n.attr.Groups
	downs, height := phases(n.attr.Window, 0, n.shape[2], l.Shape(dy)[2])
	acrosses, width := phases(n.attr.Window, 1, n.shape[3], l.Shape(dy)[3])
	if !l.spend(n.attr.Kernel[0] + n.attr.Kernel[1] + effortOfAProduct*len(downs)*len(acrosses)) {
		return l.reserve(n.shape)
	}
	source := l.pad(dy, groups, [2][]reach{downs, acrosses})
	out, dx := l.results(n.shape, groups, height*width)
	for _, down := range downs {
		for _, across := range acrosses {
			l.product(source.windows(down, across),
				filters(l.dense(weights), l.Shape(weights), groups, down, across, true),
				dx.byPlace(down.places, across.places), nil)
		}
	}
	return out
}
