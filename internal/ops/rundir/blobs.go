package rundir

import (
	"os"
	"path/filepath"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/job/replay"
)

// Reusing returns a function that takes a blob from an earlier download in this directory if it is there, and otherwise
// calls fetch.
func (d Dir) Reusing(fetch dataset.Fetch) dataset.Fetch {
	return func(hash blob.Hash) ([]byte, error) {
		for _, folder := range blobFolders {
			if data, err := replay.Blobs(d.Path(folder))(hash); err == nil {
				return data, nil
			}
		}
		return fetch(hash)
	}
}

// Keeping returns a function that takes a blob from the given folder if it is there, and otherwise calls fetch and
// saves the blob in that folder. So a download that was cut off goes on where it stopped.
func (d Dir) Keeping(folder string, fetch dataset.Fetch) dataset.Fetch {
	return func(hash blob.Hash) ([]byte, error) {
		data, err := replay.Blobs(d.Path(folder))(hash)
		if err == nil {
			return data, nil
		}
		data, err = fetch(hash)
		if err != nil {
			return nil, err
		}
		if err := os.MkdirAll(d.Path(folder), 0o755); err != nil {
			return nil, err
		}
		return data, d.Write(filepath.Join(folder, hash.String()), data)
	}
}
