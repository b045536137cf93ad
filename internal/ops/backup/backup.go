// Package backup is a cluster's state and blobs in a directory. It never looks into the state, and never deletes
// what the last whole backup there needs.
package backup

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"google.golang.org/grpc"

	"github.com/assay/assay/internal/data/blobstore"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/sys/disk"
	"github.com/assay/assay/internal/sys/usererr"
	"github.com/assay/assay/internal/wire/chunk"
	"github.com/assay/assay/internal/wire/client"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

const format, indexFile, blobsDir = "backup 1", "backup.json", "blobs"

// A Backup is a cluster as of one moment.
type Backup struct {
	ClusterID string    `json:"cluster_id"`
	Time      time.Time `json:"time"`
	// State is stored as a blob too.
	State blob.Hash        `json:"state"`
	Blobs []blob.Hash      `json:"blobs"`
	Store *blobstore.Store `json:"-"`
}

// Open reads the index of the one in dir.
func Open(dir string) (*Backup, error) {
	text, err := os.ReadFile(filepath.Join(dir, indexFile))
	if err != nil {
		return nil, usererr.Errorf("%w; give a directory that assay cluster backup has finished", err)
	}
	b := new(Backup)
	if err := disk.CheckFormat(dir, format); err != nil {
		return nil, usererr.Wrap(err)
	} else if err := json.Unmarshal(text, b); err != nil {
		return nil, usererr.Errorf("%s is damaged: %w", filepath.Join(dir, indexFile), err)
	}
	b.Store, err = blobstore.Open(filepath.Join(dir, blobsDir))
	return b, err
}

// Save backs a cluster up. If dir has an earlier backup of it, only what is new is fetched, and that backup stays
// whole until this one is. It returns the bytes that the directory then holds.
func Save(ctx context.Context, cluster *client.Cluster, dir string) (b *Backup, size int64, err error) {
	if entries, _ := os.ReadDir(dir); len(entries) > 0 && !slices.ContainsFunc(entries, func(e os.DirEntry) bool { return e.Name() == "LOCK" }) {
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
	earlier, _ := Open(dir) // nil if there is none
	err = cluster.Do(ctx, func(conn grpc.ClientConnInterface) error {
		b = &Backup{Time: time.Now().UTC().Truncate(time.Second), Store: store}
		if err := b.receiveState(ctx, conn); err != nil {
			return err
		} else if earlier != nil && earlier.ClusterID != b.ClusterID {
			return usererr.Errorf("%s has the backup of another cluster; choose another directory", dir)
		}
		return b.receiveBlobs(ctx, conn)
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
	size, err = b.prune()
	return b, size, err
}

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

// receiveBlobs also mends those of an earlier backup that are damaged.
func (b *Backup) receiveBlobs(ctx context.Context, conn grpc.ClientConnInterface) error {
	for _, hash := range b.Blobs {
		if file, err := b.Store.Open(hash); err == nil && file.Close() == nil {
			continue
		}
		var data []byte
		if err := client.Patiently(ctx, func() (err error) {
			data, err = client.GetBlob(ctx, conn, hash, "")
			return err
		}); err != nil {
			return err
		} else if _, err := b.Store.Put(data); err != nil {
			return fmt.Errorf("save a blob: %w", err)
		}
	}
	return nil
}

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
