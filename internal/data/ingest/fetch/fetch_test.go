package fetch

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
)

// A site serves one file, and logs the status and the size of each reply.
type site struct {
	mutex    sync.Mutex
	content  string
	validate string // how the file's version is given: "etag", "date" or not at all
	budget   int    // how many more bytes are sent before every connection is cut; negative for no limit
	perReply int    // how many bytes of each reply are sent, if above 0
	noRanges bool
	log      []string
	request  Request
}

func newSite(t *testing.T, validate string) *site {
	s := &site{content: "0123456789", validate: validate, budget: -1}
	server := httptest.NewServer(s)
	t.Cleanup(server.Close)
	s.request = Request{
		URL: server.URL + "/f?token=secret", Cache: t.TempDir(), MaxBytes: 100, StallLimit: time.Minute,
		Progress: func(string, int64, int64) {}, Note: func(string, ...any) {},
	}
	return s
}

func (s *site) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	reply, modified := httptest.NewRecorder(), time.Time{}
	switch s.validate {
	case "etag":
		reply.Header().Set("Etag", `"`+s.content+`"`)
	case "date":
		modified = time.Unix(1e9+int64(s.content[0]), 0)
	}
	if s.noRanges {
		r.Header.Del("Range")
	}
	http.ServeContent(reply, r, "f", modified, strings.NewReader(s.content))
	body := reply.Body.String()
	if s.perReply > 0 {
		body = body[:min(len(body), s.perReply)]
	}
	if s.budget >= 0 {
		body = body[:min(len(body), s.budget)]
		s.budget -= len(body)
	}
	for name := range reply.Header() {
		w.Header().Set(name, reply.Header().Get(name))
	}
	w.WriteHeader(reply.Code)
	_, _ = io.WriteString(w, body)
	s.log = append(s.log, fmt.Sprint(reply.Code, ":", len(body)))
}

// expect makes a change to the site, downloads its file, and compares the result and the replies with what is wanted.
func (s *site) expect(t *testing.T, change func(), want, replies string) {
	t.Helper()
	s.mutex.Lock()
	change()
	s.log = nil
	s.mutex.Unlock()
	got, err := content(t, s.request)
	if err != nil {
		got = err.Error()
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if !strings.HasSuffix(got, want) || strings.Join(s.log, " ") != replies {
		t.Errorf("got %q after the replies %q, want %q after %q", got, s.log, want, replies)
	}
}

func content(t *testing.T, r Request) (string, error) {
	file, err := File(t.Context(), r)
	if err != nil {
		return "", err
	}
	data, err := io.ReadAll(file)
	return string(data), errors.Join(err, file.Close())
}

func nothing() {}

func TestAFileIsDownloadedAgainOnlyIfItMayHaveChanged(t *testing.T) {
	for validate, again := range map[string]string{"etag": "304:0", "date": "200:0", "": "200:10"} {
		s := newSite(t, validate)
		s.expect(t, nothing, "0123456789", "200:10")
		s.expect(t, nothing, "0123456789", again)
		asked := map[string]string{"date": "200:0 "}[validate]
		s.expect(t, func() { s.content = "changed" }, "changed", asked+"200:7")
		s.expect(t, func() { s.content = "an old " }, "an old ", asked+"200:7")
	}
}

func TestADownloadGoesOnFromWhereItStopped(t *testing.T) {
	for _, validate := range []string{"etag", "date"} {
		s := newSite(t, validate)
		s.expect(t, func() { s.perReply = 4 }, "0123456789", "200:4 206:4 206:2")

		s = newSite(t, validate)
		s.expect(t, func() { s.budget = 6 }, "run the command again to go on from byte 6", "200:6 206:0")
		s.expect(t, func() { s.budget = -1 }, "0123456789", "206:4")
	}
}

func TestTwoVersionsAreNeverJoined(t *testing.T) {
	for _, validate := range []string{"etag", "date"} {
		s := newSite(t, validate)
		s.expect(t, func() { s.budget = 6 }, "byte 6", "200:6 206:0")
		s.expect(t, func() { s.budget, s.content = -1, "abcdefghij" }, "abcdefghij", "200:10")
	}
	s := newSite(t, "")
	s.expect(t, func() { s.budget = 6 }, "try again, or download the file yourself", "200:6")
	s.expect(t, func() { s.budget = -1 }, "0123456789", "200:10")

	s = newSite(t, "")
	s.request.Checksum = fmt.Sprintf("%x", sha256.Sum256([]byte("abcdefghij")))
	s.expect(t, func() { s.budget = 6 }, "byte 6", "200:6 206:0")
	s.expect(t, func() { s.budget, s.content = -1, "abcdefghij" }, "abcdefghij", "206:4 200:10")
}

func TestAServerWithoutRangesIsNotAskedForEver(t *testing.T) {
	s := newSite(t, "etag")
	s.expect(t, func() { s.noRanges, s.perReply = true, 4 }, "byte 4", "200:4 200:4")
	s.expect(t, func() { s.perReply = 0 }, "0123456789", "200:10")
}

func TestAFileWithAChecksumNeedsNoServerUnlessItsCopyIsDamaged(t *testing.T) {
	s := newSite(t, "etag")
	s.request.Checksum = fmt.Sprintf("%x", sha256.Sum256([]byte(s.content)))
	s.expect(t, nothing, "0123456789", "200:10")
	s.expect(t, func() { s.request.URL += "&expires=2" }, "0123456789", "")
	copies, _ := filepath.Glob(filepath.Join(s.request.Cache, "*"+wholeEnding))
	if err := os.WriteFile(copies[0], []byte("rot"), 0o600); err != nil {
		t.Fatal(err)
	}
	s.expect(t, nothing, "0123456789", "200:10")
}

func TestAFilePastTheLimitIsRefused(t *testing.T) {
	s := newSite(t, "etag")
	s.expect(t, func() { s.request.MaxBytes = 9 }, "more than 9 bytes, which is the limit", "200:10")
}

func TestCommandsThatRunTogetherDownloadOnce(t *testing.T) {
	s := newSite(t, "etag")
	var commands sync.WaitGroup
	for range 3 {
		commands.Go(func() {
			if got, err := content(t, s.request); got != "0123456789" {
				t.Errorf("got %q, %v", got, err)
			}
		})
	}
	commands.Wait()
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if got := strings.Join(s.log, " "); got != "200:10 304:0 304:0" {
		t.Error(got)
	}
}

func TestUnusedDownloadsAreRemoved(t *testing.T) {
	s := newSite(t, "etag")
	s.expect(t, nothing, "0123456789", "200:10")
	old, _ := filepath.Glob(filepath.Join(s.request.Cache, "*"+wholeEnding))
	if err := os.Chtimes(old[0], time.Time{}, time.Now().Add(-keepFor-time.Hour)); err != nil {
		t.Fatal(err)
	}
	s.expect(t, func() { s.request.URL += "2" }, "0123456789", "200:10")
	s.expect(t, func() { s.request.URL += "3" }, "0123456789", "200:10")
	left, _ := filepath.Glob(filepath.Join(s.request.Cache, "*"+wholeEnding))
	if _, err := os.Stat(old[0]); err == nil || len(left) != 2 {
		t.Errorf("the cache holds %q, and only %s should have gone", left, old[0])
	}
}
