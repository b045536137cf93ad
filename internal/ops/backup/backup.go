// Package backup saves a cluster's replicated state and blobs in a directory, and opens such a directory again. It
// treats the state as opaque bytes, and never deletes a blob that the directory's last complete backup needs.
package backup

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/assay/assay/internal/data/blobstore"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/sys/disk"
	"github.com/assay/assay/internal/sys/usererr"
	"github.com/assay/assay/internal/wire/chunk"
	"github.com/assay/assay/internal/wire/client"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

const format, indexFile, blobsDir = "backup 1", "backup.json", "blobs"

// parallelBlobs is how many blobs are fetched at once. Small blobs would otherwise each wait for the link and the disk.
const parallelBlobs = 16

// A Progress is told how many of a backup's blobs are saved so far. It is called from several goroutines.
type Progress func(what string, done, total int64)

// A Backup is a copy of a cluster's state and blobs as of one moment. Its JSON form is the directory's index file.
type Backup struct {
	ClusterID string    `json:"cluster_id"`
	Time      time.Time `json:"time"`
	// State is the hash of the state's snapshot, which is kept in Store like any other blob.
	State blob.Hash        `json:"state"`
	Blobs []blob.Hash      `json:"blobs"`
	Store *blobstore.Store `json:"-"`
}

// Open reads the index of the backup in dir, and opens the backup's blob store.
func Open(dir string) (*Backup, error) {
	text, err := os.ReadFile(filepath.Join(dir, indexFile))
	if err != nil {
		return nil, usererr.Errorf("%w; give a directory that assay cluster backup has finished", err)
	}
	b := new(Backup)
	if err := disk.CheckFormat(dir, format); err != nil {
		return nil, usererr.Wrap(err)
	}
	if err := json.Unmarshal(text, b); err != nil {
		return nil, usererr.Errorf("%s is damaged: %w", filepath.Join(dir, indexFile), err)
	}
	b.Store, err = blobstore.Open(filepath.Join(dir, blobsDir))
	return b, err
}

// Save writes a backup of a cluster to dir, and returns the backup and the total size of its blobs. If dir holds an
// earlier backup of the same cluster, only the new blobs are fetched, and the earlier backup stays complete until the
// new backup is complete.
func Save(ctx context.Context, cluster *client.Cluster, dir string, progress Progress,
) (b *Backup, size int64, err error) {
	entries, _ := os.ReadDir(dir) // disk.Claim makes a missing directory, and reports any other failure.
	hasLock := slices.ContainsFunc(entries, func(e os.DirEntry) bool { return e.Name() == "LOCK" })
	if len(entries) > 0 && !hasLock {
		return nil, 0, usererr.Errorf("%s is neither empty nor a backup; choose another directory", dir)
	}
	release, err := disk.Claim(dir, format)
	if err != nil {
		return nil, 0, usererr.Wrap(err)
	}
	defer release()
	store, err := blobstore.Open(filepath.Join(dir, blobsDir))
	if err != nil {
		return nil, 0, err
	}
	earlier, _ := Open(dir) // earlier is nil if dir holds no backup yet.
	err = cluster.Do(ctx, func(conn grpc.ClientConnInterface) error {
		b = &Backup{Time: time.Now().UTC().Truncate(time.Second), Store: store}
		if err := b.receiveState(ctx, conn); err != nil {
			return err
		}
		if earlier != nil && earlier.ClusterID != b.ClusterID {
			return usererr.Errorf("%s has the backup of another cluster; choose another directory", dir)
		}
		return b.receiveBlobs(ctx, conn, progress)
	})
	if err != nil {
		return nil, 0, err
	}
	text, err := json.MarshalIndent(b, "", " ")
	if err == nil {
		err = disk.WriteFile(filepath.Join(dir, indexFile), append(text, '\n'), 0o600)
	}
	if err != nil {
		return nil, 0, err
	}
	// The backup is good even if the cluster cannot record it, as in an upgrade. Its status then shows an older one.
	_, _ = client.Call(ctx, cluster, assayv1.NewOperatorServiceClient, assayv1.OperatorServiceClient.NoteBackup,
		&assayv1.NoteBackupRequest{Age: durationpb.New(max(time.Since(b.Time), 0))})
	size, err = b.prune()
	return b, size, err
}

// receiveState downloads a snapshot of the state into the store, and records the cluster's id and the hashes of the
// blobs that the snapshot needs.
func (b *Backup) receiveState(ctx context.Context, conn grpc.ClientConnInterface) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := assayv1.NewOperatorServiceClient(conn).BackUp(ctx, new(assayv1.BackUpRequest))
	if err != nil {
		return err
	}
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	b.ClusterID = first.GetClusterId()
	b.State, err = b.Store.PutFrom(&chunk.Reader{Next: func() ([]byte, error) {
		m, err := stream.Recv()
		if err != nil {
			return nil, err
		}
		blobs, err := blob.FromBytes(m.GetBlobs())
		b.Blobs = append(b.Blobs, blobs...)
		return m.GetState(), err
	}})
	return err
}

// receiveBlobs downloads each blob of the backup that the store lacks, or holds only in a damaged copy.
func (b *Backup) receiveBlobs(ctx context.Context, conn grpc.ClientConnInterface, progress Progress) error {
	var done atomic.Int64
	downloads, ctx := errgroup.WithContext(ctx)
	downloads.SetLimit(parallelBlobs)
	for _, hash := range b.Blobs {
		downloads.Go(func() error {
			if err := b.receiveBlob(ctx, conn, hash); err != nil {
				return err
			}
			progress("blobs saved", done.Add(1), int64(len(b.Blobs)))
			return nil
		})
	}
	return downloads.Wait()
}

// receiveBlob streams one blob into the store, unless the store has a sound copy of it.
func (b *Backup) receiveBlob(ctx context.Context, conn grpc.ClientConnInterface, hash blob.Hash) error {
	if ctx.Err() != nil || b.Store.Check(hash) == nil {
		return ctx.Err()
	}
	err := client.Patiently(ctx, func() error {
		return b.Store.PutAs(hash, func(w io.Writer) error { return client.CopyBlob(ctx, conn, hash, "", w) })
	})
	if _, ofTheDisk := errors.AsType[*fs.PathError](err); ofTheDisk {
		return fmt.Errorf("save blob %s in the backup: %w", hash, err)
	}
	return err
}

// prune deletes the stored blobs that the backup does not need, and returns the total size of the remaining blobs.
func (b *Backup) prune() (keptBytes int64, err error) {
	needed := map[blob.Hash]bool{b.State: true}
	for _, hash := range b.Blobs {
		needed[hash] = true
	}
	entries, err := b.Store.List()
	for _, e := range entries {
		if needed[e.Hash] {
			keptBytes += e.Size
		} else {
			err = errors.Join(err, b.Store.Evict(e))
		}
	}
	return keptBytes, err
}
