package picture

import (
	"bufio"
	"image"
	"image/color"
	"math/bits"
)

// Levels holds the two 16-bit samples that become the bytes 0 and 255. Empty Levels stand for 0 and 65535, so that a
// sample keeps its upper 8 bits.
type Levels []int

// A Span is the least and the greatest sample in some 16-bit images.
type Span struct {
	Low, High int
	// usesLowBits is false if the samples are only 8-bit values that were widened, so that their upper 8 bits hold all.
	usesLowBits bool
}

// NoSpan is the Span of no image at all.
var NoSpan = Span{Low: 1<<16 - 1}

// IsWide reports whether the upper 8 bits of the samples tell at least 64 shades apart.
func (s Span) IsWide() bool { return s.High-s.Low >= 1<<14 }

// Levels returns the levels that keep the samples of a span apart. Instruments often save 8 to 14 bits in a 16-bit
// file, whose upper bits are then the same everywhere. Samples that all lie below 256 are kept exactly.
func (s Span) Levels() Levels {
	if s.IsWide() || !s.usesLowBits {
		return nil
	}
	black := 0
	if s.High > 255 && s.Low > s.High/2 {
		black = s.Low
	}
	return Levels{black, black + 1<<max(bits.Len(uint(s.High-black)), 8) - 1}
}

// Include widens a span to the samples of an image file that Measure has found to be Deep.
func (s *Span) Include(r *bufio.Reader) error {
	return withImage(r, func(img image.Image, _ orientation) {
		for y := range img.Bounds().Dy() {
			for x := range img.Bounds().Dx() {
				if c := straight16(img.At(x, y)); c.A > 0 {
					s.Low, s.High = min(s.Low, int(min(c.R, c.G, c.B))), max(s.High, int(max(c.R, c.G, c.B)))
					s.usesLowBits = s.usesLowBits || usesLowBits(c.R) || usesLowBits(c.G) || usesLowBits(c.B)
				}
			}
		}
	})
}

func usesLowBits(sample uint16) bool { return sample%256 != 0 && sample%257 != 0 }

func isDeep(model color.Model) bool {
	return model == color.Gray16Model || model == color.RGBA64Model || model == color.NRGBA64Model
}

func straight16(c color.Color) color.NRGBA64 { return color.NRGBA64Model.Convert(c).(color.NRGBA64) }

// narrow converts a 16-bit colour to 8 bits. A sample outside the levels becomes 0 or 255.
func (l Levels) narrow(c color.Color) color.NRGBA {
	sample := func(value uint16) byte { return byte(min(max(int(value)-l[0], 0)*256/(l[1]-l[0]+1), 255)) }
	wide := straight16(c)
	return color.NRGBA{sample(wide.R), sample(wide.G), sample(wide.B), byte(wide.A >> 8)}
}
