package picture

import (
	"image/color"
	"math/bits"
)

// weightBits is the number of fractional bits in a filter's fixed-point weights. A byte times the sum of the weights
// fits in 32 bits, with room for rounding.
const weightBits = 22

// A filter computes one output pixel as a weighted sum of consecutive input pixels, starting at index first.
type filter struct {
	first   int
	weights []uint32
}

// filters returns a triangle filter for each output pixel along one axis. When the image shrinks, the triangle is
// widened in proportion, which keeps fine patterns from aliasing.
func filters(inputs, outputs int) []filter {
	// With these units, the centres of all pixels are whole numbers.
	in, out := int64(inputs), int64(outputs)
	reach, all := 2*max(in, out), make([]filter, outputs)
	for i := range all {
		centre := (2*int64(i) + 1) * in
		first, end := max((centre-reach+out)/(2*out), 0), min((centre+reach+out)/(2*out), in)
		height := func(j int64) int64 { d := (2*j+1)*out - centre; return reach - max(d, -d) }
		var total, sum, given int64
		for j := first; j < end; j++ {
			total += height(j)
		}
		// Rounding the running sum makes the weights add up to exactly one. The shift keeps that sum from overflowing
		// in the longest filters.
		shift := max(bits.Len64(uint64(total))-40, 0)
		all[i] = filter{int(first), make([]uint32, end-first)}
		for j := first; j < end; j++ {
			sum += height(j)
			due := (sum>>shift<<weightBits + total>>shift/2) / (total >> shift)
			all[i].weights[j-first], given = uint32(due-given), due
		}
	}
	return all
}

func (f filter) apply(src []byte, stride int) byte {
	sum := uint32(1) << (weightBits - 1)
	for k, w := range f.weights {
		sum += w * uint32(src[(f.first+k)*stride])
	}
	return byte(sum >> weightBits)
}

// fit resizes an image along its rows and then down its columns, rounding to bytes in between, as Pillow's bilinear
// filter does. It holds only the input rows that one output row needs.
func fit(dst []byte, to, from Shape, read rowReader) {
	row, stride := make([]byte, max(from.Channels, to.Channels)*from.Width), to.Channels*to.Width
	if to.Height == from.Height && to.Width == from.Width {
		for y := range to.Height {
			read(row, y)
			recolour(row, from.Width, from.Channels, to.Channels)
			for c := range to.Channels {
				copy(dst[(c*to.Height+y)*to.Width:][:to.Width], row[c*to.Width:])
			}
		}
		return
	}
	across := filters(from.Width, to.Width)
	var window []byte // the input rows from top onward, already resized in width
	top := 0
	for y, down := range filters(from.Height, to.Height) {
		window = window[:copy(window, window[(down.first-top)*stride:])]
		for top = down.first; len(window) < len(down.weights)*stride; {
			read(row, top+len(window)/stride)
			recolour(row, from.Width, from.Channels, to.Channels)
			for c := range to.Channels {
				for _, f := range across {
					window = append(window, f.apply(row[c*from.Width:], 1))
				}
			}
		}
		down.first = 0
		for c := range to.Channels {
			for x := range to.Width {
				dst[(c*to.Height+y)*to.Width+x] = down.apply(window[c*to.Width+x:], stride)
			}
		}
	}
}

// Convert resizes decoded pixels, and converts them to 1 channel, 3 channels or their own number of channels. When
// the number of channels changes, the last of two or four channels is taken as opacity.
func Convert(dst []byte, to Shape, src []byte, from Shape) {
	if to.Channels != from.Channels && (from.Channels == 2 || from.Channels == 4) {
		colours, plane := from.Channels-1, from.Height*from.Width
		flat := flatten(func(x, y int) color.NRGBA {
			p := src[y*from.Width+x:]
			return color.NRGBA{p[0], p[1%colours*plane], p[2%colours*plane], p[colours*plane]}
		}, from.Height, from.Width)
		fit(dst, to, Shape{3, from.Height, from.Width}, rgbRows(flat, from.Width))
		return
	}
	fit(dst, to, from, func(row []byte, y int) {
		for c := range from.Channels {
			copy(row[c*from.Width:][:from.Width], src[(c*from.Height+y)*from.Width:])
		}
	})
}

// Planar converts interleaved pixels (height, width, channel) in src to planar order (channel, height, width) in dst.
func Planar[T byte | float32](dst, src []T, channels int) {
	pixels := len(src) / channels
	for c := range channels {
		for i := range pixels {
			dst[c*pixels+i] = src[i*channels+c]
		}
	}
}
