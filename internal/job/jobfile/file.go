// Package jobfile reads job files, in YAML or JSON, and the model files that they name.
package jobfile

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/assay/assay/internal/data/ingest"
	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/sys/yamlfile"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A File is a job file that has been read and has passed jobspec.Check.
type File struct {
	Spec  *assayv1.JobSpec
	path  string
	lines map[string]int // the line of each key in the file, by its field path, such as optimizer.adam.lr
	// overridden holds the text of the override that has set a field, by the field's path.
	overridden map[string]string
}

// Read reads and checks a job file, in YAML or JSON. A relative dataset.source is taken to start from the job file's
// folder, and is rewritten accordingly. Each override, such as optimizer.adam.lr=0.01, replaces a field of the file.
func Read(path string, overrides ...string) (*File, error) {
	root, err := yamlfile.Read(path)
	if err != nil {
		return nil, err
	}
	return decode(root, path, overrides)
}

// Parse is like Read, for a job that is in no file. Its relative paths start from the working directory.
func Parse(text io.Reader, overrides ...string) (*File, error) {
	root, err := yamlfile.Parse("the job", text)
	if err != nil {
		return nil, err
	}
	return decode(root, "", overrides)
}

// decode converts and checks the parsed job file at path, which is "" for a job that is in no file.
func decode(root *yaml.Node, path string, overrides []string) (*File, error) {
	f := &File{Spec: new(assayv1.JobSpec), path: path, lines: map[string]int{}, overridden: map[string]string{}}
	for _, text := range overrides {
		if err := f.applyOverride(root, text); err != nil {
			return nil, err
		}
	}
	err := f.decodeMessage(root, f.Spec.ProtoReflect(), "")
	if err == nil {
		err = jobspec.Check(f.Spec)
	}
	if err != nil {
		return nil, f.Locate(err)
	}
	f.anchorPaths()
	if source := f.Spec.GetDataset().GetSource(); source != "" && !ingest.IsURL(source) {
		f.Spec.Dataset.Origin = &assayv1.DatasetSpec_Source{Source: f.beside(source)}
	}
	return f, nil
}

// beside resolves a relative path against the job file's folder, and one that starts with ~/ against the user's home.
func (f *File) beside(path string) string {
	if home, err := os.UserHomeDir(); err == nil && strings.HasPrefix(path, "~/") {
		return filepath.Join(home, path[1:])
	}
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(filepath.Dir(f.path), path)
}

// Locate prefixes a *jobspec.Error with the job file's name and the line of the field at fault. If the file lacks that
// field, the line is that of the nearest enclosing field. If an override has set the field, the prefix is that
// override. Other errors are returned unchanged.
func (f *File) Locate(err error) error {
	var specErr *jobspec.Error
	if !errors.As(err, &specErr) {
		return err
	} else if text := f.overrideOf(specErr.Field); text != "" {
		return fmt.Errorf("--set %.200q: %w", text, err)
	} else if f.path == "" {
		return err
	}
	for field := specErr.Field; field != ""; field = enclosing(field) {
		if line, ok := f.lines[field]; ok {
			return fmt.Errorf("%s:%d: %w", f.path, line, err)
		}
	}
	return fmt.Errorf("%s: %w", f.path, err)
}
