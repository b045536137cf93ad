// Package s3 keeps blobs in a bucket of an S3-compatible store. It never hands out bytes that it has not checked
// against their hash. Beside the note that names a folder's owner, it touches no object whose name is not a hash.
package s3

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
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

var (
	// ErrUnavailable is in every error but that of a missing blob.
	ErrUnavailable = errors.New("the S3 store fails")
	// ErrDamaged is a kind of blob.ErrMissing: the object is there, and does not have its hash.
	ErrDamaged = fmt.Errorf("%w: the bucket's copy is damaged", blob.ErrMissing)
)

// ownerNote is the object in a folder that says which cluster may delete from it.
const ownerNote = "OWNER"

// A Bucket is a place in a store.
type Bucket struct {
	client       *minio.Client
	login        *credentials.Credentials
	transport    *http.Transport
	name, prefix string
}

// New takes http[s]://HOST[:PORT]/BUCKET[/PREFIX][?region=REGION]. It calls nothing.
// Without a login file, the keys come from where AWS's own tools look for them.
func New(address, loginFile string) (*Bucket, error) {
	u, err := url.Parse(address)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.User != nil || strings.Trim(u.Path, "/") == "" {
		return nil, errors.New("the S3 address must be like https://HOST/BUCKET, with the keys in a file of their own")
	}
	b := new(Bucket)
	b.name, b.prefix, _ = strings.Cut(strings.Trim(u.Path, "/"), "/")
	if b.transport, err = minio.DefaultTransport(u.Scheme == "https"); err != nil {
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

// Check returns a usage error for a bucket that is not there, or keys that are wrong. It returns another error if no
// keys are to be had, which time may cure. A store that is down or busy passes.
func (b *Bucket) Check(ctx context.Context) error {
	if _, err := b.login.GetWithContext(&credentials.CredContext{Context: ctx, Client: http.DefaultClient}); err != nil {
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

// Close ends the connections. The bucket may be nil.
func (b *Bucket) Close() {
	if b != nil {
		b.transport.CloseIdleConnections()
	}
}

// A Folder is the blobs of one cluster.
type Folder struct {
	*Bucket
	path string
}

// Folder returns the one with this name.
func (b *Bucket) Folder(name string) Folder { return Folder{b, path.Join(b.prefix, name) + "/"} }

func unavailable(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, err)
}

func failure(err error, hash blob.Hash) error {
	if minio.ToErrorResponse(err).Code == minio.NoSuchKey {
		return fmt.Errorf("%w: %s", blob.ErrMissing, hash)
	}
	return unavailable(err)
}

func (f Folder) write(ctx context.Context, name string, data []byte) error {
	options := minio.PutObjectOptions{SendContentMd5: true}
	_, err := f.client.PutObject(ctx, f.name, f.path+name, bytes.NewReader(data), int64(len(data)), options)
	return err
}

// Put stores a blob.
func (f Folder) Put(ctx context.Context, hash blob.Hash, data []byte) error {
	return failure(f.write(ctx, hash.String(), data), hash)
}

func (f Folder) read(ctx context.Context, name string) ([]byte, error) {
	object, err := f.client.GetObject(ctx, f.name, f.path+name, minio.GetObjectOptions{})
	if err != nil {
		return nil, err
	}
	defer func() { _ = object.Close() }() // it was only read
	return io.ReadAll(object)
}

// Get returns a blob.
func (f Folder) Get(ctx context.Context, hash blob.Hash) ([]byte, error) {
	data, err := f.read(ctx, hash.String())
	if err == nil && blob.Sum(data) != hash {
		return nil, fmt.Errorf("%w: %s", ErrDamaged, hash)
	}
	return data, failure(err, hash)
}

// OwnerNote returns what SetOwnerNote has stored, or nil.
func (f Folder) OwnerNote(ctx context.Context) ([]byte, error) {
	note, err := f.read(ctx, ownerNote)
	if minio.ToErrorResponse(err).Code == minio.NoSuchKey {
		return nil, nil
	}
	return note, unavailable(err)
}

// SetOwnerNote stores the note by which clusters tell whose folder this is.
func (f Folder) SetOwnerNote(ctx context.Context, note []byte) error {
	return unavailable(f.write(ctx, ownerNote, note))
}

// Size returns a blob's length.
func (f Folder) Size(ctx context.Context, hash blob.Hash) (int64, error) {
	info, err := f.client.StatObject(ctx, f.name, f.path+hash.String(), minio.StatObjectOptions{})
	return info.Size, failure(err, hash)
}

// Remove deletes a blob, if it is there.
func (f Folder) Remove(ctx context.Context, hash blob.Hash) error {
	return failure(f.client.RemoveObject(ctx, f.name, f.path+hash.String(), minio.RemoveObjectOptions{}), hash)
}

// List returns when each blob was stored.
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
