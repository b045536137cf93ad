package blobstore

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/assay/assay/internal/engine/blob"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func TestDamagedBlobIsMissing(t *testing.T) {
	s := must(Open(t.TempDir()))
	h := must(s.Put([]byte("shard")))
	if got := string(must(s.Get(h))); got != "shard" {
		t.Fatalf("got %q", got)
	}
	if err := os.WriteFile(s.path(h), []byte("shird"), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := s.Get(h); !errors.Is(err, blob.ErrMissing) || s.Touch(h) {
		t.Errorf("got %v, and the file is there: %v", err, s.Touch(h))
	}
}

func TestTrimKeepsTheRecentlyUsed(t *testing.T) {
	s := must(OpenCache(t.TempDir()))
	var hashes []blob.Hash
	for i, text := range []string{"aaaa", "bbbb", "cccc"} {
		hashes = append(hashes, must(s.Put([]byte(text))))
		s.SetUsed(hashes[i], time.Now().Add(time.Duration(i-10)*time.Minute))
	}
	s.Touch(hashes[0])
	if kept := must(s.Trim(9)); kept != 8 {
		t.Errorf("kept %d bytes", kept)
	}
	if left := must(s.List()); len(left) != 2 || left[0].Hash != hashes[2] || left[1].Hash != hashes[0] {
		t.Errorf("left %v", left)
	}
}

func TestAnAdoptedFileIsMovedAndNotCopied(t *testing.T) {
	s, path := must(Open(t.TempDir())), filepath.Join(t.TempDir(), "checkpoint")
	old := time.Now().Add(-48 * time.Hour)
	if err := errors.Join(os.WriteFile(path, []byte("weights"), 0o600), os.Chtimes(path, old, old)); err != nil {
		t.Fatal(err)
	}
	before := must(os.Stat(path))
	h := must(s.Adopt(path))
	if used, _ := s.Used(h); !os.SameFile(before, must(os.Stat(s.path(h)))) || time.Since(used) > time.Hour {
		t.Errorf("the blob is another file, or was last used at %v", used)
	}
	file, end := must(s.Open(h)), make([]byte, 3)
	must(file.ReadAt(end, file.Size()-3))
	if err := file.Close(); err != nil || string(end) != "hts" || h != blob.Sum([]byte("weights")) {
		t.Errorf("blob %s ends in %q: %v", h, end, err)
	}
}

func TestAFailedStreamLeavesNoFile(t *testing.T) {
	s := must(Open(t.TempDir()))
	_, err := s.PutFrom(iotest.TimeoutReader(strings.NewReader("a start")))
	if left := must(os.ReadDir(s.dir)); !errors.Is(err, iotest.ErrTimeout) || len(left) > 0 {
		t.Errorf("got %v, and the files %v", err, left)
	}
}
