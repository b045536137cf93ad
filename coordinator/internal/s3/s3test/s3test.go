// Package s3test is a stand-in for an S3 store on loopback, with one bucket in memory. It checks no signature.
package s3test

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

type object struct {
	data   []byte
	stored time.Time
}

// A Store is a fake S3 store. It is safe for concurrent use.
type Store struct {
	// URL is the bucket's address.
	URL string

	mu         sync.Mutex
	objects    map[string]object
	lastHeader http.Header
	status     int
	code       string
	prefix     string
}

// Start serves a fake S3 store on loopback until the test ends.
func Start(t *testing.T) *Store {
	s := &Store{objects: map[string]object{}}
	server := httptest.NewServer(http.HandlerFunc(s.serve))
	t.Cleanup(server.Close)
	s.URL = server.URL + "/bucket?region=here"
	return s
}

// Fail has every later request answered with this status and error code.
func (s *Store) Fail(status int, code string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.status, s.code = status, code
}

// LimitTo denies every later request that is not for the objects under a prefix, as a policy on the keys would.
func (s *Store) LimitTo(prefix string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.prefix = prefix
}

// Keys returns the names of the objects, sorted.
func (s *Store) Keys() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Sorted(maps.Keys(s.objects))
}

// Size returns the size of an object in bytes, or 0 if there is no such object.
func (s *Store) Size(key string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.objects[key].data)
}

// Delete removes an object.
func (s *Store) Delete(key string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.objects, key)
}

// LastHeader returns the header of the latest request.
func (s *Store) LastHeader() http.Header {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.lastHeader
}

func fail(w http.ResponseWriter, status int, code string) {
	w.WriteHeader(status)
	_, _ = fmt.Fprintf(w, "<Error><Code>%s</Code></Error>", code)
}

func (s *Store) serve(w http.ResponseWriter, r *http.Request) {
	body, err := readBody(r)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastHeader = r.Header
	key := strings.TrimPrefix(r.URL.Path, "/bucket/")
	stored, found := s.objects[key]
	w.Header().Set("ETag", `"none"`)
	switch {
	case s.status != 0:
		fail(w, s.status, s.code)
	case !strings.HasPrefix(key+r.URL.Query().Get("prefix"), s.prefix):
		fail(w, http.StatusForbidden, "AccessDenied")
	case err != nil:
		fail(w, http.StatusBadRequest, "IncompleteBody")
	case key == "":
		s.list(w, r.URL.Query().Get("prefix"))
	case r.Method == http.MethodPut:
		s.objects[key] = object{body, time.Now()}
	case r.Method == http.MethodDelete:
		delete(s.objects, key)
		w.WriteHeader(http.StatusNoContent)
	case found:
		http.ServeContent(w, r, key, stored.stored, bytes.NewReader(stored.data))
	default:
		fail(w, http.StatusNotFound, "NoSuchKey")
	}
}

func (s *Store) list(w io.Writer, prefix string) {
	var contents strings.Builder
	for key, o := range s.objects {
		if strings.HasPrefix(key, prefix) {
			fmt.Fprintf(&contents, "<Contents><Key>%s</Key><LastModified>%s</LastModified></Contents>",
				key, o.stored.Format(time.RFC3339Nano))
		}
	}
	_, _ = fmt.Fprintf(w, "<ListBucketResult>%s</ListBucketResult>", &contents)
}

// readBody undoes the signed chunks in which a client uploads without TLS.
func readBody(r *http.Request) ([]byte, error) {
	if !strings.HasPrefix(r.Header.Get("X-Amz-Content-Sha256"), "STREAMING") {
		return io.ReadAll(r.Body)
	}
	var body bytes.Buffer
	for chunks := bufio.NewReader(r.Body); ; {
		var size int64
		line, _ := chunks.ReadString('\n') // a line that is cut off does not parse, or its chunk is missing
		if _, err := fmt.Sscanf(line, "%x;", &size); err != nil || size == 0 {
			return body.Bytes(), err
		} else if _, err := io.CopyN(&body, chunks, size); err != nil {
			return nil, err
		} else if _, err := chunks.Discard(len("\r\n")); err != nil {
			return nil, err
		}
	}
}
