package sshdeploy

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"google.golang.org/grpc/status"

	"github.com/assay/assay/internal/ops/backup"
)

// backupsDir is the folder of the cluster's directory that holds one backup for each upgrade.
const backupsDir = "backups"

// restartsCoordinator reports whether an upgrade would give a new program or new settings to a coordinator that has run
// on this host. A coordinator that is stopped counts too, since it has data.
func restartsCoordinator(h *host) bool {
	p := h.processes[coordinator]
	return p.stamp != "" && slices.ContainsFunc(h.services, func(s service) bool {
		return s.role == coordinator && p.stamp != s.stamp(h.programs)
	})
}

// backUp saves a backup of the cluster in a new folder, since a coordinator's data cannot be downgraded. An earlier
// backup is never overwritten, because it may be the only one from before an upgrade that ended halfway.
func (r *rollout) backUp(ctx context.Context) error {
	cluster, err := r.ownCluster()
	if err != nil {
		return err
	}
	defer cluster.Close()
	parent := filepath.Join(r.Cluster, backupsDir)
	if err := os.MkdirAll(parent, 0o700); err != nil {
		return err
	}
	dir, err := os.MkdirTemp(parent, time.Now().UTC().Format("2006-01-02-150405-"))
	if err != nil {
		return err
	}
	r.Note("backing up the cluster in " + dir)
	if _, _, err := backup.Save(ctx, cluster, dir, func(string, int64, int64) {}); err != nil {
		return errors.Join(errors.New(status.Convert(err).Message()), os.RemoveAll(dir))
	}
	return nil
}

// backUpIfNeeded takes a backup if the upgrade would restart a coordinator. If that fails, it fails that coordinator's
// host.
func (r *rollout) backUpIfNeeded(ctx context.Context) (ok bool) {
	i := slices.IndexFunc(r.hosts, restartsCoordinator)
	if i < 0 || r.NoBackup {
		return true
	}
	err := r.backUp(ctx)
	if err != nil {
		r.hosts[i].err = fmt.Errorf("nothing was upgraded, since no backup could be taken: %w; "+
			"if you have a backup of your own, give --no-backup", err)
	}
	return err == nil
}
