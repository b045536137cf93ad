package charset

import (
	"bufio"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"
)

func TestTextIn(t *testing.T) {
	for _, c := range []struct{ name, data, encoding, want string }{
		{"empty", "", "", ""},
		{"one byte", "a", "", "a"},
		{"line endings", "a\r\nb\rc\n", "", "a\nb\nc\n"},
		{"invalid UTF-8 is kept", "\xe9t\xe9", "utf-8", "\xe9t\xe9"},
		{"UTF-8 mark", "\ufeffé\xff", "", "é\xff"},
		{"UTF-16 marks, little-endian", "\xff\xfe\xe9\x00", "", "é"},
		{"UTF-16 marks, big-endian", "\xfe\xff\x00\xe9", "", "é"},
		{"UTF-32 marks, little-endian", "\xff\xfe\x00\x00\xe9\x00\x00\x00", "", "é"},
		{"UTF-32 marks, big-endian", "\x00\x00\xfe\xff\x00\x00\x00\xe9", "", "é"},
		{"UTF-16 is not guessed", "a\x00b\x00", "", "a\x00b\x00"},
		{"UTF-16 by name", "a\x00b\x00", "utf-16le", "ab"},
		{"legacy encoding by name", "\xe9", "windows-1252", "é"},
		{"a mark overrides the name", "\ufeffé", "windows-1252", "é"},
	} {
		if got := TextIn([]byte(c.data), c.encoding); got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

func TestDecodeReportsAnErrorInTheFirstBytes(t *testing.T) {
	failsOnce := iotest.TimeoutReader(strings.NewReader("ab"))
	if _, err := io.ReadAll(Decode(bufio.NewReader(failsOnce), "")); !errors.Is(err, iotest.ErrTimeout) {
		t.Errorf("got %v, want the reader's error", err)
	}
}
