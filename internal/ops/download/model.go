package download

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/assay/assay/internal/data/modelfolder"
	"github.com/assay/assay/internal/data/modelindex"
	"github.com/assay/assay/internal/data/tensorfile"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/pretrained"
	"github.com/assay/assay/internal/sys/disk"
	"github.com/assay/assay/internal/sys/usererr"
)

// Pretrained saves the pretrained model that an index lists into a new or empty directory, as a folder that has the
// index's hash when it is opened again. It holds one tensor at a time, and leaves no file behind if it fails.
func Pretrained(dir string, index *modelindex.Index, fetch dataset.Fetch, progress func(what string, done, total int64),
) (err error) {
	if entries, err := os.ReadDir(dir); len(entries) > 0 {
		return usererr.Errorf("--out is %s, which has files in it; give a new directory", dir)
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return usererr.Errorf("--out: %w", err)
	}
	base, err := pretrained.LoadManifest(index.Base, fetch)
	if err != nil {
		return err
	}
	files, err := index.ReadFiles(fetch)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return usererr.Errorf("--out: %w", err)
	}
	var done int64
	err = writeBase(filepath.Join(dir, modelfolder.WeightsFile), base, func(hash blob.Hash) ([]byte, error) {
		chunk, err := fetch(hash)
		done += int64(len(chunk))
		progress("bytes of the base downloaded", done, base.Bytes())
		return chunk, err
	})
	for name, data := range files {
		if err == nil {
			err = disk.WriteFile(filepath.Join(dir, name), data, 0o644)
		}
	}
	if err != nil {
		for _, name := range modelfolder.SavedFiles {
			_ = os.Remove(filepath.Join(dir, name)) // Most of these files were never written.
		}
	}
	return err
}

// writeBase writes all of a base's tensors as one safetensors file, in the types that they are stored in.
func writeBase(path string, base *pretrained.Manifest, fetch dataset.Fetch) error {
	var entries []tensorfile.Entry
	for _, t := range base.Tensors {
		entries = append(entries, tensorfile.Entry{Name: t.Name, Element: t.Element, Shape: t.Shape})
	}
	return tensorfile.Write(path, entries, map[string]string{"format": "pt"}, func(i int) ([]byte, error) {
		return base.Tensors[i].Read(fetch)
	})
}
