package unpack

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func source(t *testing.T) *Source {
	s := New(t.Context(), func(string, int64, int64) {})
	t.Cleanup(s.Close)
	return s
}

// show returns each file's name and content as one string, or else the text of the first error.
func show(files []File, err error) (text string) {
	for i := 0; i < len(files) && err == nil; i++ {
		var r *Reader
		r, err = files[i].Open()
		if err == nil {
			var content []byte
			content, err = io.ReadAll(r)
			text += fmt.Sprintf("%s=%s ", files[i].Name, content)
			r.Close()
		}
	}
	if err != nil {
		return err.Error()
	}
	return text
}

// tarOf builds a tar archive in which each regular file holds its own name.
func tarOf(entries ...tar.Header) []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, h := range entries {
		if h.Typeflag == 0 && h.Size == 0 {
			h.Size = int64(len(h.Name))
		}
		_ = w.WriteHeader(&h)
		_, _ = w.Write([]byte(h.Name))
	}
	_ = w.Close()
	return out.Bytes()
}

func zipOf(h zip.FileHeader) []byte {
	var out bytes.Buffer
	w := zip.NewWriter(&out)
	entry, _ := w.CreateRaw(&h)
	_, _ = entry.Write([]byte("abc"))
	_ = w.Close()
	return out.Bytes()
}

func gzipped(data []byte) []byte {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write(data)
	_ = w.Close()
	return out.Bytes()
}

func TestArchives(t *testing.T) {
	a := tar.Header{Name: "d/a"}
	longB, longC := tar.Header{Name: strings.Repeat("b", 1000)}, tar.Header{Name: strings.Repeat("c", 1000)}
	badSum := gzipped(tarOf(a, longB, longC))
	badSum[len(badSum)-6] ^= 1
	for want, archive := range map[string][]byte{
		"b=./b c/\u00e9=/c\\e\u0301 ": tarOf(
			tar.Header{Name: "/c\\e\u0301"}, tar.Header{Name: "./b"}, tar.Header{Name: ".git/x"}),
		"d/a=d/a d/s=d/a h=d/a ": tarOf(
			tar.Header{Name: "d/s", Typeflag: tar.TypeSymlink, Linkname: "a"}, a,
			tar.Header{Name: "h", Typeflag: tar.TypeLink, Linkname: "./d/a"}),
		`"a/../../b" points outside`: tarOf(tar.Header{Name: "a/../../b"}),
		`"..\\b" points outside`:     zipOf(zip.FileHeader{Name: `..\b`}),
		`s is a link to "../d/a", which`: tarOf(a,
			tar.Header{Name: "s", Typeflag: tar.TypeSymlink, Linkname: "../d/a"}),
		`s is a link to "/d/a", which`: tarOf(a, tar.Header{Name: "s", Typeflag: tar.TypeSymlink, Linkname: "/d/a"}),
		"holds d/a twice":              tarOf(a, a),
		"the file is cut off":          tarOf(a)[:513],
		"gzip: invalid checksum":       badSum,
		"zip: checksum error": zipOf(
			zip.FileHeader{Name: "a", CRC32: 1, CompressedSize64: 3, UncompressedSize64: 3}),
		"zip file is cut off":    zipOf(zip.FileHeader{Name: "a"})[:40],
		"password":               zipOf(zip.FileHeader{Name: "a", Flags: 1}),
		"unpacks to more than":   zipOf(zip.FileHeader{Name: "a", UncompressedSize64: 1 << 31}),
		"the limit for a source": tarOf(tar.Header{Name: "a", Size: 1 << 31}),
	} {
		if got := show(source(t).Bytes("archive", archive).Entries()); !strings.Contains(got, want) {
			t.Errorf("got %.200q, want %q", got, want)
		}
	}
}

func TestGzipStopsAtTheLimit(t *testing.T) {
	s := source(t)
	s.limit = 1000
	for size, want := range map[int]string{1000: "a=xxx", 1001: "unpacks to more than 1000 bytes"} {
		got := show([]File{s.Bytes("a", gzipped(bytes.Repeat([]byte("x"), size)))}, nil)
		if !strings.Contains(got, want) {
			t.Errorf("got %.100q, want %q", got, want)
		}
	}
}

func TestFoldersFollowLinksButNotInCircles(t *testing.T) {
	dir, elsewhere := t.TempDir(), t.TempDir()
	written := os.WriteFile(filepath.Join(elsewhere, "e\u0301"), []byte("1"), 0o600)
	if err := errors.Join(written, os.Symlink(elsewhere, filepath.Join(dir, "d"))); err != nil {
		t.Fatal(err)
	}
	if files, _, err := source(t).List(dir); show(files, err) != "d/\u00e9=1 " {
		t.Error(show(files, err))
	}
	if err := os.Symlink(dir, filepath.Join(elsewhere, "up")); err != nil {
		t.Fatal(err)
	}
	files, _, err := source(t).List(dir)
	if !strings.Contains(show(files, err), "d/up is a link to a folder that holds it") {
		t.Error(show(files, err))
	}
}
