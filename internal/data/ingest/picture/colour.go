package picture

import (
	"image"
	"image/color"
)

// A rowReader writes row y of an image into dst, one channel after another.
type rowReader func(dst []byte, y int)

// A pixelReader returns the colour of the pixel at (x, y).
type pixelReader func(x, y int) (r, g, b byte)

// rgbRows returns a rowReader that writes each row of an image as red, green and blue planes.
func rgbRows(at pixelReader, width int) rowReader {
	return func(dst []byte, y int) {
		for x := range width {
			dst[x], dst[width+x], dst[2*width+x] = at(x, y)
		}
	}
}

// shown returns a reader of an image's colours with any transparency flattened.
func shown(img image.Image, levels Levels) pixelReader {
	at := func(x, y int) color.NRGBA { return straight(img.At(x, y)) }
	if len(levels) > 0 && isDeep(img.ColorModel()) {
		at = func(x, y int) color.NRGBA { return levels.narrow(img.At(x, y)) }
	}
	switch m := img.(type) {
	case *image.Gray:
		return func(x, y int) (r, g, b byte) { v := m.Pix[y*m.Stride+x]; return v, v, v }
	case *image.RGBA:
		if m.Opaque() {
			return func(x, y int) (r, g, b byte) { p := m.Pix[y*m.Stride+4*x:]; return p[0], p[1], p[2] }
		}
	case *image.YCbCr:
		return fromYCbCr(m, color.YCbCrToRGB)
	case *image.NRGBA:
		at = m.NRGBAAt
	}
	return flatten(at, img.Bounds().Dy(), img.Bounds().Dx())
}

// flatten blends an image onto a white background, as viewers do. A drawing that is itself white would vanish on
// white, so it is blended onto black.
func flatten(at func(x, y int) color.NRGBA, height, width int) pixelReader {
	background := 255
	if isWhiteDrawing(at, height, width) {
		background = 0
	}
	return func(x, y int) (r, g, b byte) {
		c := at(x, y)
		blend := func(value byte) byte { return byte((int(value)*int(c.A) + background*(255-int(c.A)) + 127) / 255) }
		return blend(c.R), blend(c.G), blend(c.B)
	}
}

// isWhiteDrawing reports whether an image has visible pixels, and all of them are nearly white.
func isWhiteDrawing(at func(x, y int) color.NRGBA, height, width int) bool {
	const nearlyWhite = 224
	drawn := false
	for y := range height {
		for x := range width {
			c := at(x, y)
			if c.A > 0 && min(c.R, c.G, c.B) < nearlyWhite {
				return false
			}
			drawn = drawn || c.A > 0
		}
	}
	return drawn
}

// straight returns a colour in non-premultiplied form. 16-bit samples keep their upper 8 bits.
func straight(c color.Color) color.NRGBA {
	switch c := c.(type) {
	case color.NRGBA:
		return c
	case color.NRGBA64:
		return color.NRGBA{byte(c.R >> 8), byte(c.G >> 8), byte(c.B >> 8), byte(c.A >> 8)}
	}
	return color.NRGBAModel.Convert(c).(color.NRGBA)
}

// fromYCbCr returns a reader of a YCbCr image as RGB. Chroma that is stored at half size is interpolated, with
// weights of 3 to 1 on each halved axis. Other JPEG decoders do the same, and the model may later be given their
// pixels.
func fromYCbCr(m *image.YCbCr, toRGB func(y, cb, cr byte) (r, g, b byte)) pixelReader {
	ratio, lastX, lastY := m.SubsampleRatio, m.Rect.Dx()-1, m.Rect.Dy()-1
	halfX := ratio == image.YCbCrSubsampleRatio420 || ratio == image.YCbCrSubsampleRatio422
	halfY := ratio == image.YCbCrSubsampleRatio420 || ratio == image.YCbCrSubsampleRatio440
	samples := func(i, last int, halved bool) (near, far int) {
		if !halved {
			return i, i
		}
		return i / 2, min(max(i-1+2*(i&1), 0), last) / 2
	}
	return func(x, y int) (r, g, b byte) {
		luma := m.Y[y*m.YStride+x]
		if !halfX && !halfY {
			i := m.COffset(x, y)
			return toRGB(luma, m.Cb[i], m.Cr[i])
		}
		nearX, farX := samples(x, lastX, halfX)
		nearY, farY := samples(y, lastY, halfY)
		mix := func(plane []byte) byte {
			near, far := plane[nearY*m.CStride:], plane[farY*m.CStride:]
			return byte((9*int(near[nearX]) + 3*int(near[farX]) + 3*int(far[nearX]) + int(far[farX]) + 8) >> 4)
		}
		return toRGB(luma, mix(m.Cb), mix(m.Cr))
	}
}

// recolour converts a row of width pixels between grey and RGB, in place. The row must have room for either form.
// Grey is the luma of ITU-R 601.
func recolour(row []byte, width, from, to int) {
	switch {
	case from == 3 && to == 1:
		for x := range width {
			row[x] = byte((19595*int(row[x]) + 38470*int(row[width+x]) + 7471*int(row[2*width+x]) + 1<<15) >> 16)
		}
	case from == 1 && to == 3:
		copy(row[width:], row[:width])
		copy(row[2*width:], row[:width])
	}
}
