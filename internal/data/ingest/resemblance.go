package ingest

import (
	"bytes"
	"regexp"

	"github.com/assay/assay/internal/data/ingest/npy"
	"github.com/assay/assay/internal/data/ingest/picture"
	"github.com/assay/assay/internal/data/ingest/unpack"
	"github.com/assay/assay/internal/sys/charset"
)

// marks lists the magic bytes of file types that users mistake for a readable dataset, each with a remedy.
var marks = []struct{ start, what string }{
	{"version https://git-lfs", "a Git LFS pointer; run git lfs pull"},
	{"\xd0\xcf\x11\xe0", "an old or locked Excel file; save it as .xlsx or CSV, without a password"},
	{"\x89HDF", "an HDF5 file; save its arrays with np.savez"},
	{"SQLite format", "a SQLite database; export a table as CSV"},
	{"ARROW1", "an Arrow file; save it as Parquet"},
	{"%PDF-", "a PDF file; save its text"},
	{"BZh91", "a bzip2 file; unpack it"},
	{"\xfd7zXZ", "an xz file; unpack it"},
	{"\x28\xb5\x2f\xfd", "a zstd file; unpack it"},
	{"7z\xbc\xaf", "a 7z archive; unpack it"},
	{"Rar!\x1a", "a RAR archive; unpack it"},
	{"\x1f\x8b", "a file that was gzipped twice; unpack it"},
	{"\x80", "a pickle, which is never loaded; save its arrays with np.savez"},
}

var (
	webPage  = regexp.MustCompile(`(?i)^\s*<(!doctype|!--|\?xml|(html|head|body|title|script|meta|div|h1)[\s>])`)
	jsonText = regexp.MustCompile(`^\s*(\[\s*)?(\{\s*"[^"]*"\s*:|\[\s*-?\d+[\d.]*\s*,)`)
)

// Two results of resemblance that callers test for.
const (
	plainText  = "text"
	binaryData = "other binary data"
)

// utf16Remedy is the advice for a file that looks binary, as UTF-16 without a byte-order mark does.
const utf16Remedy = "if it is UTF-16 text without a byte-order mark, save it as UTF-8, " +
	"or set charset to utf-16le or utf-16be"

// resemblance describes what a file with these first bytes appears to be, for use in an error message. A remedy may
// follow the description, after a semicolon. encoding is the value of the charset option, and may be empty.
func resemblance(head []byte, encoding string) string {
	for _, m := range marks {
		if bytes.HasPrefix(head, []byte(m.start)) {
			return m.what
		}
	}
	text := charset.TextIn(head, encoding)
	switch {
	case len(text) == 0:
		return "an empty file; save or download it again"
	case unpack.IsArchive(head):
		return "an archive; unpack it"
	case picture.Kind(head) != "":
		return "an image; name the folder that holds a folder for each class, or a file of labels"
	case npy.Is(head):
		return "a single array; save inputs and labels with np.savez(file, x_train=x, y_train=y)"
	case isIDX(head):
		return "an IDX file; name the folder that holds train-images and train-labels"
	case webPage.MatchString(text):
		return "a web page, as a failed download leaves; download it again"
	case jsonText.MatchString(text):
		return "JSON; write a table as one object for each row, set format to text, " +
			"or read chats with a pretrained model"
	case looksBinary(text):
		return binaryData
	}
	return plainText
}

// looksBinary reports whether over one byte in twenty is a control character. A few are allowed, because some programs
// leave stray NULs in the text that they export.
func looksBinary(text string) bool {
	controls := 0
	for _, b := range []byte(text) {
		if b < '\t' || b > '\r' && b < 0x1a {
			controls++
		}
	}
	return 20*controls > len(text)
}
