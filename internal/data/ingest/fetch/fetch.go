// Package fetch downloads a source into a cache. A download that was cut off goes on from where it stopped, and a file
// that the server says is unchanged is not downloaded again.
package fetch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/assay/assay/internal/sys/httpcall"
)

// ErrFailed marks a download that failed because of the network or the server, and not because of the user.
var ErrFailed = errors.New("the download failed")

// A Request says what to download.
type Request struct {
	URL string
	// Checksum is the SHA-256 that the file must have, in lower-case hexadecimal, or is empty. A cached file that has
	// this checksum is used without asking the server. The caller must still verify the file that it gets.
	Checksum string
	// Cache is the folder that keeps the downloads. It is created if need be.
	Cache      string
	MaxBytes   int64
	StallLimit time.Duration // how long the server may send nothing
	Progress   func(what string, done, total int64)
	Note       func(format string, args ...any)
}

// File returns the downloaded file, open for reading. The caller must close it.
func File(ctx context.Context, r Request) (*os.File, error) {
	e, err := openEntry(ctx, r)
	if err != nil {
		return nil, err
	}
	defer e.close()
	if !e.hasChecksum(r.Checksum) {
		if err := e.refresh(ctx, r); err != nil {
			return nil, err
		}
	}
	return e.openWhole()
}

// refresh brings the cached file up to date. It tries again for as long as each attempt gets further than the last.
func (e *entry) refresh(ctx context.Context, r Request) error {
	for furthest := e.resumableBytes(r); ; {
		err := e.attempt(ctx, r)
		if !errors.Is(err, ErrFailed) || ctx.Err() != nil {
			return err
		}
		kept := e.resumableBytes(r)
		switch {
		case kept > furthest:
			furthest = kept
		case kept > 0:
			return fmt.Errorf("%w; run the command again to go on from byte %d", err, kept)
		default:
			return fmt.Errorf("%w; try again, or download the file yourself", err)
		}
	}
}

// unchanged is the format of the note that a cached file is used.
const unchanged = "the server says that the file is unchanged, so the copy in %s is read"

// hasSameTimeAndSize asks the server for a file's time and size, and reports whether they are those of the cached file.
// If-Modified-Since would not do, since it misses a file that was replaced by an older one.
func (e *entry) hasSameTimeAndSize(caller httpcall.Caller, get *http.Request) (same bool) {
	head := get.Clone(get.Context())
	head.Method = http.MethodHead
	_ = caller.Do(head, func(response *http.Response) error { // After a failure, the file is downloaded again.
		info, err := os.Stat(e.path + wholeEnding)
		same = err == nil && response.StatusCode == http.StatusOK && versionOf(response) == e.state.Whole &&
			response.ContentLength == info.Size()
		return nil
	})
	return same
}

