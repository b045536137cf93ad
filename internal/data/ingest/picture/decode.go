// Package picture decodes and resizes images. It must never use floating point, so that a file gives the same bytes
// on every machine.
package picture

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"image/color"
	"image/jpeg"
	"image/png"
	"io"
)

// maxPixels is the largest number of pixels that one image file may have.
const maxPixels = 1 << 27

// A Shape is the size of an image that is stored channel by channel, and row by row within a channel.
type Shape struct{ Channels, Height, Width int }

// Bytes returns the number of values in an image.
func (s Shape) Bytes() int { return s.Channels * s.Height * s.Width }

// Kind returns the name of the image format that a file's first bytes show, or "" for any other file. Of these
// formats, only PNG and JPEG can be decoded.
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
	case at(4, "ftyphei"), at(4, "ftypmif1"), at(4, "ftypavif"):
		return "HEIF"
	}
	return ""
}

// Measure reads the header of an image file, and returns the shape of the image as a viewer would show it. The shape
// has 1 channel for a grey image, and otherwise 3.
func Measure(r *bufio.Reader) (Shape, error) {
	const pngColourType, pngHasColour = 25, 2
	head, _ := r.Peek(pngColourType + 1) // If this fails, the decoder reports the same error.
	kind, decode, grey := Kind(head), jpeg.DecodeConfig, false
	switch kind {
	case "JPEG":
	case "PNG":
		decode, grey = png.DecodeConfig, len(head) > pngColourType && head[pngColourType]&pngHasColour == 0
	case "":
		return Shape{}, ErrNotImage
	default:
		return Shape{}, fmt.Errorf("the file is a %s image, and only PNG and JPEG are read", kind)
	}
	turn, whole := readOrientation(kind, r)
	config, err := decode(whole)
	if err != nil {
		return Shape{}, undecodable(kind, err)
	} else if pixels := int64(config.Width) * int64(config.Height); pixels < 1 || pixels > maxPixels {
		return Shape{}, fmt.Errorf("the file claims %d x %d pixels, and an image must have 1 to %d",
			config.Height, config.Width, maxPixels)
	}
	if palette, ok := config.ColorModel.(color.Palette); ok {
		grey = isGrey(palette)
	} else if config.ColorModel == color.GrayModel {
		grey = true
	}
	height, width := turn.size(config.Height, config.Width)
	if grey {
		return Shape{1, height, width}, nil
	}
	return Shape{3, height, width}, nil
}

// ErrNotImage is Measure's error for a file in no format that Kind knows.
var ErrNotImage = errors.New("the file is not an image")

func undecodable(kind string, cause error) error {
	return fmt.Errorf("the file cannot be decoded as a %s image (%w)", kind, cause)
}

func isGrey(palette color.Palette) bool {
	for _, c := range palette {
		if c := straight(c); c.R != c.G || c.G != c.B {
			return false
		}
	}
	return true
}

// Decode decodes an image file that Measure has accepted into dst, resized to a shape with 1 or 3 channels. The
// result is what a viewer shows: the image is rotated as its EXIF data says, and blended onto a background.
func Decode(dst []byte, to Shape, r *bufio.Reader) error {
	head, _ := r.Peek(8)
	kind, decode := Kind(head), jpeg.Decode
	if kind == "PNG" {
		decode = png.Decode
	}
	turn, whole := readOrientation(kind, r)
	img, err := decode(whole)
	if err == nil {
		_, err = io.Copy(io.Discard, r) // Reading to the end makes an archive verify the file's checksum.
	}
	if err != nil {
		return undecodable(kind, err)
	}
	stored := img.Bounds()
	height, width := turn.size(stored.Dy(), stored.Dx())
	fit(dst, to, Shape{3, height, width}, rgbRows(turn.apply(shown(img), height, width), width))
	return nil
}
