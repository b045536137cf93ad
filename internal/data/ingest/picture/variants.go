package picture

import (
	"bytes"
	"errors"
	"fmt"
	"image/jpeg"
	"strings"

	"golang.org/x/image/bmp"
	"golang.org/x/image/tiff"
)

// This file tells a valid image of a variant that the decoders lack from a damaged one, since their remedies differ.

// conversion is the advice for an image that cannot be decoded although it is valid.
const conversion = `save it as PNG, for example with ImageMagick's "mogrify -format png FILE", and remove the original`

// A VariantError is the error for a valid file that this package cannot decode. Its message says how to convert it.
type VariantError struct{ kind, variant string }

func (e VariantError) Error() string {
	return fmt.Sprintf("the file is a valid %s image, but of a kind that Assay cannot decode (%s); %s",
		e.kind, e.variant, conversion)
}

// refuseUnreadVariant returns an error for a valid file that its decoder would misread, or would call damaged.
func (f imageFile) refuseUnreadVariant() error {
	const planarConfigurationTag, samplesPerPixelTag, separatePlanes = 284, 277, 2
	const webpFlags, webpAnimated = 20, 2
	switch {
	case f.decode == nil:
		return VariantError{f.kind, "it reads " + Readable}
	case f.kind == "TIFF" && tiffTag(f.head, planarConfigurationTag) == separatePlanes &&
		tiffTag(f.head, samplesPerPixelTag) > 1:
		return VariantError{f.kind, "its colours are in separate planes"}
	case f.kind == "WebP" && len(f.head) > webpFlags && string(f.head[12:16]) == "VP8X" &&
		f.head[webpFlags]&webpAnimated != 0:
		return VariantError{f.kind, "an animation"}
	}
	return nil
}

// explain words a decoder's error for the user.
func (f imageFile) explain(cause error) error {
	if feature, ok := errors.AsType[jpeg.UnsupportedError](cause); ok {
		return VariantError{f.kind, "because of its " + string(feature)}
	} else if feature, ok := errors.AsType[tiff.UnsupportedError](cause); ok {
		return VariantError{f.kind, "because of its " + string(feature)}
	} else if errors.Is(cause, bmp.ErrUnsupported) {
		return VariantError{f.kind, "it is compressed, or has an unusual header or depth"}
	} else if f.kind == "JPEG" && isRestartFault(cause) && isProgressive(f.head) {
		return VariantError{f.kind, "progressive, with restart markers"}
	}
	return fmt.Errorf("the file cannot be decoded as a %s image (%w)", f.kind, cause)
}

// isRestartFault reports whether the JPEG decoder has met a marker among the coded pixels, or missed one. Package jpeg
// miscounts the blocks between restart markers in a progressive file with subsampled colour, and then fails so.
func isRestartFault(cause error) bool {
	problem, ok := errors.AsType[jpeg.FormatError](cause)
	return ok && (strings.Contains(string(problem), "0xff00") || strings.Contains(string(problem), "RST"))
}

// isProgressive reports whether the header of a JPEG file declares progressive scans with restart markers.
func isProgressive(head []byte) bool {
	return bytes.Contains(head, []byte("\xff\xc2\x00\x11")) && bytes.Contains(head, []byte("\xff\xdd\x00\x04"))
}

// hasPages reports whether a file says that it holds more than one image.
func (f imageFile) hasPages() bool {
	if f.kind == "TIFF" {
		_, _, hasNext := tiffDirectory(f.head)
		return hasNext
	}
	return f.kind == "GIF" && bytes.Contains(f.head, []byte("NETSCAPE2.0")) // This extension makes an animation loop.
}
