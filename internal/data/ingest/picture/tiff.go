package picture

import (
	"bytes"
	"image"
	"io"

	"golang.org/x/image/tiff"
)

// decodeTIFF decodes the first image of a TIFF file. Package tiff ignores whether a fax-compressed file calls its
// zeros white or black, and so gives the negative of such a file as Pillow writes it.
func decodeTIFF(r io.Reader) (image.Image, error) {
	const compressionTag, group3, group4, photometricTag, blackIsZero = 259, 3, 4, 262, 1
	var held bytes.Buffer
	if _, err := io.Copy(&held, r); err != nil {
		return nil, err
	}
	file := held.Bytes()
	img, err := tiff.Decode(bytes.NewReader(file))
	compression := tiffTag(file, compressionTag)
	isNegative := (compression == group3 || compression == group4) && tiffTag(file, photometricTag) == blackIsZero
	if grey, ok := img.(*image.Gray); ok && isNegative {
		for i := range grey.Pix {
			grey.Pix[i] ^= 0xff
		}
	}
	return img, err
}
