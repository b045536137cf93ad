// Package charset gives text one spelling: UTF-8 without a byte-order mark, with a line feed
// at the end of a line. It never guesses among the legacy encodings, which all look alike.
package charset

import (
	"bufio"
	"bytes"
	"fmt"
	"io"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
	"golang.org/x/text/transform"
)

// Check reports whether an encoding has this name.
func Check(name string) error {
	if _, err := htmlindex.Get(name); err != nil {
		return fmt.Errorf("charset is %q, and must name an encoding, such as windows-1252, shift_jis or gbk", name)
	}
	return nil
}

// wide returns the encoding of text in UTF-16 or UTF-32 that starts so, and otherwise nil.
func wide(head []byte) encoding.Encoding {
	var zeros [2]int
	for i, b := range head {
		if b == 0 {
			zeros[i%2]++
		}
	}
	starts := func(mark string) bool { return bytes.HasPrefix(head, []byte(mark)) }
	// Without a mark, UTF-16 shows by the zero in one half of most characters.
	switch most := len(head) / 4; {
	case starts("\xff\xfe\x00\x00"), starts("\x00\x00\xfe\xff"):
		return utf32.UTF32(utf32.LittleEndian, utf32.UseBOM)
	case starts("\xff\xfe"), starts("\xfe\xff"), zeros[1] > most && zeros[0] <= most/16:
		return unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)
	case zeros[0] > most && zeros[1] <= most/16:
		return unicode.UTF16(unicode.BigEndian, unicode.UseBOM)
	}
	return nil
}

// Decode returns the text of r. A byte-order mark beats name, which may be empty. Without
// either, bytes that are not UTF-8 pass through as they are.
func Decode(r *bufio.Reader, name string) io.Reader {
	head, err := r.Peek(512)
	var text io.Reader = r
	if err != nil { // Peek has taken the error from the stream
		text = io.MultiReader(r, failing{err})
	}
	if bytes.HasPrefix(head, []byte("\xef\xbb\xbf")) {
		_, _ = r.Discard(3) // they are in the buffer
	} else if e := wide(head); e != nil {
		text = e.NewDecoder().Reader(text)
	} else if e, err := htmlindex.Get(name); err == nil && e != unicode.UTF8 {
		text = e.NewDecoder().Reader(text)
	}
	return transform.NewReader(text, new(lineEnds))
}

type failing struct{ err error }

func (f failing) Read([]byte) (int, error) { return 0, f.err }

// Sample decodes the first bytes of a file.
func Sample(head []byte) []byte {
	text, _ := io.ReadAll(Decode(bufio.NewReader(bytes.NewReader(head)), "")) // decoders replace what they cannot read
	return text
}

// lineEnds turns CR LF, and CR alone, into LF.
type lineEnds struct{ afterReturn bool }

func (l *lineEnds) Reset() { l.afterReturn = false }

func (l *lineEnds) Transform(dst, src []byte, _ bool) (written, read int, err error) {
	if len(src) > len(dst) {
		src, err = src[:len(dst)], transform.ErrShortDst
	}
	if !l.afterReturn && bytes.IndexByte(src, '\r') < 0 {
		return copy(dst, src), len(src), err
	}
	for _, b := range src {
		repeat := b == '\n' && l.afterReturn
		if l.afterReturn = b == '\r'; l.afterReturn {
			b = '\n'
		}
		if !repeat {
			dst[written] = b
			written++
		}
	}
	return written, len(src), err
}
