package datadir

import (
	"os"
	"syscall"
)

// changeTime returns when a file was created, in nanoseconds. A copy is created anew.
func changeTime(path string) (int64, error) {
	info, err := os.Stat(path)
	if err != nil {
		return 0, err
	}
	return info.Sys().(*syscall.Win32FileAttributeData).CreationTime.Nanoseconds(), nil
}
