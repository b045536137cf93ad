package blobs

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/coordinator/internal/raftgroup"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/s3"
	"github.com/assay/assay/coordinator/internal/state"
)

// A restored or copied cluster has the id of the original, and so the same folder in the S3 bucket. To tell the two
// apart, the leader of the owning cluster keeps its position in a note in that folder. A cluster owns the folder if it
// has passed through that position, and has not been restored since. Any other cluster only reads from the folder, and
// keeps its blobs on its disks, since the owner would delete them.

var (
	errNotOwner = errors.New("the S3 bucket belongs to the cluster of which this one is a restore or a copy, " +
		"so this one only reads from it and keeps its blobs on its disks; " +
		"if that cluster is gone for good, run assay cluster take-bucket")
	// errBehindOwner means that a follower cannot tell yet who owns the S3 folder, since the owner note is ahead of the
	// follower's state.
	errBehindOwner = fmt.Errorf("%w: the bucket's owner is ahead of this coordinator", raftgroup.ErrNotLeader)
)

// checkOwner returns errNotOwner if the S3 folder belongs to another cluster. Otherwise, on the leader, it brings the
// folder's owner note up to date.
func (r *s3Remote) checkOwner(ctx context.Context, f s3.Folder) error {
	text, err := f.OwnerNote(ctx)
	if err != nil {
		return err
	}
	var (
		noted    = new(replicapb.Position)
		readable = text == nil || protojson.Unmarshal(text, noted) == nil
		leading  = r.group.Leads()
		ours     *replicapb.Position
		owned    bool
	)
	err = r.state.View(func(tx *state.Tx) {
		ours = tx.Position()
		owned = readable && tx.Includes(noted) && !tx.RestoredSince(noted.GetApplied())
	})
	if err != nil {
		return err
	} else if !leading && noted.GetApplied() > ours.GetApplied() {
		return errBehindOwner
	}
	if !owned && text == nil { // the first release left no note, so only an empty folder is nobody's
		objects, err := f.List(ctx)
		if err != nil {
			return err
		}
		owned = len(objects) == 0
	}
	wasDisowned := r.disowned.Swap(!owned)
	if !owned && !wasDisowned {
		r.log.Warn("not using the bucket", "reason", errNotOwner)
	}
	if !owned {
		return errNotOwner
	}
	// Within an epoch the note is renewed only now and then, since stores limit the writes to one object.
	due := ours.GetApplied() > noted.GetApplied() && time.Since(time.Unix(0, r.notedAt.Load())) >= r.upkeepInterval
	if leading && (text == nil || due || !proto.Equal(noted.GetEpoch(), ours.GetEpoch())) {
		return r.writeOwnerNote(ctx, f, ours)
	}
	return nil
}

// writeOwnerNote claims the S3 folder for the cluster that has reached this position.
func (r *s3Remote) writeOwnerNote(ctx context.Context, f s3.Folder, position *replicapb.Position) error {
	text, err := protojson.Marshal(position)
	if err != nil {
		return err
	}
	r.notedAt.Store(time.Now().UnixNano())
	return f.SetOwnerNote(ctx, text)
}

// BucketTrouble says why the cluster only reads from its S3 bucket. It returns "" if there is no such trouble.
func (s *Store) BucketTrouble() string {
	if s.remote != nil && s.remote.disowned.Load() {
		return errNotOwner.Error()
	}
	return ""
}

// TakeBucket makes this cluster the owner of its folder in the S3 bucket. This coordinator must be the leader.
func (s *Store) TakeBucket(ctx context.Context) error {
	if s.remote == nil {
		return fmt.Errorf("%w: the leader has no --s3, so there is no bucket to take", state.ErrNotYet)
	}
	f, folderErr := s.remote.folder()
	position, positionErr := s.state.Position()
	if err := errors.Join(folderErr, positionErr); err != nil {
		return err
	} else if err := s.remote.writeOwnerNote(ctx, f, position); err != nil {
		return err
	}
	s.log.Info("took over the bucket")
	return s.remote.checkOwner(ctx, f)
}
