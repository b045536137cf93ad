package hub

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/assay/assay/internal/sys/httpcall"
)

// stallLimit is how long the Hub may send nothing. A slow download has no overall time limit.
const stallLimit = time.Minute

// call sends a request to the Hub, and passes a successful response to read. from is the first byte that is wanted.
//
// The Hub redirects a large file to a content network, and only the redirect carries the file's checksum. So a HEAD
// request does not follow a redirect to another host, and read gets that redirect.
func (r *repository) call(ctx context.Context, method string, address *url.URL, from int64,
	read func(*http.Response) error) error {
	request, err := http.NewRequestWithContext(ctx, method, address.String(), nil)
	if err != nil {
		return err
	}
	request.Header.Set("Accept-Encoding", "identity") // Sizes and ranges count the file's own bytes.
	if from > 0 {
		request.Header.Set("Range", fmt.Sprintf("bytes=%d-", from))
	}
	if r.token != "" {
		request.Header.Set("Authorization", "Bearer "+r.token)
	}
	caller := httpcall.Caller{
		Client:     &http.Client{CheckRedirect: r.checkRedirect},
		StallLimit: stallLimit,
		Failed:     func(err error) error { return fmt.Errorf("%w: %w", ErrUnavailable, err) },
	}
	return caller.Do(request, func(response *http.Response) error {
		if err := checkStatus(response); err != nil {
			return err
		}
		return read(response)
	})
}

// checkRedirect keeps the user's token, and every HEAD request, on the Hub's own host.
func (r *repository) checkRedirect(next *http.Request, earlier []*http.Request) error {
	const mostRedirects = 10
	elsewhere := next.URL.Host != r.endpoint.Host || next.URL.Scheme != r.endpoint.Scheme
	switch {
	case len(earlier) > mostRedirects:
		return fmt.Errorf("the request was redirected more than %d times", mostRedirects)
	case elsewhere && next.Method == http.MethodHead:
		return http.ErrUseLastResponse
	case elsewhere:
		next.Header.Del("Authorization")
	}
	return nil
}

// checkStatus returns an error that explains a response's status, unless that status is a success or a redirect.
func checkStatus(response *http.Response) error {
	switch code := response.StatusCode; {
	case code < http.StatusBadRequest:
		return nil
	case code >= http.StatusInternalServerError, code == http.StatusTooManyRequests:
		return fmt.Errorf("%w: it answered %s", ErrUnavailable, response.Status)
	}
	// The Hub gives the same answer for a private model as for one that does not exist.
	return fmt.Errorf("there is no such folder, and the Hub answered %s; check the name and the revision, "+
		"and for a private or gated model set HF_TOKEN to a token that has access", response.Status)
}

// resolve asks the Hub which commit a revision stands for, and which files that commit has.
func (r *repository) resolve(ctx context.Context, revision string) (commit string, files []string, err error) {
	const mostBytes = 32 << 20
	var reply struct {
		SHA      string
		Siblings []struct{ RFilename string }
	}
	address := r.endpoint.JoinPath("api/models", r.name, "revision", url.PathEscape(revision))
	err = r.call(ctx, http.MethodGet, address, 0, func(response *http.Response) error {
		err := json.NewDecoder(io.LimitReader(response.Body, mostBytes)).Decode(&reply)
		if err != nil || !sha1Hex.MatchString(reply.SHA) {
			return fmt.Errorf("%w: %s did not name a commit; check HF_ENDPOINT and any proxy",
				ErrUnavailable, r.endpoint.Host)
		}
		return nil
	})
	for _, file := range reply.Siblings {
		files = append(files, file.RFilename)
	}
	return reply.SHA, files, err
}

// fileURL returns the address of a file at one commit.
func (r *repository) fileURL(commit, name string) *url.URL {
	address := r.endpoint.JoinPath(r.name, "resolve", commit)
	for part := range strings.SplitSeq(name, "/") {
		address = address.JoinPath(url.PathEscape(part))
	}
	return address
}
