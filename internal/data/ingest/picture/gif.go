package picture

import (
	"bytes"
	"image"
	"image/color"
	"image/gif"
	"io"
)

// decodeGIF decodes the first frame of a GIF file. That frame may cover only a part of the image, and the rest is then
// transparent.
func decodeGIF(r io.Reader) (image.Image, error) {
	var header bytes.Buffer
	config, err := gif.DecodeConfig(io.TeeReader(r, &header))
	if err != nil {
		return nil, err
	}
	frame, err := gif.Decode(io.MultiReader(&header, r))
	return canvas{frame, image.Rect(0, 0, config.Width, config.Height)}, err
}

// A canvas is a frame with a transparent margin.
type canvas struct {
	image.Image
	bounds image.Rectangle
}

func (c canvas) Bounds() image.Rectangle { return c.bounds }

func (c canvas) At(x, y int) color.Color {
	if !image.Pt(x, y).In(c.Image.Bounds()) {
		return color.Transparent
	}
	return c.Image.At(x, y)
}
