package datadir

import (
	"errors"
	"io/fs"
	"path/filepath"
	"strconv"

	"github.com/hashicorp/raft"

	"github.com/assay/assay/internal/sys/disk"
)

// A Origin says what a data directory shows of its own past. It is stored until the node has caught up.
type Origin string

const (
	// Intact directories are as the node left them, as far as can be seen. A disk's own snapshot looks so too.
	Intact Origin = ""
	// Empty directories are new, or have lost all that the node had promised to keep.
	Empty Origin = "empty"
	// Copied directories may have been moved, or may have been put back from an older copy.
	Copied Origin = "copied"
)

// stampFile is written at every start, and the log's file records when the file system says that it was. No program
// that copies files can keep that time.
const stampFile = "STAMP"

// Examine returns the directory's origin, and stamps the directory for the next start.
func (d *Dir) Examine() (Origin, error) {
	stored, storedErr := d.setting(originKey)
	stamp, stampErr := d.setting(stampKey)
	found, foundErr := d.readStamp()
	used, usedErr := raft.HasExistingState(d.Log, d.Log, d.Snapshots)
	if err := errors.Join(storedErr, stampErr, foundErr, usedErr); err != nil {
		return Intact, err
	}
	origin := Origin(stored)
	if !used {
		origin = Empty
	} else if origin == Intact && stamp != "" && stamp != found {
		origin = Copied
	}
	if err := d.set(originKey, string(origin)); err != nil {
		return Intact, err
	}
	return origin, d.stamp()
}

func (d *Dir) readStamp() (string, error) {
	changed, err := changeTime(filepath.Join(d.Path, stampFile))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return strconv.FormatInt(changed, 10), err
}

func (d *Dir) stamp() error {
	// With no stamp on record, a crash between the next two steps does not pass for a copy.
	if err := d.set(stampKey, ""); err != nil {
		return err
	}
	text := []byte("Assay tells by this file whether the directory has been copied.\n")
	if err := disk.WriteFile(filepath.Join(d.Path, stampFile), text, 0o600); err != nil {
		return err
	}
	stamp, err := d.readStamp()
	if err != nil {
		return err
	}
	return d.set(stampKey, stamp)
}

// MarkIntact stores that the directory is up to date, whatever its origin was.
func (d *Dir) MarkIntact() error { return d.set(originKey, string(Intact)) }
