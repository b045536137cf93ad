package ingest

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"

	"github.com/assay/assay/internal/data/ingest/unpack"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// ErrDownload marks a download that failed because of the network or the server, and not because of the user.
var ErrDownload = errors.New("the download failed")

// stallLimit is how long a download may go without receiving a byte. A slow download has no overall time limit.
var stallLimit = time.Minute

// IsURL reports whether a source is an http or https URL to download, rather than a local path.
func IsURL(source string) bool {
	scheme, _, found := strings.Cut(source, "://")
	return found && (strings.EqualFold(scheme, "http") || strings.EqualFold(scheme, "https"))
}

// withoutSecrets removes the parts of a URL that may hold a password or a token. A local path is returned unchanged.
func withoutSecrets(source string) string {
	if u, err := url.Parse(source); err == nil && IsURL(source) {
		return (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path}).String()
	}
	return source
}

func checksum(spec *assayv1.DatasetSpec) string {
	return strings.TrimPrefix(strings.ToLower(spec.GetChecksum()), "sha256:")
}

// list returns the files of the source. It downloads a URL first, and verifies the checksum option if that is set.
func (r *reading) list() (files []unpack.File, err error) {
	source, isFolder := r.Spec.GetSource(), false
	switch {
	case IsURL(source):
		var file unpack.File
		file, err = r.download(source)
		files = []unpack.File{file}
	case strings.Contains(source, "://"):
		err = errors.New("only http and https URLs are downloaded; fetch it yourself, and give its path")
	default:
		files, isFolder, err = r.files.List(source)
	}
	r.lone = !isFolder
	switch {
	case err != nil:
		return nil, err
	case r.Spec.Checksum == nil:
		return files, nil
	case isFolder:
		return nil, errors.New("checksum does not apply to a folder; remove it, or use hash to pin the content")
	}
	raw, err := files[0].OpenRaw()
	if err != nil {
		return nil, err
	}
	defer raw.Close()
	sum := sha256.New()
	if _, err := io.Copy(sum, raw); err != nil {
		return nil, err
	} else if got := hex.EncodeToString(sum.Sum(nil)); got != checksum(r.Spec) {
		return nil, fmt.Errorf("the source's SHA-256 is %s, and checksum is %s; "+
			"the file has changed, or is not the one that was meant", got, checksum(r.Spec))
	}
	return files, nil
}

func (r *reading) download(address string) (unpack.File, error) {
	ctx, cancel := context.WithCancelCause(r.ctx)
	defer cancel(nil)
	stalled := time.AfterFunc(stallLimit, func() { cancel(fmt.Errorf("the server sent nothing for %v", stallLimit)) })
	defer stalled.Stop()
	failed := func(err error) error {
		if withURL, ok := errors.AsType[*url.Error](err); ok {
			err = withURL.Err
		}
		return fmt.Errorf("%w: %w; try again, or download the file yourself",
			ErrDownload, cmp.Or(context.Cause(ctx), err))
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return unpack.File{}, fmt.Errorf("the source is not a valid URL: %w", errors.Unwrap(err))
	}
	// The checksum covers the file as it is published, so the HTTP client must not decompress the response.
	request.Header.Set("Accept-Encoding", "identity")
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return unpack.File{}, failed(err)
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode >= http.StatusInternalServerError {
		return unpack.File{}, failed(fmt.Errorf("the server answered %s", response.Status))
	} else if response.StatusCode != http.StatusOK {
		return unpack.File{}, fmt.Errorf("the server answered %s; check the address, "+
			"or download the file yourself if it needs a login", response.Status)
	}
	body := readFunc(func(p []byte) (int, error) {
		n, err := response.Body.Read(p)
		stalled.Reset(stallLimit)
		if err != nil && !errors.Is(err, io.EOF) {
			err = failed(err)
		}
		return n, err
	})
	_, name := path.Split(request.URL.Path)
	return r.files.Receive(cmp.Or(name, "download"), body, "bytes downloaded", max(response.ContentLength, 0))
}

type readFunc func([]byte) (int, error)

func (f readFunc) Read(p []byte) (int, error) { return f(p) }
