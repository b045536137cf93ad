// Package onnxfile reads an ONNX model from disk, together with its external data files.
package onnxfile

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/assay/assay/internal/engine/onnx"
)

// Read returns the ONNX model at path as a single blob, with its external data inlined.
func Read(path string) ([]byte, error) {
	info, err := os.Stat(path)
	if err == nil && info.Size() > onnx.MaxBytes {
		return nil, fmt.Errorf("%s has %d MiB, and the limit is %d", path, info.Size()>>20, onnx.MaxBytes>>20)
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	data, err = onnx.Inline(data, func(location string) (onnx.ExternalFile, error) {
		return openWithin(filepath.Dir(path), location)
	})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return data, nil
}

// openWithin opens a model's external data file, and refuses any location outside the model's folder, even through a
// symbolic link. External data is uploaded with the model, so a stranger's model could otherwise leak any local file.
func openWithin(folder, location string) (onnx.ExternalFile, error) {
	if !filepath.IsLocal(location) {
		return nil, fmt.Errorf("%q is outside the model's folder", location)
	}
	file, err := os.OpenInRoot(folder, location)
	if err != nil {
		return nil, fmt.Errorf("%w; it must lie in the model's folder", err)
	}
	return file, nil
}
