//go:build !windows

package disk

import "os"

// OpenShared opens a file for reading, in such a way that the file can be replaced or deleted while it is open.
func OpenShared(path string) (*os.File, error) { return os.Open(path) }

// Unlink deletes a file, even while that file is being read. Unlike Remove, it does not sync.
func Unlink(path string) error { return os.Remove(path) }

// move renames a file, even while the file that it replaces is being read.
func move(from, to string) error { return os.Rename(from, to) }
