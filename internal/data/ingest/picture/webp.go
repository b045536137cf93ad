package picture

import (
	"bytes"
	"image"
	"image/color"
	"io"

	"golang.org/x/image/riff"
	"golang.org/x/image/webp"
)

// decodeWebP decodes a WebP file to RGB. Package webp returns a lossy file as an image.YCbCr, whose methods assume
// JPEG's range of 0 to 255. WebP uses video's range of 16 to 235, so those methods would wash the colours out.
func decodeWebP(r io.Reader) (image.Image, error) {
	img, err := webp.Decode(r)
	planes, isLossy := img.(*image.YCbCr)
	opacity := func(int, int) byte { return 255 }
	if m, hasAlpha := img.(*image.NYCbCrA); hasAlpha {
		planes, isLossy = &m.YCbCr, true
		opacity = func(x, y int) byte { return m.A[m.AOffset(x, y)] }
	}
	if err != nil || !isLossy {
		return img, err
	}
	converted, at := image.NewNRGBA(planes.Rect), fromYCbCr(planes, videoToRGB)
	for y := range planes.Rect.Dy() {
		for x := range planes.Rect.Dx() {
			r, g, b := at(x, y)
			converted.SetNRGBA(x, y, color.NRGBA{r, g, b, opacity(x, y)})
		}
	}
	return converted, nil
}

// videoToRGB converts a colour in the limited range of ITU-R 601. The coefficients have 16 fractional bits.
func videoToRGB(y, cb, cr byte) (r, g, b byte) {
	luma, blue, red := 76309*(int(y)-16)+1<<15, int(cb)-128, int(cr)-128
	clamp := func(value int) byte { return byte(min(max(value>>16, 0), 255)) }
	return clamp(luma + 104597*red), clamp(luma - 25675*blue - 53279*red), clamp(luma + 132201*blue)
}

// webpExif returns the content of a WebP file's EXIF chunk, or nil if it has none.
func webpExif(file []byte) []byte {
	_, chunks, err := riff.NewReader(bytes.NewReader(file))
	for err == nil {
		var id riff.FourCC
		var chunk io.Reader
		id, _, chunk, err = chunks.Next()
		if err == nil && string(id[:]) == "EXIF" {
			exif, _ := io.ReadAll(chunk) // As in a viewer, damaged EXIF data leaves the image upright.
			return bytes.TrimPrefix(exif, []byte("Exif\x00\x00"))
		}
	}
	return nil
}
