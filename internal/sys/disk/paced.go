package disk

import (
	"io"
	"os"
)

// pacedBytes is the most that a paced file has written and not yet synced.
const pacedBytes = 8 << 20

// Paced returns a writer that syncs a file after every few MiB. It is for large files that must be synced in the end.
// One sync of hundreds of MiB would hold up every other sync on that disk for seconds, such as those of a Raft log.
func Paced(file *os.File) io.Writer { return &pacedWriter{file: file} }

type pacedWriter struct {
	file     *os.File
	unsynced int
}

func (w *pacedWriter) Write(data []byte) (written int, err error) {
	for written < len(data) && err == nil {
		var n int
		n, err = w.file.Write(data[written:min(len(data), written+pacedBytes-w.unsynced)])
		written, w.unsynced = written+n, w.unsynced+n
		if err == nil && w.unsynced == pacedBytes {
			w.unsynced, err = 0, w.file.Sync()
		}
	}
	return written, err
}
