// Package disk writes files atomically, so that they survive a crash, and locks data directories. The package does
// not interpret the contents of the files.
package disk

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"

	"github.com/gofrs/flock"
)

// WriteFile atomically replaces the file at path with data. After a crash, the file holds either all of the old
// contents or all of the new. Once WriteFile has returned, the new contents are on the disk.
func WriteFile(path string, data []byte, mode fs.FileMode) error {
	return WriteStream(path, mode, writing(data))
}

// WriteStream is like WriteFile, but takes the contents from the write function. If that function fails, the old file
// is left unchanged.
func WriteStream(path string, mode fs.FileMode, write func(io.Writer) error) error {
	if err := replace(path, write, mode, true); err != nil {
		return err
	}
	return syncDir(filepath.Dir(path))
}

// WriteVolatile is like WriteFile, but does not sync. Other processes never see a partly written file, but a power
// cut may leave the file incomplete.
func WriteVolatile(path string, data []byte, mode fs.FileMode) error {
	return replace(path, writing(data), mode, false)
}

// Rename moves a file within its file system, and syncs the new directory so that the new name survives a crash.
func Rename(from, to string) error {
	if err := move(from, to); err != nil {
		return err
	}
	return syncDir(filepath.Dir(to))
}

// Remove deletes a file, and syncs its directory so that a crash cannot bring the file back.
func Remove(path string) error {
	if err := Unlink(path); err != nil {
		return err
	}
	return syncDir(filepath.Dir(path))
}

func writing(data []byte) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	}
}

// replace writes a temporary file beside path and renames it to path. If durable is set, the file is synced first.
//
// The usual libraries do not fit here. google/renameio does not build on Windows, moby/sys/atomicwriter ignores the
// umask, and neither of them nor natefinch/atomic syncs the directory.
func replace(path string, write func(io.Writer) error, mode fs.FileMode, durable bool) error {
	// The mode is set when the file is created, because a later chmod would ignore the umask.
	partial := filepath.Join(filepath.Dir(path), ".partial-"+rand.Text())
	f, err := os.OpenFile(partial, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	if !durable {
		err = write(f)
	} else if err = write(Paced(f)); err == nil {
		err = f.Sync()
	}
	err = errors.Join(err, f.Close())
	if err == nil {
		err = move(f.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(f.Name()))
	}
	return nil
}

func syncDir(path string) error {
	if runtime.GOOS == "windows" {
		return nil // Windows cannot sync a directory.
	}
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// Claim creates a data directory if necessary, and locks it against every other process until release is called or
// this process ends.
//
// format names the kind of data in the directory and its version, such as "worker 1". Claim refuses a directory that
// has another format.
func Claim(dir, format string) (release func(), err error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("data directory: %w", err)
	}
	lock := flock.New(filepath.Join(dir, "LOCK"))
	if locked, err := lock.TryLock(); err != nil {
		return nil, fmt.Errorf("data directory: %w", err)
	} else if !locked {
		return nil, fmt.Errorf("another process is using %s; stop it, or give this one a directory of its own", dir)
	}
	release = func() { _ = lock.Close() } // If Close fails, the lock still ends when the process exits.
	if err := errors.Join(ignoreIfNew(dir), CheckFormat(dir, format)); err != nil {
		release()
		return nil, err
	}
	return release, nil
}

// ignoreIfNew keeps a data directory out of Git if the directory holds nothing but its lock file. A directory with
// other files is left alone, because those files may be the user's own.
func ignoreIfNew(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil || len(entries) > 1 {
		return err
	}
	return IgnoreInGit(dir)
}

// IgnoreInGit writes a .gitignore that covers everything in a directory, so that "git add -A" cannot commit a key. An
// existing .gitignore is left unchanged.
func IgnoreInGit(dir string) error {
	path := filepath.Join(dir, ".gitignore")
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return WriteFile(path, []byte("# This directory holds keys or private data.\n*\n"), 0o644)
}

// CheckFormat returns an error if the directory's FORMAT file names another format, and writes that file if it is
// missing. Unlike Claim, CheckFormat does not lock the directory.
func CheckFormat(dir, format string) error {
	path, want := filepath.Join(dir, "FORMAT"), "assay "+format
	stored, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return WriteFile(path, []byte(want+"\n"), 0o644)
	} else if err != nil {
		return err
	}
	got := strings.TrimSpace(string(stored))
	gotKind, gotVersion := splitFormat(got)
	if kind, version := splitFormat(want); gotKind == kind && gotVersion > version {
		return fmt.Errorf("%s was written by a newer Assay, in format %d, and this one reads up to %d; upgrade it",
			dir, gotVersion, version)
	} else if got != want {
		return fmt.Errorf("%s holds %q data, and this command needs %q; use another directory", dir, got, want)
	}
	return nil
}

func splitFormat(format string) (kind string, version int) {
	space := strings.LastIndexByte(format, ' ') + 1
	version, _ = strconv.Atoi(format[space:])
	return format[:space], version
}
