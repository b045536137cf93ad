package onnx

import (
	"math"
	"slices"
	"strconv"

	"github.com/assay/assay/internal/engine/graph"
)

// nearestModes maps each nearest_mode of Resize to the function that rounds a coordinate to a pixel.
var nearestModes = map[string]func(float64) float64{
	"floor":              math.Floor,
	"ceil":               math.Ceil,
	"round_prefer_floor": func(x float64) float64 { return math.Ceil(x - 0.5) },
	"round_prefer_ceil":  func(x float64) float64 { return math.Floor(x + 0.5) },
}

// A resizing describes what a Resize node does to one axis, whose length changes from from to size.
type resizing struct {
	axis, from, size int
	scale            float64
	byScale          bool   // whether the node gives a scale rather than a size
	corners          string // the coordinate_transformation_mode
	picks            []int  // in nearest mode, the source pixel of each pixel of the result
}

// resize lowers Resize one axis at a time, as Gathers.
func resize(n *node) graph.Value {
	scales, sizes, y := n.fixed(2), boundedInts(n.fixed(3)), n.x
	mode, corners := n.stringAttr("mode", "nearest"), n.stringAttr("coordinate_transformation_mode", "half_pixel")
	plain := slices.Contains([]string{"nearest", "linear", "cubic"}, mode) && nearestModes[n.nearestMode()] != nil &&
		n.intAttr("antialias", 0) == 0 && n.stringAttr("keep_aspect_ratio_policy", "stretch") == "stretch" &&
		slices.Contains([]string{"half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"}, corners)
	if !plain || (scales == nil) == (sizes == nil) {
		return n.fail("only plain nearest, linear and cubic resizing, by scales or to sizes, is supported")
	}
	for i, axis := range n.listedAxes(-1, len(scales)+len(sizes)) {
		r := resizing{axis: axis, from: n.shape[axis], byScale: scales != nil, corners: corners}
		if r.byScale {
			r.size, r.scale = n.scaledLength(r.from, scales[i], corners), scales[i]
		} else {
			r.size, r.scale = sizes[i], float64(sizes[i])/float64(r.from)
		}
		if r.scale == 1 {
			continue
		}
		n.along = append(n.along, axis)
		switch mode {
		case "nearest":
			y = n.resizeNearest(y, r)
		case "linear":
			y = n.resizeLinear(y, r)
		default:
			y = n.resizeCubic(y, r)
		}
	}
	return y
}

func (n *node) nearestMode() string { return n.stringAttr("nearest_mode", "round_prefer_floor") }

// scaledLength returns the length of an axis after Resize has scaled it. It multiplies in float32, which is the type
// of a scale, so that 0.7 of 20 is 14.
func (n *node) scaledLength(from int, scale float64, corners string) int {
	length := float64(float32(from) * float32(scale))
	if bounded(length) != bounded(float64(from)*scale) {
		n.noteCorrection()
	}
	if corners == "align_corners" && length != math.Floor(length) {
		n.object("%g times %d pixels is no whole number, for which ONNX and PyTorch align the corners differently; "+
			"resize to a size, and not by a scale", float32(scale), from)
	}
	return bounded(length)
}

// coordinate returns where pixel i of the result lies in the source. unscaled divides a coordinate by the scale.
func (r resizing) coordinate(i int, unscaled func(float64) float64) float64 {
	x := unscaled(float64(i)+0.5) - 0.5
	if r.corners == "asymmetric" || r.corners == "pytorch_half_pixel" && r.size == 1 {
		x = unscaled(float64(i))
	} else if r.corners == "align_corners" {
		x = float64(i) * float64(r.from-1) / float64(max(r.size-1, 1))
	}
	return x
}

// place returns the coordinate of pixel i, limited to the source.
func (r resizing) place(i int, unscaled func(float64) float64) float64 {
	return min(max(r.coordinate(i, unscaled), 0), float64(r.from-1))
}

// pyTorchStep returns the distance between pixels in the source, as PyTorch rounds it. PyTorch had the scale as
// its user wrote it, which is taken to be the shortest decimal that gives the file's float32.
func (r resizing) pyTorchStep() float32 {
	if !r.byScale {
		return float32(r.from) / float32(r.size)
	}
	written, _ := strconv.ParseFloat(strconv.FormatFloat(r.scale, 'g', -1, 32), 64) // a formatted float always parses
	return float32(1 / written)
}

