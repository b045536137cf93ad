package hub

import (
	"cmp"
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/gofrs/flock"

	"github.com/assay/assay/internal/sys/disk"
)

// A remoteFile is what the Hub says about a file.
type remoteFile struct {
	name    string
	address *url.URL
	size    int64
	// checksum is the SHA-256 of a large file, or Git's SHA-1 of a small one. It also names the file in the cache.
	checksum string
}

var checksumHex = regexp.MustCompile(`^([0-9a-f]{40}|[0-9a-f]{64})$`)

// describe asks the Hub for a file's size and checksum.
func (r *repository) describe(ctx context.Context, commit, name string) (remoteFile, error) {
	f := remoteFile{name: name, address: r.fileURL(commit, name)}
	err := r.call(ctx, http.MethodHead, f.address, 0, func(response *http.Response) (err error) {
		header := response.Header
		tag := cmp.Or(header.Get("X-Linked-Etag"), header.Get("Etag"))
		f.checksum = strings.Trim(strings.TrimPrefix(tag, "W/"), `"`)
		f.size, err = strconv.ParseInt(cmp.Or(header.Get("X-Linked-Size"), header.Get("Content-Length")), 10, 64)
		if err != nil || f.size < 0 || !checksumHex.MatchString(f.checksum) {
			return fmt.Errorf("%s gave no size and checksum for the file; check HF_ENDPOINT", r.endpoint.Host)
		}
		return nil
	})
	return f, err
}

// download brings a file into the cache, and links to it from path, which is in the commit's snapshot.
func (r *repository) download(ctx context.Context, commit, name, path string) error {
	f, err := r.describe(ctx, commit, name)
	if err != nil {
		return err
	}
	blob, locks := r.path("blobs", f.checksum), filepath.Join(r.cache, ".locks", r.folderName())
	for _, dir := range []string{filepath.Dir(blob), filepath.Dir(path), locks} {
		if err := os.MkdirAll(dir, 0o777); err != nil {
			return err
		}
	}
	// Python takes the same lock, so two programs never write one file.
	lock := flock.New(filepath.Join(locks, f.checksum+".lock"), flock.SetPermissions(0o666))
	if _, err := lock.TryLockContext(ctx, 100*time.Millisecond); err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	if _, err := os.Stat(path); err == nil { // Another process has finished the download meanwhile.
		return nil
	}
	if _, err := os.Stat(blob); errors.Is(err, fs.ErrNotExist) {
		if err := r.fetch(ctx, f, blob); err != nil {
			return err
		}
	}
	target, err := filepath.Rel(filepath.Dir(path), blob)
	if err != nil {
		return err
	}
	_ = os.Remove(path) // A link may be left whose blob was deleted.
	if os.Symlink(target, path) == nil {
		return nil
	}
	return os.Link(blob, path) // Windows makes symbolic links only in developer mode.
}

// fetch downloads a file to the path blob, which appears only once the checksum has been verified. The bytes of a
// download that is cut off are kept, and the next attempt or the next run goes on from them.
func (r *repository) fetch(ctx context.Context, f remoteFile, blob string) error {
	const attempts = 5
	partial, err := os.OpenFile(blob+".incomplete", os.O_CREATE|os.O_RDWR, 0o666)
	if err != nil {
		return err
	}
	_, err = backoff.Retry(ctx, func() (struct{}, error) {
		err := r.fetchRest(ctx, f, partial)
		if err != nil && !errors.Is(err, ErrUnavailable) {
			err = backoff.Permanent(err)
		}
		return struct{}{}, err
	}, backoff.WithMaxTries(attempts), backoff.WithMaxElapsedTime(0))
	if err != nil {
		return errors.Join(fmt.Errorf("%w; run the command again to resume the download", err), partial.Close())
	}
	sum, err := checksumOf(partial, f)
	if err := errors.Join(err, partial.Sync(), partial.Close()); err != nil {
		return err
	}
	if sum != f.checksum {
		err := fmt.Errorf("%w: the download's checksum is %s, and should be %s; run the command again to start over",
			ErrUnavailable, sum, f.checksum)
		return errors.Join(err, os.Remove(partial.Name()))
	}
	return disk.Rename(partial.Name(), blob)
}

// fetchRest appends the bytes that a partly downloaded file still lacks.
func (r *repository) fetchRest(ctx context.Context, f remoteFile, partial *os.File) error {
	const bytesPerReport = 1 << 20
	done, err := partial.Seek(0, io.SeekEnd)
	if err != nil || done >= f.size {
		return err
	}
	return r.call(ctx, http.MethodGet, f.address, done, func(response *http.Response) error {
		if response.StatusCode != http.StatusPartialContent { // The server has ignored the range.
			done = 0
		}
		for done < f.size {
			n, err := io.CopyN(io.NewOffsetWriter(partial, done), response.Body, min(bytesPerReport, f.size-done))
			done += n
			if errors.Is(err, io.EOF) {
				return fmt.Errorf("%w: it sent only %d of %d bytes", ErrUnavailable, done, f.size)
			} else if err != nil {
				return err
			}
			if r.Progress != nil {
				r.Progress("bytes of "+f.name, done, f.size)
			}
		}
		return nil
	})
}

// checksumOf hashes a downloaded file in the same way as the Hub has hashed f.
func checksumOf(file *os.File, f remoteFile) (string, error) {
	hash := sha256.New()
	if sha1Hex.MatchString(f.checksum) {
		hash = sha1.New()
		_, _ = fmt.Fprintf(hash, "blob %d\x00", f.size) // Git hashes this header with a file. A hash never fails.
	}
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return "", err
	}
	_, err := io.Copy(hash, file)
	return hex.EncodeToString(hash.Sum(nil)), err
}
