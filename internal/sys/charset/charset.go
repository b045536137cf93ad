// Package charset decodes text into one form: UTF-8 with no byte-order mark, and with line feeds as line endings.
// The package never guesses an encoding. Only a byte-order mark or the caller can name one.
package charset

import (
	"bufio"
	"bytes"
	"fmt"
	"io"

	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
	"golang.org/x/text/transform"
)

// Check returns an error unless name is the name of an encoding that Decode knows.
func Check(name string) error {
	if _, err := htmlindex.Get(name); err != nil {
		return fmt.Errorf("charset is %q, and must name an encoding, such as windows-1252, shift_jis or gbk", name)
	}
	return nil
}

// Text decodes a file or a line that a person saved, typed or piped in. A byte-order mark selects the encoding and is
// removed. Without a mark, the bytes are taken as UTF-8 and are not validated.
func Text(data []byte) string { return TextIn(data, "") }

// TextIn is like Text, but decodes data that has no byte-order mark from the named encoding. The name may be empty.
func TextIn(data []byte, name string) string {
	// Reading cannot fail, because the data is in memory and the decoders replace what they cannot decode.
	text, _ := io.ReadAll(Decode(bufio.NewReader(bytes.NewReader(data)), name))
	return string(text)
}

// Decode returns a reader of the text in r. A byte-order mark overrides the named encoding, and the name may be empty.
// With neither a mark nor a name, bytes that are not valid UTF-8 pass through unchanged.
func Decode(r *bufio.Reader, name string) io.Reader {
	var unmarked transform.Transformer = transform.Nop
	if e, err := htmlindex.Get(name); err == nil && e != unicode.UTF8 {
		unmarked = e.NewDecoder()
	}
	decoder := unicode.BOMOverride(unmarked)

	// BOMOverride does not know UTF-32, and would take its little-endian mark for that of UTF-16.
	mark, err := r.Peek(4)
	if string(mark) == "\xff\xfe\x00\x00" || string(mark) == "\x00\x00\xfe\xff" {
		decoder = utf32.UTF32(utf32.LittleEndian, utf32.UseBOM).NewDecoder()
	}
	var encoded io.Reader = r
	if err != nil { // Peek has consumed the stream's error, which the caller must still get.
		encoded = io.MultiReader(r, errorReader{err})
	}
	return transform.NewReader(transform.NewReader(encoded, decoder), new(lineEndings))
}

// An errorReader fails every read with its error.
type errorReader struct{ err error }

func (r errorReader) Read([]byte) (int, error) { return 0, r.err }

// lineEndings is a transform.Transformer that turns CR LF, and CR alone, into LF.
type lineEndings struct{ afterReturn bool }

func (l *lineEndings) Reset() { l.afterReturn = false }

func (l *lineEndings) Transform(dst, src []byte, _ bool) (written, read int, err error) {
	if len(src) > len(dst) {
		src, err = src[:len(dst)], transform.ErrShortDst
	}
	if !l.afterReturn && bytes.IndexByte(src, '\r') < 0 {
		return copy(dst, src), len(src), err
	}
	for _, b := range src {
		endsCRLF := b == '\n' && l.afterReturn
		l.afterReturn = b == '\r'
		if l.afterReturn {
			b = '\n'
		}
		if !endsCRLF {
			dst[written] = b
			written++
		}
	}
	return written, len(src), err
}
