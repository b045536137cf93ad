// Package npy reads NumPy's .npy files row by row. It must never evaluate a header or load a pickle, because either
// would run a stranger's code.
package npy

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/assay/assay/internal/engine/codec"
)

const (
	magic     = "\x93NUMPY"
	maxHeader = 1 << 16
	maxAxes   = 9
	maxString = 1 << 10 // the most characters in one string value
)

// Is reports whether a file with these first bytes is an .npy file.
func Is(head []byte) bool { return bytes.HasPrefix(head, []byte(magic)) }

// A Type is the type of an array's values.
type Type struct {
	kind      byte // NumPy's letter: b, i, u, f, S or U
	size      int  // in bytes
	bigEndian bool
}

// IsByte reports whether the type is uint8.
func (t Type) IsByte() bool { return t.kind == 'u' && t.size == 1 }

// IsFloat reports whether the type is a floating-point type.
func (t Type) IsFloat() bool { return t.kind == 'f' }

// IsText reports whether the values are strings.
func (t Type) IsText() bool { return t.kind == 'S' || t.kind == 'U' }

func (t Type) String() string {
	if name, ok := map[byte]string{'i': "int", 'u': "uint", 'f': "float"}[t.kind]; ok {
		return name + strconv.Itoa(8*t.size)
	} else if t.IsText() {
		return "text"
	}
	return "bool"
}

func (t Type) bits(raw []byte) (bits uint64) {
	for i, b := range raw {
		if t.bigEndian {
			bits = bits<<8 | uint64(b)
		} else {
			bits |= uint64(b) << (8 * i)
		}
	}
	return bits
}

// Number returns value i of a row of numbers or booleans.
func (t Type) Number(row []byte, i int) float64 {
	bits := t.bits(row[i*t.size:][:t.size])
	switch unused := 64 - 8*t.size; {
	case t.kind == 'i':
		return float64(int64(bits<<unused) >> unused)
	case t.kind == 'u':
		return float64(bits)
	case t.kind == 'b':
		return float64(min(bits, 1))
	case t.size == 2:
		return codec.Half(uint16(bits))
	case t.size == 4:
		return float64(math.Float32frombits(uint32(bits)))
	}
	return math.Float64frombits(bits)
}

// Text returns value i of a row of strings.
func (t Type) Text(row []byte, i int) string {
	raw := row[i*t.size:][:t.size]
	if t.kind == 'U' {
		var text []byte
		for ; len(raw) > 0; raw = raw[4:] {
			text = utf8.AppendRune(text, rune(t.bits(raw[:4])))
		}
		raw = text
	}
	return strings.ToValidUTF8(string(bytes.TrimRight(raw, "\x00")), "\ufffd")
}

// The header of an .npy file is a Python dictionary with these three keys, in any order.
var (
	typeEntry  = regexp.MustCompile(`['"]descr['"]\s*:\s*(?:['"]([<>|=]?)([a-zA-Z])(\d*)([^'"]*)['"]|\[)`)
	orderEntry = regexp.MustCompile(`['"]fortran_order['"]\s*:\s*(True|False)`)
	shapeEntry = regexp.MustCompile(`['"]shape['"]\s*:\s*\(([\d\s,L]*)\)`)
)

type header struct {
	Type
	Shape   []int
	fortran bool
	start   int64 // the offset of the first value in the file
}

func readHeader(r io.Reader) (h header, err error) {
	var lead [12]byte
	if _, err := io.ReadFull(r, lead[:10]); err != nil || !Is(lead[:]) {
		return h, errors.New("the file is not a NumPy array")
	}
	h.start = 10
	if version := lead[6]; version == 2 || version == 3 {
		h.start = 12
		_, err = io.ReadFull(r, lead[10:])
	} else if version != 1 {
		return h, fmt.Errorf("the file has version %d of the .npy format, and 1 to 3 are read", version)
	}
	length := binary.LittleEndian.Uint32(lead[8:])
	if length > maxHeader {
		return h, fmt.Errorf("the file claims a header of %d bytes, and the limit is %d", length, maxHeader)
	}
	text := make([]byte, length)
	if _, more := io.ReadFull(r, text); err != nil || more != nil {
		return h, errors.New("the file is cut off inside its header; save or download it again")
	}
	h.start += int64(length)
	return h, h.parse(string(text))
}

func (h *header) parse(text string) error {
	kind, order := typeEntry.FindStringSubmatch(text), orderEntry.FindStringSubmatch(text)
	shape := shapeEntry.FindStringSubmatch(text)
	switch {
	case kind == nil || order == nil || shape == nil:
		return fmt.Errorf("the array's header is damaged: %.100q", text)
	case kind[2] == "":
		return errors.New("the file holds records with named fields; save plain arrays, or a CSV file")
	case kind[2] == "O":
		return errors.New("the file holds pickled Python objects, which are never loaded; " +
			"convert it with astype(np.float32), or astype(str) for labels")
	}
	h.kind, h.bigEndian, h.fortran = kind[2][0], kind[1] == ">", order[1] == "True"
	h.size, _ = strconv.Atoi(kind[3]) // A failure gives a size that is refused below.
	switch name := kind[2] + kind[3] + kind[4]; {
	case slices.Contains([]string{"b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"}, name):
	case !h.IsText() || h.size < 1 || h.size > maxString:
		return fmt.Errorf("the array's dtype, %.20s, is not read; convert it with astype(np.float32)", name)
	case h.kind == 'U':
		h.size *= 4
	}
	values := 1.0 // The product is a float, so that it cannot wrap around.
	for _, field := range strings.FieldsFunc(shape[1], func(r rune) bool { return r < '0' || r > '9' }) {
		n, _ := strconv.Atoi(field) // An overflow gives the largest int, which is refused below.
		h.Shape, values = append(h.Shape, n), values*float64(n)
	}
	if len(h.Shape) == 0 || len(h.Shape) > maxAxes || values < 1 || values > 1<<48 {
		return fmt.Errorf("the file claims the shape (%.100s), and an array must have 1 to 2^48 values on 1 to %d axes",
			shape[1], maxAxes)
	}
	return nil
}
