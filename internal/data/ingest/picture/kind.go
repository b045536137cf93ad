package picture

import (
	"bytes"
	"image"
	"image/gif"
	"image/jpeg"
	"image/png"
	"io"
	"regexp"

	"golang.org/x/image/bmp"
	"golang.org/x/image/tiff"
	"golang.org/x/image/webp"
)

// Readable lists the formats that this package decodes, for use in messages.
const Readable = "PNG, JPEG, WebP, TIFF, BMP, GIF or PPM"

// A codec decodes one format of image file.
type codec struct {
	config func(io.Reader) (image.Config, error)
	decode func(io.Reader) (image.Image, error)
	// pixelsPerByte bounds how many pixels one byte of a file can describe. A header that claims more is forged.
	pixelsPerByte int
}

// deflateRatio is the most bytes to which one byte of deflated data can grow.
const deflateRatio = 1032

// codecs holds the codec of each format that Kind names and that can be decoded. WebP and TIFF can describe a blank
// image of any size in a few bytes, so they are held to the bound of a PNG with one bit for each pixel.
var codecs = map[string]codec{
	"PNG":  {png.DecodeConfig, png.Decode, 8 * deflateRatio},
	"JPEG": {jpeg.DecodeConfig, jpeg.Decode, 8 * 64}, // Each block of 64 pixels takes at least one bit.
	"WebP": {webp.DecodeConfig, decodeWebP, 8 * deflateRatio},
	"TIFF": {tiff.DecodeConfig, decodeTIFF, 8 * deflateRatio},
	"BMP":  {bmp.DecodeConfig, bmp.Decode, 8},
	"GIF":  {gif.DecodeConfig, decodeGIF, 4096},
	"PPM":  {netpbmConfig, decodeNetpbm, 8},
}

// netpbmStart matches the start of a PBM, PGM or PPM file. It is strict enough to pass over a table whose first cell
// is P1 or P5.
var netpbmStart = regexp.MustCompile(`^(P[1-6]\s*\n\s*(#.*\n\s*)*\d+\s+\d+\s|P[56] \d+ \d+\s(255|65535)\s)`)

// Kind returns the name of the image format that a file's first bytes show, or "" for any other file. HEIF, JPEG XL
// and BigTIFF are recognised, but cannot be decoded.
func Kind(head []byte) string {
	at := func(offset int, mark string) bool {
		return bytes.HasPrefix(head[min(offset, len(head)):], []byte(mark))
	}
	switch {
	case at(0, "\x89PNG\r\n\x1a\n"):
		return "PNG"
	case at(0, "\xff\xd8\xff"):
		return "JPEG"
	case at(0, "GIF87a"), at(0, "GIF89a"):
		return "GIF"
	case at(0, "RIFF") && at(8, "WEBP"):
		return "WebP"
	case at(0, "BM") && at(6, "\x00\x00\x00\x00"):
		return "BMP"
	case at(0, "II*\x00"), at(0, "MM\x00*"):
		return "TIFF"
	case at(0, "II+\x00"), at(0, "MM\x00+"):
		return "BigTIFF"
	case at(0, "P") && netpbmStart.Match(head):
		return "PPM"
	case at(4, "ftyphei"), at(4, "ftypmif1"), at(4, "ftypavif"):
		return "HEIF"
	case at(4, "JXL \r\n"):
		return "JPEG XL"
	}
	return ""
}
