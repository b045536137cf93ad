package ingest

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestDownloads(t *testing.T) {
	packed := zipped([]byte(flowers()))
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	t.Setenv("HOME", t.TempDir())
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/moved":
			http.Redirect(w, r, "/f.csv.gz", http.StatusFound)
		case "/f.csv.gz":
			w.Header().Set("Content-Encoding", "gzip") // Some servers wrongly send this header for a .gz file.
			_, _ = w.Write(packed)
		case "/short":
			w.Header().Set("Content-Length", "9999")
			_, _ = w.Write([]byte(flowers()))
		case "/endless":
			w.Header().Set("Content-Length", fmt.Sprint(int64(1)<<50))
		case "/stalled":
			<-r.Context().Done()
		default:
			http.NotFound(w, r)
		}
	}))
	defer server.Close()
	want, sum := read(t, file(t, "f.csv", flowers()), ""), fmt.Sprintf("%x", sha256.Sum256(packed))
	sameHash(t, "download", want, server.URL+"/moved", `checksum: "sha256:`+strings.ToUpper(sum)+`"`)
	refused(t, server.URL+"/moved", `checksum: "`+strings.Repeat("0", 64)+`"`, "the source's SHA-256 is "+sum)
	refused(t, server.URL+"/none?token=secret", "", "/none: the server answered 404")
	refused(t, server.URL+"/endless", "", "which is the limit")
	if _, err := try(t, server.URL+"/short", ""); !errors.Is(err, ErrDownload) {
		t.Errorf("half a download gave %v", err)
	}
	var progress []string
	moved := from(server.URL + "/moved")
	must(Read(t.Context(), Config{Spec: moved, Put: Discard, Progress: func(what string, done, total int64) {
		progress = append(progress, fmt.Sprint(what, " ", done, total))
	}}))
	if want := fmt.Sprint("bytes downloaded ", len(packed), len(packed)); !slices.Contains(progress, want) {
		t.Errorf("%q lacks %q", progress, want)
	}
	equal(t, "true", len(must(filepath.Glob(filepath.Join(must(os.UserCacheDir()), "assay/downloads/*.data")))) > 0)

	temp := t.TempDir()
	for name, value := range map[string]string{"XDG_CACHE_HOME": "", "HOME": "", "TMPDIR": temp} {
		t.Setenv(name, value)
	}
	uncached := read(t, server.URL+"/moved", "")
	equal(t, "true true []", uncached.Hash() == want.Hash(), strings.Contains(uncached.notes, "is not kept"),
		must(os.ReadDir(temp)))

	defer func(limit time.Duration) { stallLimit = limit }(stallLimit)
	stallLimit = 20 * time.Millisecond
	refused(t, server.URL+"/stalled", "", "sent nothing for")
}

func TestNothingIsLeftBehind(t *testing.T) {
	packed := zipped(tarOf("", files{"f.csv": []byte(flowers())}))
	whole, cut, temp := file(t, "a", packed), file(t, "a", packed[:len(packed)-4]), t.TempDir()
	t.Setenv("TMPDIR", temp)
	read(t, whole, "")
	refused(t, cut, "", "cut off")
	ctx, cancel := context.WithCancel(t.Context())
	cancelling := Config{Spec: from(whole), Put: Discard, Progress: func(string, int64, int64) { cancel() }}
	if _, err := Read(ctx, cancelling); !errors.Is(err, context.Canceled) {
		t.Errorf("an interrupted read gave %v", err)
	}
	equal(t, "[]", must(os.ReadDir(temp)))
}
