package ingest

import (
	"cmp"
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
	"github.com/assay/assay/internal/sys/httpcall"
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

func (r *reading) download(address string) (file unpack.File, _ error) {
	failed := func(err error) error {
		return fmt.Errorf("%w: %w; try again, or download the file yourself", ErrDownload, err)
	}
	request, err := http.NewRequestWithContext(r.ctx, http.MethodGet, address, nil)
	if err != nil {
		return unpack.File{}, fmt.Errorf("the source is not a valid URL: %w", errors.Unwrap(err))
	}
	// The checksum covers the file as it is published, so the HTTP client must not decompress the response.
	request.Header.Set("Accept-Encoding", "identity")
	request.Close = true
	caller := httpcall.Caller{Client: http.DefaultClient, StallLimit: stallLimit, Failed: failed}
	err = caller.Do(request, func(response *http.Response) (err error) {
		if response.StatusCode >= http.StatusInternalServerError {
			return failed(fmt.Errorf("the server answered %s", response.Status))
		} else if response.StatusCode != http.StatusOK {
			return fmt.Errorf("the server answered %s; check the address, "+
				"or download the file yourself if it needs a login", response.Status)
		}
		_, name := path.Split(request.URL.Path)
		size := max(response.ContentLength, 0)
		file, err = r.files.Receive(cmp.Or(name, "download"), response.Body, "bytes downloaded", size)
		return err
	})
	return file, err
}
