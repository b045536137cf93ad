// Package disk writes files that survive a crash, and claims data directories.
// It knows nothing of what the files hold.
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

// WriteFile replaces the file at path with data. After a crash the file is whole,
// either old or new; once WriteFile has returned, it is new.
func WriteFile(path string, data []byte, mode fs.FileMode) error {
	return WriteStream(path, mode, writing(data))
}

// WriteStream is WriteFile for what write writes. If that fails, the old file stays.
func WriteStream(path string, mode fs.FileMode, write func(io.Writer) error) error {
	if err := replace(path, write, mode, true); err != nil {
		return err
	}
	return syncDir(filepath.Dir(path))
}

// WriteVolatile is WriteFile without the wait for the disk. Other processes never
// see half a file, but a power cut may leave one.
func WriteVolatile(path string, data []byte, mode fs.FileMode) error {
	return replace(path, writing(data), mode, false)
}

// Rename gives a file another name in its directory, which it keeps through a crash.
func Rename(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return syncDir(filepath.Dir(to))
}

// Remove deletes a file, which stays gone through a crash.
func Remove(path string) error {
	if err := os.Remove(path); err != nil {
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

func replace(path string, write func(io.Writer) error, mode fs.FileMode, durable bool) error {
	// The file is created with its mode, and not changed to it, so that the umask holds.
	partial := filepath.Join(filepath.Dir(path), ".partial-"+rand.Text())
	f, err := os.OpenFile(partial, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	err = write(f)
	if err == nil && durable {
		err = f.Sync()
	}
	if err = errors.Join(err, f.Close()); err == nil {
		err = os.Rename(f.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(f.Name()))
	}
	return nil
}

func syncDir(path string) error {
	if runtime.GOOS == "windows" {
		return nil // it cannot open a directory for this
	}
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// Claim creates the data directory if need be, and locks it against every other
// process until release is called or this process ends.
//
// format says what the directory holds, and in which version: "worker 1". A
// directory of another format is refused.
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
	release = func() { _ = lock.Close() } // the lock ends with the process at the latest
	if err := errors.Join(ignoreIfNew(dir), CheckFormat(dir, format)); err != nil {
		release()
		return nil, err
	}
	return release, nil
}

// ignoreIfNew keeps a data directory out of Git if it holds only its lock. Any other files may be a user's own.
func ignoreIfNew(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil || len(entries) > 1 {
		return err
	}
	return IgnoreInGit(dir)
}

// IgnoreInGit has Git pass over all that is in a directory, so that git add -A commits no key.
// It leaves a .gitignore that is there already.
func IgnoreInGit(dir string) error {
	path := filepath.Join(dir, ".gitignore")
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return WriteFile(path, []byte("# This directory holds keys or private data.\n*\n"), 0o644)
}

// CheckFormat is the part of Claim that needs no lock.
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
		return fmt.Errorf("%s was written by a newer Assay, in format %d, and this one reads up to %d; upgrade it", dir, gotVersion, version)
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