// resizeNearest resizes one axis by picking the nearest pixels. For a coordinate on the border between two pixels,
// the rounding in the formula decides. The mode that PyTorch exports is therefore computed exactly as PyTorch
// computes it, and the other modes with a single rounding.
func (n *node) resizeNearest(y graph.Value, r resizing) graph.Value {
	n.noteCorrection()
	unscaled := func(x float64) float64 { return x * float64(r.from) / float64(r.size) }
	if step := r.pyTorchStep(); r.corners == "asymmetric" && n.nearestMode() == "floor" {
		unscaled = func(x float64) float64 { return float64(float32(float32(x) * step)) }
	} else if r.byScale {
		unscaled = func(x float64) float64 { return float64(float32(x / r.scale)) }
	}
	round := nearestModes[n.nearestMode()]
	pixels := n.series(r.size, func(i int) float64 { return round(r.place(i, unscaled)) })
	picks, _ := n.Fold(pixels)
	r.picks = boundedInts(picks)
	n.resizings[n.source] = append(n.resizings[n.source], r)
	return n.Gather(y, r.axis, pixels)
}

func (n *node) resizeLinear(y graph.Value, r resizing) graph.Value {
	place := func(i int) float64 { return r.place(i, func(x float64) float64 { return x / r.scale }) }
	pick := func(round func(float64) float64) graph.Value {
		return n.Gather(y, r.axis, n.series(r.size, func(i int) float64 { return round(place(i)) }))
	}
	share := n.series(r.size, func(i int) float64 { return place(i) - math.Floor(place(i)) })
	alongAxis := append(graph.Shape{r.size}, slices.Repeat([]int{1}, len(n.shape)-r.axis-1)...)
	below := pick(math.Floor)
	return n.Add(below, n.Mul(n.Sub(pick(math.Ceil), below), n.Reshape(share, alongAxis)))
}

// cubicWeight returns the weight of a pixel at a distance of at most 2, under the cubic kernel with the coefficient a.
func cubicWeight(distance, a float64) float64 {
	coefficients, weight := []float64{a + 2, -a - 3, 0, 1}, 0.0
	if distance > 1 {
		coefficients = []float64{a, -5 * a, 8 * a, -4 * a}
	}
	for _, c := range coefficients {
		weight = float64(weight*distance) + float64(c)
	}
	return weight
}

// resizeCubic resizes one axis as a weighted sum of the four nearest pixels. The border pixels repeat outward.
func (n *node) resizeCubic(y graph.Value, r resizing) graph.Value {
	if n.intAttr("exclude_outside", 0) != 0 {
		return n.fail("cubic resizing with exclude_outside is not supported")
	}
	at := func(i int) float64 { return r.coordinate(i, func(x float64) float64 { return x / r.scale }) }
	alongAxis := append(graph.Shape{r.size}, slices.Repeat([]int{1}, len(n.shape)-r.axis-1)...)
	a, sum := n.floatAttr("cubic_coeff_a", -0.75), n.Constant(0)
	for _, offset := range []float64{-1, 0, 1, 2} {
		pixel := func(i int) float64 { return math.Floor(at(i)) + offset }
		picks := n.series(r.size, func(i int) float64 { return min(max(pixel(i), 0), float64(r.from-1)) })
		weights := n.series(r.size, func(i int) float64 { return cubicWeight(math.Abs(pixel(i)-at(i)), a) })
		sum = n.Add(sum, n.Mul(n.Gather(y, r.axis, picks), n.Reshape(weights, alongAxis)))
	}
	return sum
}

// regular reports whether every runtime picks the same pixels for this resizing. That holds if the scale is a power
// of two or a small whole number, because rounding then never moves a coordinate across the border between two
// pixels.
func (r resizing) regular() bool {
	const mostRepeats = 32
	fraction, _ := math.Frexp(r.scale)
	return r.corners != "align_corners" && (fraction == 0.5 || r.scale == math.Trunc(r.scale) && r.scale <= mostRepeats)
}
