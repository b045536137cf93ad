// Package s3 keeps blobs in a bucket of an S3-compatible store. It never hands out bytes that it has not checked
// against their hash, and never touches an object whose name is not a hash.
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

	"github.com/assay/assay/internal/blob"
)

// ErrUnavailable is in every error but that of a missing blob.
var ErrUnavailable = errors.New("the S3 store fails")

// A Bucket is a place in a store.
type Bucket struct {
	client       *minio.Client
	transport    *http.Transport
	name, prefix string
}

// New takes http[s]://HOST[:PORT]/BUCKET[/PREFIX][?region=REGION]. It calls nothing.
func New(address, accessKey, secretKey string) (*Bucket, error) {
	u, err := url.Parse(address)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.User != nil || strings.Trim(u.Path, "/") == "" {
		return nil, errors.New("the S3 address must be like https://HOST/BUCKET, with the keys in a file of their own")
	}
	b := new(Bucket)
	b.name, b.prefix, _ = strings.Cut(strings.Trim(u.Path, "/"), "/")
	if b.transport, err = minio.DefaultTransport(u.Scheme == "https"); err != nil {
		return nil, err
	}
	b.client, err = minio.New(u.Host, &minio.Options{
		Creds: credentials.NewStaticV4(accessKey, secretKey, ""), Secure: u.Scheme == "https", Region: u.Query().Get("region"), Transport: b.transport, MaxRetries: 3,
	})
	return b, err
}

// Check tells a bucket that is not there, or keys that are wrong, from a store that is only down.
func (b *Bucket) Check(ctx context.Context) error {
	exists, err := b.client.BucketExists(ctx, b.name)
	if answer := minio.ToErrorResponse(err); answer.StatusCode/100 == 4 {
		return fmt.Errorf("the S3 store refuses the bucket %s: %w; check the keys and the region", b.name, err)
	} else if err == nil && !exists {
		return fmt.Errorf("the S3 store has no bucket %s; create it", b.name)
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

func failure(err error, hash blob.Hash) error {
	if err == nil {
		return nil
	} else if minio.ToErrorResponse(err).Code == minio.NoSuchKey {
		return fmt.Errorf("%w: %s", blob.ErrMissing, hash)
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, err)
}

// Put stores a blob.
func (f Folder) Put(ctx context.Context, hash blob.Hash, data []byte) error {
	_, err := f.client.PutObject(ctx, f.name, f.path+hash.String(), bytes.NewReader(data), int64(len(data)), minio.PutObjectOptions{SendContentMd5: true})
	return failure(err, hash)
}

// Get returns a blob. It deletes a damaged one, which is then missing.
func (f Folder) Get(ctx context.Context, hash blob.Hash) ([]byte, error) {
	object, err := f.client.GetObject(ctx, f.name, f.path+hash.String(), minio.GetObjectOptions{})
	if err != nil {
		return nil, failure(err, hash)
	}
	defer func() { _ = object.Close() }() // it was only read
	data, err := io.ReadAll(object)
	if err == nil && blob.Sum(data) != hash {
		return nil, errors.Join(fmt.Errorf("%w: %s was damaged", blob.ErrMissing, hash), f.Remove(ctx, hash))
	}
	return data, failure(err, hash)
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
			return nil, fmt.Errorf("%w: %w", ErrUnavailable, object.Err)
		} else if hash, err := blob.ParseHash(strings.TrimPrefix(object.Key, f.path)); err == nil {
			stored[hash] = object.LastModified
		}
	}
	return stored, ctx.Err()
}
