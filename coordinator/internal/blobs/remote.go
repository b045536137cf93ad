package blobs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/assay/assay/coordinator/internal/s3"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/data/blobstore"
	"github.com/assay/assay/internal/engine/blob"
)

// An s3Remote keeps the cluster's blobs in an S3 bucket, in a folder named for the cluster. The local copies are then
// only a cache, except for the blobs that the S3 bucket lacks.
type s3Remote struct {
	*Store
	bucket     *s3.Bucket
	cacheBytes int64
	// uploads bounds the uploads of all calls together, each of which holds a part of up to 16 MiB in memory.
	uploads *semaphore.Weighted
	// deleting keeps put from relying on an object that collect is about to delete.
	deleting sync.RWMutex
	// disowned is set if the S3 folder belonged to another cluster at the last check.
	disowned atomic.Bool
	// notedAt is when this coordinator last wrote the S3 folder's owner note, in Unix nanoseconds.
	notedAt atomic.Int64
}

// folder returns the cluster's folder in the S3 bucket.
func (r *s3Remote) folder() (f s3.Folder, err error) {
	err = r.state.View(func(tx *state.Tx) { f = r.bucket.Folder(tx.ClusterID()) })
	return f, err
}

// download makes a local copy of a blob. If the object is damaged and the cluster owns the folder, it deletes the
// object.
func (r *s3Remote) download(ctx context.Context, hash blob.Hash) error {
	f, err := r.folder()
	if err != nil {
		return err
	}
	err = r.Local.PutAs(hash, func(w io.Writer) error { return f.Get(ctx, hash, w) })
	if !errors.Is(err, blobstore.ErrWrongHash) {
		return err
	}
	err = fmt.Errorf("%w: the bucket's copy is damaged: %s", blob.ErrMissing, hash)
	if r.checkOwner(ctx, f) == nil {
		err = errors.Join(err, f.Remove(ctx, hash)) // so that a sound copy is uploaded in its place
	}
	return err
}

func (r *s3Remote) size(ctx context.Context, hash blob.Hash) (int64, error) {
	f, err := r.folder()
	if err != nil {
		return 0, err
	}
	return f.Size(ctx, hash)
}

// put uploads the blobs that the S3 bucket lacks. It returns errNotOwner if the folder is another cluster's.
func (r *s3Remote) put(ctx context.Context, hashes []blob.Hash) error {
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
			return r.upload(ctx, f, hash)
		})
	}
	return uploads.Wait()
}

// upload streams one blob to the S3 bucket.
func (r *s3Remote) upload(ctx context.Context, f s3.Folder, hash blob.Hash) error {
	file, err := r.Open(ctx, hash)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }() // the file was only read
	if err := r.uploads.Acquire(ctx, 1); err != nil {
		return err
	}
	defer r.uploads.Release(1)
	return f.Put(ctx, hash, file, file.Size())
}

// tidy trims the local cache. On the leader it also uploads the blobs that the S3 bucket lacks, and deletes the objects
// that no record refers to. It returns errNotOwner, and does nothing, if the folder is another cluster's.
func (r *s3Remote) tidy(ctx context.Context, cached []blobstore.Entry, ended endedGraces) error {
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
	referenced, err := r.Referenced(ctx, r.state.View)
	if err != nil {
		return err
	}
	if r.group.Leads() {
		var lacking []blob.Hash
		for hash := range referenced {
			if _, there := objects[hash]; !there {
				lacking = append(lacking, hash)
			}
		}
		err = r.put(ctx, lacking)
		if errors.Is(err, errNotOwner) {
			return err
		}
		err = errors.Join(err, r.collect(ctx, f, objects, cached, referenced, ended))
	}
	room := r.cacheBytes
	for _, entry := range slices.Backward(cached) {
		uploaded, safe := objects[entry.Hash]
		if referenced[entry.Hash] {
			room -= entry.Size
		}
		if referenced[entry.Hash] && safe && room < 0 {
			err = errors.Join(err, r.Local.Evict(entry))
			// Without a local copy, the blob's last use is its upload. A grace period that has ended stays ended.
			if recorded, found := ended[entry.Hash]; found && recorded.Equal(entry.Used) {
				r.recorded.CompareAndSwap(entry.Hash, recorded, uploaded)
			}
		} else if !referenced[entry.Hash] && r.pastGrace(ended, entry.Hash, entry.Used) {
			err = errors.Join(err, r.Local.Evict(entry))
		}
	}
	r.forgetRecorded(objects)
	return err
}

// collect deletes the S3 objects that no record refers to, once their grace period is over. The period runs from the
// last use of the local copy or, without a local copy, from the upload. A blob that has been used since the cache was
// listed is kept, because its record may have come meanwhile.
func (r *s3Remote) collect(
	ctx context.Context, f s3.Folder,
	uploaded map[blob.Hash]time.Time, cached []blobstore.Entry, referenced map[blob.Hash]bool, ended endedGraces,
) error {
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
		if !r.pastGrace(ended, hash, wanted) {
			return nil
		} else if err := r.group.VerifyLeader(); err != nil {
			return err
		}
		return f.Remove(ctx, hash)
	}
	for hash := range uploaded {
		if referenced[hash] {
			continue
		} else if err := remove(hash); err != nil {
			return fmt.Errorf("delete blob %s from the S3 bucket: %w", hash, err)
		}
	}
	return nil
}
