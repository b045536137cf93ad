// Package rundir manages a directory of results, as assay train and assay job download write it. New results never
// overwrite earlier ones, which are moved to a numbered folder under previous.
package rundir

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/gofrs/flock"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/model"
	"github.com/assay/assay/internal/job/replay"
	"github.com/assay/assay/internal/ops/tensorboard"
	"github.com/assay/assay/internal/sys/disk"
	"github.com/assay/assay/internal/sys/usererr"
)

const (
	MetricsFile = "metrics.csv"
	// previousDir has a numbered folder for each earlier run.
	PreviousDir = "previous"
	// The checkpoint file is the hash of the rest, the resolved spec after its length
	// as a varint, and a training checkpoint.
	CheckpointFile = "checkpoint"
)

// resultFiles are all that a run or a download leaves at the top of its directory. The resolved job marks the others
// as a run's, so it is the last to leave.
var resultFiles = []string{
	replay.ModelFile, replay.ONNXFile, MetricsFile, tensorboard.FileName, CheckpointFile,
	replay.TranscriptFile, replay.SpecFile,
}

// blobFolders are where a download keeps files that are named by their hashes.
var blobFolders = []string{replay.DataDir, replay.CheckpointDir, replay.SourceDir}

// An Dir is a directory of results.
type Dir string

func (d Dir) Path(name string) string { return filepath.Join(string(d), name) }

func (d Dir) Write(name string, data []byte) error {
	return disk.WriteFile(d.Path(name), data, 0o644)
}

func (d Dir) WriteModel(m *model.Model, weights []float32) error {
	return errors.Join(d.Write(replay.ModelFile, m.Safetensors(weights)), d.Write(replay.ONNXFile, m.ONNX(weights)))
}

func (d Dir) WriteMessage(name string, m proto.Message) error {
	compact, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(m)
	if err != nil {
		return err
	}
	var text bytes.Buffer
	if err := json.Indent(&text, compact, "", "  "); err != nil {
		return err
	}
	return d.Write(name, append(text.Bytes(), '\n'))
}

func (d Dir) Has(name string) bool {
	_, err := os.Lstat(d.Path(name))
	return err == nil
}

// Lock makes the directory, and keeps every other run or download out of it until the lock is closed.
func (d Dir) Lock() (*flock.Flock, error) {
	if err := os.MkdirAll(string(d), 0o755); err != nil {
		return nil, usererr.Errorf("--out: %w", err)
	}
	lock := flock.New(d.Path(".lock"))
	locked, err := lock.TryLock()
	if err != nil {
		return nil, usererr.Errorf("--out: %w", err)
	}
	if !locked {
		return nil, usererr.Errorf("another process is writing to %s; wait for it, or give another --out", d)
	}
	return lock, nil
}

// Contents lists the files of the run or download in the directory. Whatever else lies there is the user's.
func (d Dir) Contents() (names []string) {
	for _, folder := range blobFolders {
		entries, _ := os.ReadDir(d.Path(folder)) // most runs have no such folder
		for _, entry := range entries {
			if _, err := blob.ParseHash(entry.Name()); err == nil && d.Has(replay.TranscriptFile) {
				names = append(names, filepath.Join(folder, entry.Name()))
			}
		}
	}
	for _, name := range resultFiles {
		if d.Has(name) {
			names = append(names, name)
		}
	}
	return names
}

// CheckRoom refuses a directory in which results would displace a file that no run wrote, or one of these inputs.
func (d Dir) CheckRoom(inputs []string) error {
	for _, name := range resultFiles {
		info, err := os.Stat(d.Path(name))
		if err != nil {
			continue
		}
		if info.IsDir() || !d.Has(replay.SpecFile) && !d.Has(replay.TranscriptFile) {
			return usererr.Errorf("%s is in the way, and is no result of an earlier run; give another --out, or move it",
				d.Path(name))
		}
		for _, input := range inputs {
			if other, err := os.Stat(input); err == nil && os.SameFile(info, other) {
				return usererr.Errorf("the job reads %s, which its own results would replace; "+
					"give another --out, or have the job read a copy", input)
			}
		}
	}
	return nil
}

// SetAside moves the earlier run, whole, into a new folder under previous, and returns that. It returns "" if there
// is no earlier run. The files that are named in stay are copied instead, for a run that goes on from them.
func (d Dir) SetAside(stay ...string) (Dir, error) {
	names := d.Contents()
	if len(names) == 0 {
		return "", nil
	}
	kept, err := d.newPrevious()
	if err != nil {
		return "", fmt.Errorf("keeping the earlier run: %w", err)
	}
	if err := d.MoveTo(kept, names, stay); err != nil {
		return "", fmt.Errorf("keeping the earlier run in %s: %w", kept, err)
	}
	return kept, nil
}

// newPrevious makes the folder under previous whose number follows all the others.
func (d Dir) newPrevious() (Dir, error) {
	if err := os.MkdirAll(d.Path(PreviousDir), 0o755); err != nil {
		return "", err
	}
	entries, err := os.ReadDir(d.Path(PreviousDir))
	if err != nil {
		return "", err
	}
	last := 0
	for _, entry := range entries {
		if number, err := strconv.Atoi(entry.Name()); err == nil {
			last = max(last, number)
		}
	}
	folder := filepath.Join(d.Path(PreviousDir), strconv.Itoa(last+1))
	return Dir(folder), os.Mkdir(folder, 0o755)
}

// MoveTo moves files to the same places in another directory, but copies those that are named in stay.
func (d Dir) MoveTo(other Dir, names, stay []string) error {
	for _, name := range names {
		move := os.Rename
		if slices.Contains(stay, name) {
			move = copyFile
		}
		if err := os.MkdirAll(filepath.Dir(other.Path(name)), 0o755); err != nil {
			return err
		}
		if err := move(d.Path(name), other.Path(name)); err != nil {
			return err
		}
	}
	for _, folder := range blobFolders {
		if slices.ContainsFunc(names, func(name string) bool { return filepath.Dir(name) == folder }) {
			_ = os.Remove(d.Path(folder)) // which fails, as it should, if the user keeps files there too
		}
	}
	return nil
}

func copyFile(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	err = disk.WriteStream(to, 0o644, func(w io.Writer) error {
		_, err := io.Copy(w, source)
		return err
	})
	return errors.Join(err, source.Close())
}
