package ingest

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/assay/assay/internal/data/ingest/fetch"
	"github.com/assay/assay/internal/data/ingest/unpack"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// ErrDownload marks a download that failed because of the network or the server, and not because of the user.
var ErrDownload = fetch.ErrFailed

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

// download brings a URL into the user's cache, and returns the file.
func (r *reading) download(address string) (unpack.File, error) {
	u, err := url.Parse(address)
	if err != nil {
		return unpack.File{}, fmt.Errorf("the source is not a valid URL: %w", errors.Unwrap(err))
	}
	cache, err := r.downloadFolder()
	if err != nil {
		return unpack.File{}, err
	}
	file, err := fetch.File(r.ctx, fetch.Request{
		URL: address, Checksum: checksum(r.Spec), Cache: cache, MaxBytes: unpack.MaxBytes, StallLimit: stallLimit,
		Progress: r.Progress, Note: r.note,
	})
	if err != nil {
		return unpack.File{}, err
	}
	_, name := path.Split(u.Path)
	return r.files.Adopt(cmp.Or(name, "download"), file)
}

// downloadFolder returns the folder that keeps downloads. A user who has no cache, as in a read-only container, gets a
// temporary folder.
func (r *reading) downloadFolder() (string, error) {
	cache, err := os.UserCacheDir()
	cache = filepath.Join(cache, "assay", "downloads")
	if err == nil {
		err = os.MkdirAll(cache, 0o700)
	}
	if err == nil {
		return cache, nil
	}
	r.note("the download is not kept, since there is no folder for a cache: %v", err)
	return r.files.TempFolder()
}
