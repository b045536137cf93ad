package blobstore

import (
	"errors"
	"os"
	"testing"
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
