package datadir

import (
	"errors"
	"io/fs"
	"path/filepath"
	"strconv"

	"github.com/hashicorp/raft"

	"github.com/assay/assay/internal/sys/disk"
)

// An Origin says whether a data directory is intact, empty or a copy. It is stored until the coordinator has caught up.
type Origin string

const (
	// Intact means that the directory is as the coordinator left it, as far as can be seen. A directory that was rolled
	// back by a disk's own snapshot looks intact too.
	Intact Origin = ""
	// Empty means that the directory is new, or has lost all that the coordinator had promised to keep.
	Empty Origin = "empty"
	// Copied means that the directory has been moved, or has been put back from a copy that may be old.
	Copied Origin = "copied"
)

// stampFile is written at every start, and its change time is recorded in the Raft log's file. No program that copies
// files can preserve that time, so a different time reveals a copy.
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

// readStamp returns the change time of stampFile as text, or "" if the file is missing.
func (d *Dir) readStamp() (string, error) {
	changed, err := changeTime(filepath.Join(d.Path, stampFile))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return strconv.FormatInt(changed, 10), err
}

// stamp writes stampFile anew, and records its change time.
func (d *Dir) stamp() error {
	// The recorded stamp is cleared first, so that a crash between the next two steps does not look like a copy.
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
