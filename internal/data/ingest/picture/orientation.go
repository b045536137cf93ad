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

// readOrientation finds the EXIF orientation in the header of a PNG or JPEG file. It also returns the bytes that it
// consumed. As in a viewer, absent or damaged EXIF data leaves the image upright.
func readOrientation(kind string, r *bufio.Reader) (orientation, []byte) {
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
	turn := exifOrientation(find(next))
	return turn, header.Bytes()
}

// jpegExif returns the content of a JPEG file's EXIF segment. next returns the file's next bytes, or nil at its end.
// It reads all the segments that precede the pixels.
func jpegExif(next func(n int64) []byte) (found []byte) {
	const app1, startOfScan = 0xe1, 0xda
	next(2) // Skip the start-of-image marker.
	for {
		marker := next(2)
		for len(marker) == 2 && marker[0] == 0xff && marker[1] == 0xff { // A marker may be padded with 0xff bytes.
			marker = append([]byte{0xff}, next(1)...)
		}
		if len(marker) < 2 || marker[0] != 0xff || marker[1] == startOfScan {
			return found
		}
		length := next(2)
		if length == nil {
			return found
		}
		segment := next(int64(binary.BigEndian.Uint16(length)) - 2)
		exif, isExif := bytes.CutPrefix(segment, []byte("Exif\x00\x00"))
		if segment == nil {
			return found
		} else if isExif && marker[1] == app1 && found == nil {
			found = exif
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

// exifOrientation reads the orientation tag from a TIFF file, or from EXIF data, which is laid out in the same way.
func exifOrientation(exif []byte) orientation {
	const orientationTag = 0x0112
	if value := tiffTag(exif, orientationTag); value >= 1 && value <= 8 {
		return orientation(value)
	}
	return upright
}

// tiffEntryBytes is the size of one entry in a directory of a TIFF file.
const tiffEntryBytes = 12

// tiffDirectory returns the entries that describe the first image of a TIFF file, and whether another image follows.
func tiffDirectory(file []byte) (entries []byte, order binary.ByteOrder, hasNext bool) {
	const headerBytes = 8
	if len(file) < headerBytes {
		return nil, nil, false
	}
	order = binary.BigEndian
	if file[0] == 'I' {
		order = binary.LittleEndian
	}
	directory := int64(order.Uint32(file[4:]))
	if directory+2 > int64(len(file)) {
		return nil, nil, false
	}
	size, rest := tiffEntryBytes*int(order.Uint16(file[directory:])), file[directory+2:]
	return rest[:min(size, len(rest))], order, size+4 <= len(rest) && order.Uint32(rest[size:]) != 0
}

// tiffTag returns the 16-bit value of a tag of a TIFF file's first image, or 0 if there is none.
func tiffTag(file []byte, tag uint16) uint16 {
	const shortType = 3
	entries, order, _ := tiffDirectory(file)
	for ; len(entries) >= tiffEntryBytes; entries = entries[tiffEntryBytes:] {
		if order.Uint16(entries) == tag && order.Uint16(entries[2:]) == shortType {
			return order.Uint16(entries[8:])
		}
	}
	return 0
}
