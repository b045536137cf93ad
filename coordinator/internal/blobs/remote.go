package blobs

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/assay/assay/coordinator/internal/s3"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/data/blobstore"
	"github.com/assay/assay/internal/engine/blob"
)

// A remote keeps the group's blobs in a bucket, in a folder named for the cluster. The local copies are then a
// cache, but for those that the bucket lacks.
type remote struct {
	*Store
	bucket     *s3.Bucket
	cacheBytes int64
	// deleting keeps put from counting on an object that is on its way out.
	deleting sync.RWMutex
	// disowned is whether the folder was another cluster's at the last look.
	disowned atomic.Bool
	// notedAt is when this node last wrote the owner's note, in Unix nanoseconds.
	notedAt atomic.Int64
}

func (r *remote) folder() (f s3.Folder, err error) {
	err = r.state.View(func(tx *state.Tx) { f = r.bucket.Folder(tx.ClusterID()) })
	return f, err
}

func (r *remote) get(ctx context.Context, hash blob.Hash) ([]byte, error) {
	f, err := r.folder()
	if err != nil {
		return nil, err
	}
	data, err := f.Get(ctx, hash)
	if errors.Is(err, s3.ErrDamaged) && r.checkOwner(ctx, f) == nil {
		err = errors.Join(err, f.Remove(ctx, hash)) // so that a sound copy is uploaded in its place
	}
	return data, err
}

func (r *remote) size(ctx context.Context, hash blob.Hash) (int64, error) {
	f, err := r.folder()
	if err != nil {
		return 0, err
	}
	return f.Size(ctx, hash)
}

// put uploads those that the bucket lacks. It returns errNotOwner if the folder is another cluster's.
func (r *remote) put(ctx context.Context, hashes []blob.Hash) error {
	f, err := r.folder()
	if err != nil {
		return err
	} else if err := r.checkOwner(ctx, f); err != nil {
		return err
	}
	r.deleting.RLock()
	defer r.deleting.RUnlock()
	var uploads errgroup.Group
	uploads.SetLimit(parallelBlobs)
	for _, hash := range hashes {
		uploads.Go(func() error {
			if _, err := f.Size(ctx, hash); !errors.Is(err, blob.ErrMissing) {
				return err
			}
			data, err := r.Get(ctx, hash)
			if err != nil {
				return err
			}
			return f.Put(ctx, hash, data)
		})
	}
	return uploads.Wait()
}

// tidy trims the cache. On the leader it also uploads what the bucket lacks, and deletes what nothing names.
// It returns errNotOwner, and does nothing, if the folder is another cluster's.
func (r *remote) tidy(ctx context.Context, cached []blobstore.Entry) error {
	f, err := r.folder()
	if err != nil {
		return err
	}
	if err := r.checkOwner(ctx, f); errors.Is(err, errBehindOwner) {
		return nil
	} else if err != nil {
		return err
	}
	objects, err := f.List(ctx)
	if err != nil {
		return err
	}
	named, err := r.Referenced(ctx, r.state.View)
	if err != nil {
		return err
	}
	if r.group.Leads() {
		var lacking []blob.Hash
		for hash := range named {
			if _, there := objects[hash]; !there {
				lacking = append(lacking, hash)
			}
		}
		err = r.put(ctx, lacking)
		if errors.Is(err, errNotOwner) {
			return err
		}
		err = errors.Join(err, r.collect(ctx, f, objects, cached, named))
	}
	room := r.cacheBytes
	for _, entry := range slices.Backward(cached) {
		_, safe := objects[entry.Hash]
		if named[entry.Hash] {
			room -= entry.Size
		}
		if named[entry.Hash] && safe && room < 0 || !named[entry.Hash] && r.pastGrace(entry.Hash, entry.Used) {
			err = errors.Join(err, r.Local.Evict(entry))
		}
	}
	return err
}

// collect deletes the objects that nothing names, unless one may be waiting for its record. The local copy says when
// it was last wanted; without one, its upload does. A record that has come since the cache was listed has changed that time.
func (r *remote) collect(ctx context.Context, f s3.Folder, uploaded map[blob.Hash]time.Time, cached []blobstore.Entry, named map[blob.Hash]bool) error {
	listed := map[blob.Hash]time.Time{}
	for _, entry := range cached {
		listed[entry.Hash] = entry.Used
	}
	remove := func(hash blob.Hash) error {
		r.deleting.Lock()
		defer r.deleting.Unlock()
		wanted, local := r.Local.Used(hash)
		if !wanted.Equal(listed[hash]) {
			return nil
		} else if !local {
			wanted = uploaded[hash]
		}
		if !r.pastGrace(hash, wanted) {
			return nil
		} else if err := r.group.VerifyLeader(); err != nil {
			return err
		}
		return f.Remove(ctx, hash)
	}
	for hash := range uploaded {
		if named[hash] {
			continue
		} else if err := remove(hash); err != nil {
			return fmt.Errorf("delete %s: %w", hash, err)
		}
	}
	return nil
}
