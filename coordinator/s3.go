package coordinator

import (
	"cmp"
	"context"
	"math"
	"time"

	"github.com/assay/assay/coordinator/internal/s3"
	"github.com/assay/assay/internal/sys/usererr"
)

// S3 names a bucket in an S3-compatible store, which keeps the cluster's blobs. Either all coordinators must name
// the same S3 bucket, or none may name one.
type S3 struct {
	// URL has the form http[s]://HOST[:PORT]/BUCKET[/PREFIX][?region=REGION]. It is empty if no S3 bucket is used.
	URL string
	// LoginFile holds ACCESS_KEY:SECRET_KEY, and any session token on a second line. Without this file, the keys
	// come from the environment, from ~/.aws, or from the role of the pod, container or machine.
	LoginFile string
	// CacheMiB bounds the coordinator's local copies of the S3 bucket's blobs. The default is 10 GiB.
	CacheMiB int
}

func (s S3) cacheBytes() int64 { return int64(cmp.Or(s.CacheMiB, 10<<10)) << 20 }

// open connects to the S3 bucket, or returns nil if none is configured. A store that is down or busy does not keep the
// coordinator from starting.
func (s S3) open(ctx context.Context) (*s3.Bucket, error) {
	if s == (S3{}) {
		return nil, nil
	}
	if s.URL == "" || s.CacheMiB < 0 || s.CacheMiB > math.MaxInt32 {
		return nil, usererr.Errorf("an S3 store takes an address, and its cache must be above 0")
	}
	bucket, err := s3.New(s.URL, s.LoginFile)
	if err != nil {
		return nil, usererr.Wrap(err)
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	if err := bucket.Check(ctx); err != nil {
		bucket.Close()
		return nil, err
	}
	return bucket, nil
}
