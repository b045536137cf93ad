//go:build unix

package datadir

import (
	"io/fs"

	"golang.org/x/sys/unix"
)

// changeTime returns when a file's inode was last changed, in nanoseconds.
func changeTime(path string) (int64, error) {
	var info unix.Stat_t
	if err := unix.Stat(path, &info); err != nil {
		return 0, &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	return info.Ctim.Nano(), nil
}
