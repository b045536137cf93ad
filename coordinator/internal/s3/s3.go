// Package s3 keeps blobs in a bucket of an S3-compatible store, and moves them as streams. Beside the note that names a
// folder's owner, it touches no object whose name is not a hash.
package s3

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/sys/usererr"
)

// ErrUnavailable is wrapped by every error of a Folder's methods, except the error for a missing blob.
var ErrUnavailable = errors.New("the S3 store fails")

// ownerNote is the object in a folder that says which cluster may delete from it.
const ownerNote = "OWNER"

// A Bucket is a client for an S3 bucket, or for a prefix within an S3 bucket.
type Bucket struct {
	client       *minio.Client
	login        *credentials.Credentials
	transport    *http.Transport
	name, prefix string
}

// New returns a client for an address of the form http[s]://HOST[:PORT]/BUCKET[/PREFIX][?region=REGION]. It sends no
// request. Without a login file, the keys come from where AWS's own tools look for them.
func New(address, loginFile string) (*Bucket, error) {
	u, err := url.Parse(address)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.User != nil || strings.Trim(u.Path, "/") == "" {
		return nil, errors.New("the S3 address must be like https://HOST/BUCKET, with the keys in a file of their own")
	}
	b := new(Bucket)
	b.name, b.prefix, _ = strings.Cut(strings.Trim(u.Path, "/"), "/")
	b.transport, err = minio.DefaultTransport(u.Scheme == "https")
	if err != nil {
		return nil, err
	}
	b.login, err = newLogin(loginFile)
	if err != nil {
		return nil, err
	}
	b.client, err = minio.New(u.Host, &minio.Options{
		Creds: b.login, Secure: u.Scheme == "https", Region: u.Query().Get("region"),
		Transport: b.transport, MaxRetries: 3,
	})
	return b, err
}

// Check returns a usage error if the S3 bucket does not exist or the keys are wrong. It returns another error if no
// keys can be found, which may pass with time. A store that is down or busy passes the check.
func (b *Bucket) Check(ctx context.Context) error {
	loginContext := &credentials.CredContext{Context: ctx, Client: http.DefaultClient}
	if _, err := b.login.GetWithContext(loginContext); err != nil {
		return err
	}
	var err error
	// Keys that are limited to a prefix may list it, but may not ask for the bucket as a whole.
	options := minio.ListObjectsOptions{Prefix: strings.TrimPrefix(b.prefix+"/", "/"), MaxKeys: 1}
	for object := range b.client.ListObjectsIter(ctx, b.name, options) {
		err = object.Err
		break
	}
	switch minio.ToErrorResponse(err).Code {
	case minio.NoSuchBucket:
		return usererr.Errorf("the S3 store has no bucket %s; create it", b.name)
	case minio.AccessDenied, minio.InvalidAccessKeyID, minio.SignatureDoesNotMatch, minio.AuthorizationHeaderMalformed,
		minio.InvalidRegion, minio.InvalidBucketName:
		return usererr.Errorf("the S3 store refuses the bucket %s: %w; check the keys and the region", b.name, err)
	}
	return nil
}

// Close closes the idle connections to the S3 store. It does nothing on a nil Bucket.
func (b *Bucket) Close() {
	if b != nil {
		b.transport.CloseIdleConnections()
	}
}

// A Folder is the part of an S3 bucket that holds the blobs of one cluster.
type Folder struct {
	*Bucket
	path string
}

// Folder returns the folder with this name in the S3 bucket.
func (b *Bucket) Folder(name string) Folder { return Folder{b, path.Join(b.prefix, name) + "/"} }

// unavailable wraps an error in ErrUnavailable. It returns nil for nil.
func unavailable(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, err)
}

// failure turns the S3 store's error for a blob into blob.ErrMissing or ErrUnavailable.
func failure(err error, hash blob.Hash) error {
	if minio.ToErrorResponse(err).Code == minio.NoSuchKey {
		return fmt.Errorf("%w: %s", blob.ErrMissing, hash)
	}
	return unavailable(err)
}

func (f Folder) write(ctx context.Context, name string, r io.Reader, size int64) error {
	_, err := f.client.PutObject(ctx, f.name, f.path+name, r, size, minio.PutObjectOptions{SendContentMd5: true})
	return err
}

// Put uploads a blob of the given size to the folder. A large blob goes in parts, of which one is in memory at a time.
func (f Folder) Put(ctx context.Context, hash blob.Hash, r io.Reader, size int64) error {
	return failure(f.write(ctx, hash.String(), r, size), hash)
}

func (f Folder) read(ctx context.Context, name string, w io.Writer) error {
	object, err := f.client.GetObject(ctx, f.name, f.path+name, minio.GetObjectOptions{})
	if err != nil {
		return err
	}
	defer func() { _ = object.Close() }() // the object was only read
	_, err = io.Copy(w, object)
	return err
}

// Get writes a blob's object to w. The caller must check the bytes against the hash.
func (f Folder) Get(ctx context.Context, hash blob.Hash, w io.Writer) error {
	err := f.read(ctx, hash.String(), w)
	if _, ofTheDisk := errors.AsType[*fs.PathError](err); ofTheDisk {
		return err
	}
	return failure(err, hash)
}

// OwnerNote returns the note that SetOwnerNote has stored in the folder, or nil if there is none.
func (f Folder) OwnerNote(ctx context.Context) ([]byte, error) {
	note := bytes.NewBuffer([]byte{})
	err := f.read(ctx, ownerNote, note)
	if minio.ToErrorResponse(err).Code == minio.NoSuchKey {
		return nil, nil
	}
	return note.Bytes(), unavailable(err)
}

// SetOwnerNote stores the note by which clusters tell whose folder this is.
func (f Folder) SetOwnerNote(ctx context.Context, note []byte) error {
	return unavailable(f.write(ctx, ownerNote, bytes.NewReader(note), int64(len(note))))
}

// Size returns a blob's length.
func (f Folder) Size(ctx context.Context, hash blob.Hash) (int64, error) {
	info, err := f.client.StatObject(ctx, f.name, f.path+hash.String(), minio.StatObjectOptions{})
	return info.Size, failure(err, hash)
}

// Remove deletes a blob from the folder. A blob that is not there is no error.
func (f Folder) Remove(ctx context.Context, hash blob.Hash) error {
	return failure(f.client.RemoveObject(ctx, f.name, f.path+hash.String(), minio.RemoveObjectOptions{}), hash)
}

// List returns the folder's blobs, each with the time when it was stored.
func (f Folder) List(ctx context.Context) (map[blob.Hash]time.Time, error) {
	stored := map[blob.Hash]time.Time{}
	for object := range f.client.ListObjectsIter(ctx, f.name, minio.ListObjectsOptions{Prefix: f.path}) {
		if object.Err != nil {
			return nil, unavailable(object.Err)
		} else if hash, err := blob.ParseHash(strings.TrimPrefix(object.Key, f.path)); err == nil {
			stored[hash] = object.LastModified
		}
	}
	return stored, ctx.Err()
}
