package picture

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"image"
	"image/color"
	"io"
)

// A netpbm reads a PBM, PGM or PPM file, for which Go's image libraries have no decoder. Such a file has a header of
// numbers in text, and then its samples as text or as bytes.
type netpbm struct {
	r *bufio.Reader
	// variant is the digit after the P: 1 to 3 for a bitmap, grey and colour in text, and 4 to 6 for those in bytes.
	variant              int
	width, height, white int
	pendingBits          byte  // what is left of the byte that a bitmap's row is being read from
	err                  error // the first failure, after which every read gives 0
}

func (n *netpbm) isBitmap() bool { return n.variant%3 == 1 }
func (n *netpbm) isColour() bool { return n.variant%3 == 0 }

func (n *netpbm) next() byte {
	b, err := n.r.ReadByte()
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	n.err = cmp.Or(n.err, err)
	return b
}

// firstDigit skips white space and comments, and returns the value of the digit that follows them.
func (n *netpbm) firstDigit() int {
	for inComment := false; n.err == nil; {
		switch b := n.next(); {
		case b == '#' || inComment:
			inComment = b != '\n' && b != '\r'
		case b >= '0' && b <= '9':
			return int(b - '0')
		case b > ' ':
			n.err = fmt.Errorf("%q stands where a number should", b)
		}
	}
	return 0
}

// number reads a whole number in text, and the one byte that ends it.
func (n *netpbm) number() int {
	value := n.firstDigit()
	for n.err == nil {
		b, err := n.r.ReadByte()
		if err != nil || b < '0' || b > '9' { // The file may end here. Any other failure recurs at the next read.
			break
		}
		value = 10*value + int(b-'0')
		if value > maxPixels {
			n.err = errors.New("a number is too large")
		}
	}
	return value
}

func readNetpbmHeader(r io.Reader) (*netpbm, error) {
	n := &netpbm{r: bufio.NewReader(r), white: 1}
	n.next() // Kind has checked the letter P and the digit after it.
	n.variant = int(n.next() - '0')
	n.width = n.number()
	n.height = n.number()
	if !n.isBitmap() {
		n.white = n.number()
	}
	if n.err == nil && (n.white < 1 || n.white >= 1<<16) {
		n.err = fmt.Errorf("the brightest value is %d, and must be 1 to 65535", n.white)
	}
	return n, n.err
}

func (n *netpbm) model() color.Model {
	switch {
	case n.isColour() && n.white > 255:
		return color.RGBA64Model
	case n.isColour():
		return color.RGBAModel
	case n.white > 255:
		return color.Gray16Model
	}
	return color.GrayModel
}

func netpbmConfig(r io.Reader) (image.Config, error) {
	n, err := readNetpbmHeader(r)
	return image.Config{ColorModel: n.model(), Width: n.width, Height: n.height}, err
}

// sample reads the next sample, which belongs to a pixel in column x.
func (n *netpbm) sample(x int) (value int) {
	switch {
	case n.variant == 1:
		value = 1 - n.firstDigit() // In a bitmap, 1 is black.
	case n.variant == 4:
		if x%8 == 0 {
			n.pendingBits = n.next()
		}
		value = 1 - int(n.pendingBits>>7)
		n.pendingBits <<= 1
	case n.variant <= 3:
		value = n.number()
	case n.white > 255:
		value = int(n.next()) << 8
		value |= int(n.next())
	default:
		value = int(n.next())
	}
	if n.err == nil && (value < 0 || value > n.white) {
		n.err = fmt.Errorf("a sample lies outside 0 to %d", n.white)
	}
	return value
}

// decodeNetpbm decodes a file whose size Measure has accepted. The pixels grow as they are read, so a file that is cut
// off takes little memory.
func decodeNetpbm(r io.Reader) (image.Image, error) {
	n, _ := readNetpbmHeader(r) // The loop below ends at once if this has failed.
	samples, deep := 1, n.white > 255
	if n.isColour() {
		samples = 3
	}
	var pixels []byte
	store := func(value int) {
		if deep {
			scaled := (value*0xffff + n.white/2) / n.white
			pixels = append(pixels, byte(scaled>>8), byte(scaled))
		} else {
			pixels = append(pixels, byte((value*0xff+n.white/2)/n.white))
		}
	}
	for i := 0; i < n.width*n.height && n.err == nil; i++ {
		for range samples {
			store(n.sample(i % n.width))
		}
		if n.isColour() {
			store(n.white) // The pixel is opaque.
		}
	}
	bounds, stride := image.Rect(0, 0, n.width, n.height), len(pixels)/max(n.height, 1)
	switch n.model() {
	case color.RGBA64Model:
		return &image.RGBA64{Pix: pixels, Stride: stride, Rect: bounds}, n.err
	case color.RGBAModel:
		return &image.RGBA{Pix: pixels, Stride: stride, Rect: bounds}, n.err
	case color.Gray16Model:
		return &image.Gray16{Pix: pixels, Stride: stride, Rect: bounds}, n.err
	}
	return &image.Gray{Pix: pixels, Stride: stride, Rect: bounds}, n.err
}
