package disk

import (
	"errors"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/windows"
)

// OpenShared opens a file for reading, in such a way that the file can be replaced or deleted while it is open.
func OpenShared(path string) (*os.File, error) {
	// Unlike os.Open, an os.Root opens files with FILE_SHARE_DELETE.
	return os.OpenInRoot(filepath.Dir(path), filepath.Base(path))
}

// Unlink deletes a file, even while that file is being read. Unlike Remove, it does not sync.
func Unlink(path string) error { return whenFree(func() error { return os.Remove(path) }) }

// move renames a file, even while the file that it replaces is being read.
func move(from, to string) error {
	if filepath.Dir(from) != filepath.Dir(to) {
		return whenFree(func() error { return os.Rename(from, to) })
	}
	// Unlike os.Rename, an os.Root renames as POSIX does, so it can replace a file that OpenShared has opened.
	root, err := os.OpenRoot(filepath.Dir(to))
	if err != nil {
		return err
	}
	err = whenFree(func() error { return root.Rename(filepath.Base(from), filepath.Base(to)) })
	return errors.Join(err, root.Close())
}

// whenFree repeats a change for up to two seconds while Windows refuses it because a file is open. That outlasts a
// brief reader, such as os.ReadFile or a virus scanner.
func whenFree(change func() error) error {
	for deadline := time.Now().Add(2 * time.Second); ; time.Sleep(10 * time.Millisecond) {
		err := change()
		inUse := errors.Is(err, windows.ERROR_SHARING_VIOLATION) || errors.Is(err, windows.ERROR_ACCESS_DENIED)
		if !inUse || time.Now().After(deadline) {
			return err
		}
	}
}