// attempt asks the server for the rest of a partial file, or else for the whole file unless it is unchanged.
func (e *entry) attempt(ctx context.Context, r Request) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, r.URL, nil)
	if err != nil {
		return fmt.Errorf("the source is not a valid URL: %w", errors.Unwrap(err))
	}
	// The checksum covers the file as it is published, so the HTTP client must not decompress the response.
	request.Header.Set("Accept-Encoding", "identity")
	request.Close = true
	failed := func(err error) error { return fmt.Errorf("%w: %w", ErrFailed, err) }
	caller := httpcall.Caller{Client: http.DefaultClient, StallLimit: r.StallLimit, Failed: failed}
	start, isConditional := e.resumableBytes(r), false
	switch whole := e.state.Whole; {
	case start > 0:
		request.Header.Set("Range", fmt.Sprintf("bytes=%d-", start))
		if validator := e.state.Partial.forRange(); validator != "" {
			request.Header.Set("If-Range", validator)
		}
	case r.Checksum != "" || !e.hasWhole():
	case whole.ETag != "":
		request.Header.Set("If-None-Match", whole.ETag)
		isConditional = true
	case whole.Modified != "" && e.hasSameTimeAndSize(caller, request):
		r.Note(unchanged, r.Cache)
		return nil
	}
	startOver := false
	err = caller.Do(request, func(response *http.Response) error {
		switch status := response.StatusCode; {
		case status == http.StatusNotModified && isConditional:
			r.Note(unchanged, r.Cache)
			return nil
		case status == http.StatusOK:
			return e.receive(r, response, 0)
		case status == http.StatusPartialContent && start > 0 && e.isContinuedBy(response, start):
			return e.receive(r, response, start)
		case start > 0 && (status == http.StatusPartialContent || status == http.StatusRequestedRangeNotSatisfiable):
			startOver = true
			return e.dropPartial()
		case status >= http.StatusInternalServerError:
			return failed(fmt.Errorf("the server answered %s", response.Status))
		}
		return fmt.Errorf("the server answered %s; check the address, "+
			"or download the file yourself if it needs a login", response.Status)
	})
	// A file that was joined from two versions has the wrong checksum, although the server's own file may be right.
	isSpliced := start > 0 && r.Checksum != "" && !startOver && err == nil && !e.hasChecksum(r.Checksum)
	if err == nil && (startOver || isSpliced) {
		return e.attempt(ctx, r) // No partial file is left, so this happens at most once.
	}
	return err
}

// isContinuedBy reports whether a partial response holds all the rest of the same version of the partial file.
func (e *entry) isContinuedBy(response *http.Response, start int64) bool {
	var first, last, total int64
	_, err := fmt.Sscanf(response.Header.Get("Content-Range"), "bytes %d-%d/%d", &first, &last, &total)
	got, kept := versionOf(response), e.state.Partial
	return err == nil && first == start && last == total-1 &&
		(got.ETag == "" || got.ETag == kept.ETag) && (got.Modified == "" || got.Modified == kept.Modified)
}

// receive writes a response's body to the partial file from an offset on, and makes that the whole file at its end.
func (e *entry) receive(r Request, response *http.Response, done int64) error {
	const bytesPerReport = 1 << 20
	tooLarge := fmt.Errorf("the file has more than %d bytes, which is the limit", r.MaxBytes)
	var total int64
	if response.ContentLength > r.MaxBytes-done {
		return errors.Join(tooLarge, e.dropPartial())
	} else if response.ContentLength > 0 {
		total = done + response.ContentLength
	}
	if done == 0 {
		if err := e.startPartial(versionOf(response)); err != nil {
			return err
		}
	}
	partial, err := os.OpenFile(e.partialPath(), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	for err == nil && done <= r.MaxBytes {
		var n int64
		n, err = io.CopyN(partial, response.Body, bytesPerReport)
		done += n
		r.Progress("bytes downloaded", done, total)
	}
	// A failure of the network may itself wrap io.EOF.
	if errors.Is(err, io.EOF) && !errors.Is(err, ErrFailed) {
		err = partial.Sync()
	}
	err = errors.Join(err, partial.Close())
	if done > r.MaxBytes {
		return errors.Join(tooLarge, e.dropPartial())
	} else if err != nil {
		return err
	}
	return e.finishPartial()
}

// A version is how a server identifies one state of a file.
type version struct {
	ETag     string `json:"etag,omitempty"`
	Modified string `json:"modified,omitempty"`
}

func versionOf(response *http.Response) version {
	v := version{response.Header.Get("Etag"), response.Header.Get("Last-Modified")}
	// A time has only whole seconds, so a file that was served in the second of its change may change again unseen.
	if v.Modified == response.Header.Get("Date") {
		v.Modified = ""
	}
	return v
}

// forRange returns the value for an If-Range header, or "" if the version does not identify the file's exact bytes.
func (v version) forRange() string {
	if v.ETag != "" && !strings.HasPrefix(v.ETag, "W/") {
		return v.ETag
	}
	return v.Modified
}
