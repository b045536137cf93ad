package jobfile

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/assay/assay/internal/data/onnxfile"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/onnx"
	"github.com/assay/assay/internal/job/jobspec"
)

// PutModel reads the model files that the spec names by path, and stores each one by calling put. It then changes the
// spec to name those files by hash instead.
func (f *File) PutModel(put func([]byte) (blob.Hash, error)) error {
	store := func(field, path string, hash **string, read func(string) ([]byte, error)) error {
		data, err := read(f.beside(path))
		if err != nil {
			return &jobspec.Error{Field: field + ".path", Problem: err.Error()}
		}
		sum, err := put(data)
		switch {
		case err != nil:
			return err
		case *hash == nil:
			*hash = new(sum.String())
		case !strings.EqualFold(**hash, sum.String()):
			problem := fmt.Sprintf("is %s, but the file has the hash %s", **hash, sum)
			return &jobspec.Error{Field: field + ".hash", Problem: problem}
		}
		return nil
	}
	if s := f.Spec.GetModel().GetOnnx(); s.GetPath() != "" {
		if err := store("model.onnx", s.GetPath(), &s.Hash, ReadModel); err != nil {
			return f.Locate(err)
		}
		s.Path = nil
	}
	if s := f.Spec.GetModel().GetInit(); s.GetPath() != "" {
		if err := store("model.init", s.GetPath(), &s.Hash, os.ReadFile); err != nil {
			return f.Locate(err)
		}
		s.Origin = nil
	}
	return nil
}

// ReadModel reads an ONNX file, with any external weights, as one blob. It refuses a model that cannot be parsed, so
// that the mistake is found before the upload.
func ReadModel(path string) ([]byte, error) {
	data, err := onnxfile.Read(path)
	if err != nil {
		return nil, err
	}
	if _, err := onnx.Parse(data); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return data, nil
}

// ModelSource resolves the source of a pretrained model or an adapter. A relative path starts from the job file's
// folder. A source that names nothing there, and starts with neither . nor ~, is left as a name on the Hub.
func (f *File) ModelSource(source string) string {
	if _, err := os.Stat(f.beside(source)); source == "" || err != nil && strings.IndexAny(source, ".~") != 0 {
		return source
	}
	if path, err := filepath.Abs(f.beside(source)); err == nil { // A short path could pass for a name on the Hub.
		return path
	}
	return f.beside(source)
}

// BasePath returns the path of the file that holds the base of the job's ONNX model.
func (f *File) BasePath() string { return f.beside(f.Spec.GetModel().GetOnnx().GetBase().GetPath()) }

// ModelPaths returns the paths of the local files that the job's model names. Call it before PutModel, which removes
// those paths from the spec.
func (f *File) ModelPaths() (paths []string) {
	for _, path := range []string{f.Spec.GetModel().GetOnnx().GetPath(), f.Spec.GetModel().GetInit().GetPath()} {
		if path != "" {
			paths = append(paths, f.beside(path))
		}
	}
	return paths
}
