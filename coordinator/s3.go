package coordinator

import (
	"cmp"
	"context"
	"math"
	"time"

	"github.com/assay/assay/coordinator/internal/s3"
	"github.com/assay/assay/internal/sys/usererr"
)

// S3 is a bucket in an S3-compatible store. All coordinators must have the same, or none.
type S3 struct {
	// URL is http[s]://HOST[:PORT]/BUCKET[/PREFIX][?region=REGION], or empty for none.
	URL string
	// LoginFile holds ACCESS_KEY:SECRET_KEY, and any session token on a second line. Without one, the keys come from
	// the environment, from ~/.aws, or from the role of the pod, container or machine.
	LoginFile string
	// CacheMiB bounds the copies that a coordinator keeps of what the bucket has. The default is 10 GiB.
	CacheMiB int
}

func (s S3) cacheBytes() int64 { return int64(cmp.Or(s.CacheMiB, 10<<10)) << 20 }

// open returns nil without a URL. A store that is down or busy does not keep a coordinator from starting.
func (s S3) open(ctx context.Context) (*s3.Bucket, error) {
	if s == (S3{}) {
		return nil, nil
	} else if s.URL == "" || s.CacheMiB < 0 || s.CacheMiB > math.MaxInt32 {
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
