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
	"github.com/assay/assay/internal/sys/disk"
	"github.com/assay/assay/internal/sys/usererr"
)

// These are names within a directory of results. Package replay has the names of the other files.
const (
	// MetricsFile is the table in which a run or a download records the loss of every round.
	MetricsFile = "metrics.csv"
	// PreviousDir is the folder that has a numbered folder for each earlier run.
	PreviousDir = "previous"
	// CheckpointFile is the file from which a local run is resumed. It holds a hash of the remaining bytes, the length
	// of the resolved spec as a varint, that spec, and a training checkpoint.
	CheckpointFile = "checkpoint"
)

// resultFiles lists every file that a run or a download leaves at the top of its directory, but for the event file, in
// the order in which they are moved out. The resolved job file is last, because its presence shows that a run wrote the
// other files.
var resultFiles = []string{
	replay.ModelFile, replay.ONNXFile, model.BaseFile, MetricsFile, CheckpointFile,
	replay.TranscriptFile, replay.SpecFile,
}

// blobFolders lists the folders in which a download keeps blobs, each in a file that is named by its hash.
var blobFolders = []string{replay.DataDir, replay.CheckpointDir, replay.SourceDir}

// A Dir is the path of a directory of results.
type Dir string

// Path returns the path of a file or folder in the directory.
func (d Dir) Path(name string) string { return filepath.Join(string(d), name) }

// Write replaces a file in the directory atomically.
func (d Dir) Write(name string, data []byte) error {
	return disk.WriteFile(d.Path(name), data, 0o644)
}

// WriteMessage saves a protobuf message as indented JSON, with the field names of the proto files.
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

// Has reports whether the directory has a file or folder with this name.
func (d Dir) Has(name string) bool {
	_, err := os.Lstat(d.Path(name))
	return err == nil
}

// Lock creates the directory if necessary, and keeps every other run or download out of it until the returned lock is
// closed.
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

// Contents lists the files that a run or a download has written in the directory, by their relative paths. Any other
// file there belongs to the user, and is not listed.
func (d Dir) Contents() (names []string) {
	for _, folder := range blobFolders {
		entries, _ := os.ReadDir(d.Path(folder)) // most runs have no such folder
		for _, entry := range entries {
			if _, err := blob.ParseHash(entry.Name()); err == nil && d.Has(replay.TranscriptFile) {
				names = append(names, filepath.Join(folder, entry.Name()))
			}
		}
	}
	for _, name := range d.resultNames() {
		if d.Has(name) {
			names = append(names, name)
		}
	}
	return names
}

// CheckRoom returns an error if writing results into the directory would displace a file that no run wrote, or one of
// the files in inputs, which the job reads.
func (d Dir) CheckRoom(inputs []string) error {
	for _, name := range d.resultNames() {
		info, err := os.Stat(d.Path(name))
		if err != nil {
			continue
		}
		if info.IsDir() || !d.Has(replay.SpecFile) && !d.Has(replay.TranscriptFile) {
			return d.inTheWay(name)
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

// SetAside moves all files of the earlier run into a new folder under previous, and returns that folder. It returns ""
// if there is no earlier run. The files that stay names are copied instead of moved, for a run that resumes from them.
func (d Dir) SetAside(stay ...string) (Dir, error) {
	names := d.Contents()
	if len(names) == 0 {
		return "", nil
	}
	kept, err := d.newPrevious()
	if err != nil {
		return "", fmt.Errorf("keeping the earlier run: %w", err)
	}
	events, _ := d.eventFiles()
	if err := d.MoveTo(kept, names, stay); err != nil {
		return "", fmt.Errorf("keeping the earlier run in %s: %w", kept, err)
	}
	return kept, d.emptyEventFiles(events)
}

// newPrevious creates and returns the next numbered folder under previous.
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

// MoveTo moves the named files to the same relative paths in another directory. Files that are also named in stay are
// copied instead.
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
			_ = os.Remove(d.Path(folder)) // this fails, as it should, if the user keeps files there too
		}
	}
	return nil
}

// copyFile copies a file, and replaces the destination atomically.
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
