package picture

import (
	"image"
	"image/color"
)

// A rowReader writes row y of an image into dst, one channel after another.
type rowReader func(dst []byte, y int)

// rgbRows reads an image as red, green and blue. Transparency is dropped, as by Pillow's
// convert("RGB"), and 16 bits keep their upper 8.
func rgbRows(img image.Image) rowReader {
	var at func(x, y int) (r, g, b byte)
	switch m := img.(type) {
	case *image.Gray:
		at = func(x, y int) (r, g, b byte) { v := m.Pix[y*m.Stride+x]; return v, v, v }
	case *image.RGBA: // only opaque images are decoded as this
		at = func(x, y int) (r, g, b byte) { p := m.Pix[y*m.Stride+4*x:]; return p[0], p[1], p[2] }
	case *image.NRGBA:
		at = func(x, y int) (r, g, b byte) { p := m.Pix[y*m.Stride+4*x:]; return p[0], p[1], p[2] }
	case *image.YCbCr:
		at = fromYCbCr(m)
	default:
		at = func(x, y int) (r, g, b byte) { return straight(img.At(x, y)) }
	}
	width := img.Bounds().Dx()
	return func(dst []byte, y int) {
		for x := range width {
			dst[x], dst[width+x], dst[2*width+x] = at(x, y)
		}
	}
}

// straight returns a colour without multiplying it by its opacity.
func straight(c color.Color) (r, g, b byte) {
	switch c := c.(type) {
	case color.NRGBA:
		return c.R, c.G, c.B
	case color.NRGBA64:
		return byte(c.R >> 8), byte(c.G >> 8), byte(c.B >> 8)
	}
	r16, g16, b16, _ := c.RGBA()
	return byte(r16 >> 8), byte(g16 >> 8), byte(b16 >> 8)
}

// fromYCbCr interpolates chroma that is stored at half size, with weights of 3 to 1 on each
// halved axis. Other decoders do, and a model may meet their pixels later.
func fromYCbCr(m *image.YCbCr) func(x, y int) (r, g, b byte) {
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
			return color.YCbCrToRGB(luma, m.Cb[i], m.Cr[i])
		}
		nearX, farX := samples(x, lastX, halfX)
		nearY, farY := samples(y, lastY, halfY)
		mix := func(plane []byte) byte {
			near, far := plane[nearY*m.CStride:], plane[farY*m.CStride:]
			return byte((9*int(near[nearX]) + 3*int(near[farX]) + 3*int(far[nearX]) + int(far[farX]) + 8) >> 4)
		}
		return color.YCbCrToRGB(luma, mix(m.Cb), mix(m.Cr))
	}
}

// recolour turns a row of width pixels from one number of channels into another, in place.
// The row has room for either. Grey is the luma of ITU-R 601, and a second or a fourth
// channel is taken for transparency.
func recolour(row []byte, width, from, to int) {
	switch {
	case from >= 3 && to == 1:
		for x := range width {
			row[x] = byte((19595*int(row[x]) + 38470*int(row[width+x]) + 7471*int(row[2*width+x]) + 1<<15) >> 16)
		}
	case from <= 2 && to == 3:
		copy(row[width:], row[:width])
		copy(row[2*width:], row[:width])
	}
}
