// Package picture decodes and resizes images. It must never use floating point, so that a file gives the same bytes
// on every machine.
package picture

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"image"
	"image/color"
	"io"
	"slices"
)

const (
	// maxPixels is the largest number of pixels that one image file may have.
	maxPixels = 1 << 27
	// trustedPixels is the largest number of pixels that is allocated without comparing it with the file's size.
	trustedPixels = 1 << 22
	// maxHeldBytes is the size of the largest TIFF or WebP file. These files are held in memory whole, because their
	// descriptions may lie at their end.
	maxHeldBytes = 256 << 20
	// headBytes is how much of a file's start is examined to tell its format.
	headBytes = 1 << 10
)

// A Shape is the size of an image that is stored channel by channel, and row by row within a channel.
type Shape struct{ Channels, Height, Width int }

// Bytes returns the number of values in an image.
func (s Shape) Bytes() int { return s.Channels * s.Height * s.Width }

// A Header is what an image file says about itself.
type Header struct {
	// Shape is that of the image as a viewer would show it. It has 1 channel for a grey image, and otherwise 3.
	Shape
	Deep     bool // The samples have 16 bits.
	HasPages bool // The file is an animation, or has several pages. Only the first image is decoded.
}

// ErrNotImage is the error for a file in no format that Kind knows.
var ErrNotImage = errors.New("the file is not an image")

// An imageFile is an image file whose format and orientation are known, and which can be read once.
type imageFile struct {
	codec
	kind string
	turn orientation
	// head is the start of the file, and the whole of a TIFF or WebP file.
	head    []byte
	content io.Reader // the whole file, including head
}

func open(r *bufio.Reader) (f imageFile, err error) {
	head, _ := r.Peek(headBytes) // If this fails, the decoder reports the same error.
	f = imageFile{kind: Kind(head), turn: upright, head: bytes.Clone(head), content: r}
	f.codec = codecs[f.kind]
	switch f.kind {
	case "":
		return f, ErrNotImage
	case "PNG", "JPEG":
		var consumed []byte
		f.turn, consumed = readOrientation(f.kind, r)
		following, _ := r.Peek(pngColourType + 1)
		f.head = slices.Concat(consumed, following)
		f.content = io.MultiReader(bytes.NewReader(consumed), r)
	case "TIFF", "WebP":
		f.head, err = io.ReadAll(io.LimitReader(r, maxHeldBytes+1))
		if len(f.head) > maxHeldBytes {
			return f, fmt.Errorf("the %s file has more than %d bytes, which is the limit", f.kind, maxHeldBytes)
		}
		f.content, f.turn = bytes.NewReader(f.head), exifOrientation(f.head)
		if f.kind == "WebP" {
			f.turn = exifOrientation(webpExif(f.head))
		}
	}
	if err != nil {
		return f, err
	}
	return f, f.refuseUnreadVariant()
}

// guard runs a decoder, and turns its error or panic into an error for the user.
func (f imageFile) guard(decode func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
		if err != nil {
			err = f.explain(err)
		}
	}()
	return decode()
}

// Measure reads the header of an image file. It refuses a size that is past the limit, or that the file is too short
// to hold, so that decoding a forged file allocates little.
func Measure(r *bufio.Reader) (Header, error) {
	f, err := open(r)
	if err != nil {
		return Header{}, err
	}
	content := &recorder{r: f.content, keeps: f.kind == "GIF"}
	var config image.Config
	if err := f.guard(func() (err error) {
		config, err = f.config(content)
		return err
	}); err != nil {
		return Header{}, err
	} else if err := f.checkSize(config, content); err != nil {
		return Header{}, err
	}
	if f.kind == "GIF" { // The first frame may have a palette of its own.
		content.keeps = false
		if err := f.guard(func() error {
			frame, err := f.decode(io.MultiReader(&content.kept, content))
			if err == nil {
				config.ColorModel = frame.ColorModel()
			}
			return err
		}); err != nil {
			return Header{}, err
		}
	}
	h := Header{Shape: Shape{Channels: 3}, Deep: isDeep(config.ColorModel), HasPages: f.hasPages()}
	h.Height, h.Width = f.turn.size(config.Height, config.Width)
	if f.isGrey(config.ColorModel) {
		h.Channels = 1
	}
	return h, nil
}

// A recorder is a reader that counts the bytes that pass through it, and can keep them too.
type recorder struct {
	r     io.Reader
	count int64
	keeps bool
	kept  bytes.Buffer
}

func (r *recorder) Read(p []byte) (int, error) {
	n, err := r.r.Read(p)
	r.count += int64(n)
	if r.keeps {
		r.kept.Write(p[:n])
	}
	return n, err
}

// These are the places in a PNG file of the bits in a sample, and of the colour type.
const pngDepth, pngColourType = 24, 25

// checkSize returns an error if a header claims more pixels than the limit, or than the rest of the file could hold.
func (f imageFile) checkSize(config image.Config, content *recorder) error {
	height, width := int64(config.Height), int64(config.Width)
	if min(height, width) < 1 || max(height, width) > maxPixels || height*width > maxPixels {
		return fmt.Errorf("the file claims %d x %d pixels, and an image must have 1 to %d", height, width, maxPixels)
	} else if height*width <= trustedPixels {
		return nil
	}
	least := height * width / int64(f.pixelsPerByte)
	if f.kind == "PNG" {
		samples := map[byte]int64{2: 3, 4: 2, 6: 4}[f.head[pngColourType]]
		least *= max(samples, 1) * int64(f.head[pngDepth])
	}
	if _, err := io.CopyN(io.Discard, content, max(least-content.count, 0)); errors.Is(err, io.EOF) {
		return fmt.Errorf("the file claims %d x %d pixels in only %d bytes, so it is cut off or forged",
			height, width, content.count)
	} else if err != nil {
		return err
	}
	return nil
}

func (f imageFile) isGrey(model color.Model) bool {
	const pngHasColour = 2
	palette, hasPalette := model.(color.Palette)
	for _, c := range palette {
		if c := straight(c); c.R != c.G || c.G != c.B {
			return false
		}
	}
	return hasPalette || model == color.GrayModel || model == color.Gray16Model ||
		f.kind == "PNG" && f.head[pngColourType]&pngHasColour == 0
}

// withImage decodes an image file that Measure has accepted, and calls use with the result.
func withImage(r *bufio.Reader, use func(image.Image, orientation)) error {
	f, err := open(r)
	if err != nil {
		return err
	}
	return f.guard(func() error {
		img, err := f.decode(f.content)
		if err == nil {
			_, err = io.Copy(io.Discard, r) // Reading to the end makes an archive verify the file's checksum.
		}
		if err == nil {
			use(img, f.turn)
		}
		return err
	})
}

// Decode decodes an image file that Measure has accepted into dst, resized to a shape with 1 or 3 channels. The
// result is what a viewer shows: the image is rotated as its EXIF data says, and blended onto a background. levels
// applies only to an image of 16 bits.
func Decode(dst []byte, to Shape, levels Levels, r *bufio.Reader) error {
	return withImage(r, func(img image.Image, turn orientation) {
		height, width := turn.size(img.Bounds().Dy(), img.Bounds().Dx())
		fit(dst, to, Shape{3, height, width}, rgbRows(turn.apply(shown(img, levels), height, width), width))
	})
}
