//go:build linux || darwin

package modelfolder

import (
	"fmt"
	"os"
	"syscall"
	"time"
)

// identify returns a text that differs after any write to a file, and the time of the file's last change. The text has
// the inode's time of change, which unlike the time of modification is beyond the reach of cp -p, tar and touch.
func identify(info os.FileInfo) (identity string, changed time.Time) {
	s, ok := info.Sys().(*syscall.Stat_t)
	if !ok {
		return "", time.Time{}
	}
	changed = changeTime(s)
	return fmt.Sprint(s.Dev, s.Ino, s.Size, info.ModTime().UnixNano(), changed.UnixNano()), changed
}
