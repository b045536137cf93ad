package rundir

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/job/replay"
	"github.com/assay/assay/internal/sys/disk"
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

// KeepStream saves a blob of any size in the given folder, unless a sound copy is there. It takes the blob from the
// same folder of an earlier run if it can, and otherwise has fetch write it.
func (d Dir) KeepStream(folder string, hash blob.Hash, earlier Dir, fetch func(io.Writer) error) error {
	name := filepath.Join(folder, hash.String())
	save := func(source func(io.Writer) error) error {
		return disk.WriteStream(d.Path(name), 0o644, func(w io.Writer) error { return copyChecked(w, hash, source) })
	}
	if copyChecked(io.Discard, hash, contentsOf(d.Path(name))) == nil {
		return nil
	} else if err := os.MkdirAll(d.Path(folder), 0o755); err != nil || save(contentsOf(earlier.Path(name))) == nil {
		return err
	}
	return save(fetch)
}

// contentsOf returns a function that writes the contents of the file at path.
func contentsOf(path string) func(io.Writer) error {
	return func(w io.Writer) error {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		_, err = io.Copy(w, file)
		return errors.Join(err, file.Close())
	}
}

// copyChecked has source write to w, and returns an error unless what it wrote has the given hash.
func copyChecked(w io.Writer, hash blob.Hash, source func(io.Writer) error) error {
	hasher := blob.NewHasher()
	if err := source(io.MultiWriter(w, hasher)); err != nil {
		return err
	} else if hasher.Hash() != hash {
		return fmt.Errorf("blob %s arrived damaged", hash)
	}
	return nil
}
