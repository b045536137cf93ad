package rundir

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/job/replay"
)

// Reusing returns a fetch that first looks among the blobs of the download in this directory.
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

// Keeping returns a fetch that keeps its blobs in a folder, and gets only those that the
// folder lacks. So a download that was cut off goes on where it stopped.
func (d Dir) Keeping(folder string, fetch dataset.Fetch) dataset.Fetch {
	return func(hash blob.Hash) ([]byte, error) {
		data, err := replay.Blobs(d.Path(folder))(hash)
		if err == nil {
			return data, nil
		}
		if data, err = fetch(hash); err != nil {
			return nil, err
		}
		return data, errors.Join(os.MkdirAll(d.Path(folder), 0o755), d.Write(filepath.Join(folder, hash.String()), data))
	}
}
