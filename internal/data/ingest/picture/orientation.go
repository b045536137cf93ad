package picture

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"
)

// An orientation is the EXIF code, from 1 to 8, for how the stored pixels are mirrored and rotated for display.
type orientation uint16

const upright orientation = 1

// maxHeaderBytes bounds how much of a file is searched for its EXIF data, and so held in memory.
const maxHeaderBytes = 4 << 20

// size returns the height and the width of an image as it is shown.
func (o orientation) size(height, width int) (int, int) {
	if o >= 5 {
		return width, height
	}
	return height, width
}

// apply returns a reader of the image as it is displayed. height and width are those of the displayed image.
func (o orientation) apply(stored pixelReader, height, width int) pixelReader {
	if o == upright {
		return stored
	}
	mirrorX, mirrorY := o == 2 || o == 3 || o == 6 || o == 7, o == 3 || o == 4 || o == 7 || o == 8
	return func(x, y int) (r, g, b byte) {
		if mirrorX {
			x = width - 1 - x
		}
		if mirrorY {
			y = height - 1 - y
		}
		if o >= 5 {
			x, y = y, x
		}
		return stored(x, y)
	}
}

// readOrientation finds the EXIF orientation in the header of a PNG or JPEG file. It also returns a reader of the
// whole file, including the bytes that it consumed. As in a viewer, absent or damaged EXIF data leaves the image
// upright.
func readOrientation(kind string, r *bufio.Reader) (orientation, io.Reader) {
	var header bytes.Buffer
	next := func(n int64) []byte {
		start := header.Len()
		if n < 0 || int64(start)+n > maxHeaderBytes {
			return nil
		}
		if _, err := io.CopyN(&header, r, n); err != nil {
			return nil // The decoder will report the same error.
		}
		return header.Bytes()[start:]
	}
	find := jpegExif
	if kind == "PNG" {
		find = pngExif
	}
	return exifOrientation(find(next)), io.MultiReader(&header, r)
}

// jpegExif returns the content of a JPEG file's EXIF segment. next returns the file's next bytes, or nil at its end.
func jpegExif(next func(n int64) []byte) []byte {
	const app1, startOfScan = 0xe1, 0xda
	next(2) // Skip the start-of-image marker.
	for {
		marker := next(2)
		for len(marker) == 2 && marker[0] == 0xff && marker[1] == 0xff { // A marker may be padded with 0xff bytes.
			marker = append([]byte{0xff}, next(1)...)
		}
		if len(marker) < 2 || marker[0] != 0xff || marker[1] == startOfScan {
			return nil
		}
		length := next(2)
		if length == nil {
			return nil
		}
		segment := next(int64(binary.BigEndian.Uint16(length)) - 2)
		exif, isExif := bytes.CutPrefix(segment, []byte("Exif\x00\x00"))
		if segment == nil || isExif && marker[1] == app1 {
			return exif
		}
	}
}

// pngExif returns the content of a PNG file's EXIF chunk. next returns the file's next bytes, or nil at its end.
func pngExif(next func(n int64) []byte) []byte {
	const signatureBytes, checksumBytes = 8, 4
	next(signatureBytes)
	for {
		head := next(8)
		if head == nil || string(head[4:]) == "IDAT" {
			return nil
		}
		chunk := next(int64(binary.BigEndian.Uint32(head)) + checksumBytes)
		if chunk == nil || string(head[4:]) == "eXIf" {
			return chunk
		}
	}
}

// exifOrientation reads the orientation tag from EXIF data, which is laid out like a TIFF file.
func exifOrientation(exif []byte) orientation {
	const headerBytes, entryBytes, orientationTag, shortType = 8, 12, 0x0112, 3
	if len(exif) < headerBytes {
		return upright
	}
	var order binary.ByteOrder = binary.BigEndian
	if exif[0] == 'I' {
		order = binary.LittleEndian
	}
	directory := int64(order.Uint32(exif[4:]))
	if directory+2 > int64(len(exif)) {
		return upright
	}
	count, entries := order.Uint16(exif[directory:]), exif[directory+2:]
	for ; count > 0 && len(entries) >= entryBytes; count, entries = count-1, entries[entryBytes:] {
		value := order.Uint16(entries[8:])
		isOrientation := order.Uint16(entries) == orientationTag && order.Uint16(entries[2:]) == shortType
		if isOrientation && value >= 1 && value <= 8 {
			return orientation(value)
		}
	}
	return upright
}
