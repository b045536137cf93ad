package replica

import (
	"errors"
	"io/fs"
	"path/filepath"
	"strconv"

	"github.com/hashicorp/raft"

	"github.com/assay/assay/internal/sys/disk"
)

// A dirOrigin says what a data directory shows of its own past. It is stored until the node has caught up.
type dirOrigin string

const (
	// intact directories are as the node left them, as far as can be seen. A disk's own snapshot looks so too.
	intact dirOrigin = ""
	// empty directories are new, or have lost all that the node had promised to keep.
	empty dirOrigin = "empty"
	// copied directories may have been moved, or may have been put back from an older copy.
	copied dirOrigin = "copied"
)

// stampFile is written at every start, and the log's file records when the file system says that it was. No program
// that copies files can keep that time.
const stampFile = "STAMP"

// examine returns the directory's origin, and stamps the directory for the next start.
func (d *directory) examine() (dirOrigin, error) {
	stored, storedErr := d.setting(originKey)
	stamp, stampErr := d.setting(stampKey)
	found, foundErr := d.readStamp()
	used, usedErr := raft.HasExistingState(d.log, d.log, d.snapshots)
	if err := errors.Join(storedErr, stampErr, foundErr, usedErr); err != nil {
		return intact, err
	}
	origin := dirOrigin(stored)
	if !used {
		origin = empty
	} else if origin == intact && stamp != "" && stamp != found {
		origin = copied
	}
	if err := d.set(originKey, string(origin)); err != nil {
		return intact, err
	}
	return origin, d.stamp()
}

func (d *directory) readStamp() (string, error) {
	changed, err := changeTime(filepath.Join(d.path, stampFile))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return strconv.FormatInt(changed, 10), err
}

func (d *directory) stamp() error {
	// With no stamp on record, a crash between the next two steps does not pass for a copy.
	if err := d.set(stampKey, ""); err != nil {
		return err
	}
	text := []byte("Assay tells by this file whether the directory has been copied.\n")
	if err := disk.WriteFile(filepath.Join(d.path, stampFile), text, 0o600); err != nil {
		return err
	}
	stamp, err := d.readStamp()
	if err != nil {
		return err
	}
	return d.set(stampKey, stamp)
}
