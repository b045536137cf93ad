package cli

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
	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/model"
	"github.com/assay/assay/internal/job/replay"
	"github.com/assay/assay/internal/ops/tensorboard"
	"github.com/assay/assay/internal/sys/disk"
	"github.com/assay/assay/internal/sys/usererr"
)

const (
	metricsFile = "metrics.csv"
	// previousDir has a numbered folder for each earlier run.
	previousDir = "previous"
	// The checkpoint file is the hash of the rest, the resolved spec after its length
	// as a varint, and a training checkpoint.
	checkpointFile = "checkpoint"
)

// resultFiles are all that a run or a download leaves at the top of its directory. The resolved job marks the others
// as a run's, so it is the last to leave.
var resultFiles = []string{
	replay.ModelFile, replay.ONNXFile, metricsFile, tensorboard.FileName, checkpointFile,
	replay.TranscriptFile, replay.SpecFile,
}

// blobFolders are where a download keeps files that are named by their hashes.
var blobFolders = []string{replay.DataDir, replay.CheckpointDir, replay.SourceDir}

// An outDir is a directory of results.
type outDir string

func (d outDir) path(name string) string { return filepath.Join(string(d), name) }

func (d outDir) write(name string, data []byte) error {
	return disk.WriteFile(d.path(name), data, 0o644)
}

func (d outDir) writeModel(m *model.Model, weights []float32) error {
	return errors.Join(d.write(replay.ModelFile, m.Safetensors(weights)), d.write(replay.ONNXFile, m.ONNX(weights)))
}

func (d outDir) writeMessage(name string, m proto.Message) error {
	var text bytes.Buffer
	if err := json.Indent(&text, messageJSON(m), "", "  "); err != nil {
		return err
	}
	return d.write(name, append(text.Bytes(), '\n'))
}

func (d outDir) has(name string) bool {
	_, err := os.Lstat(d.path(name))
	return err == nil
}

// lock makes the directory, and keeps every other run or download out of it until the lock is closed.
func (d outDir) lock() (*flock.Flock, error) {
	if err := os.MkdirAll(string(d), 0o755); err != nil {
		return nil, usererr.Errorf("--out: %w", err)
	}
	lock := flock.New(d.path(".lock"))
	locked, err := lock.TryLock()
	if err != nil {
		return nil, usererr.Errorf("--out: %w", err)
	}
	if !locked {
		return nil, usererr.Errorf("another process is writing to %s; wait for it, or give another --out", d)
	}
	return lock, nil
}

// contents lists the files of the run or download in the directory. Whatever else lies there is the user's.
func (d outDir) contents() (names []string) {
	for _, folder := range blobFolders {
		entries, _ := os.ReadDir(d.path(folder)) // most runs have no such folder
		for _, entry := range entries {
			if _, err := blob.ParseHash(entry.Name()); err == nil && d.has(replay.TranscriptFile) {
				names = append(names, filepath.Join(folder, entry.Name()))
			}
		}
	}
	for _, name := range resultFiles {
		if d.has(name) {
			names = append(names, name)
		}
	}
	return names
}

// checkRoom refuses a directory in which results would displace a file that no run wrote, or one of these inputs.
func (d outDir) checkRoom(inputs []string) error {
	for _, name := range resultFiles {
		info, err := os.Stat(d.path(name))
		if err != nil {
			continue
		}
		if info.IsDir() || !d.has(replay.SpecFile) && !d.has(replay.TranscriptFile) {
			return usererr.Errorf("%s is in the way, and is no result of an earlier run; give another --out, or move it",
				d.path(name))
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

// setAside moves the earlier run, whole, into a new folder under previous, and returns that. It returns "" if there
// is no earlier run. The files that are named in stay are copied instead, for a run that goes on from them.
func (d outDir) setAside(stay ...string) (outDir, error) {
	names := d.contents()
	if len(names) == 0 {
		return "", nil
	}
	kept, err := d.newPrevious()
	if err != nil {
		return "", fmt.Errorf("keeping the earlier run: %w", err)
	}
	if err := d.moveTo(kept, names, stay); err != nil {
		return "", fmt.Errorf("keeping the earlier run in %s: %w", kept, err)
	}
	return kept, nil
}

// newPrevious makes the folder under previous whose number follows all the others.
func (d outDir) newPrevious() (outDir, error) {
	if err := os.MkdirAll(d.path(previousDir), 0o755); err != nil {
		return "", err
	}
	entries, err := os.ReadDir(d.path(previousDir))
	if err != nil {
		return "", err
	}
	last := 0
	for _, entry := range entries {
		if number, err := strconv.Atoi(entry.Name()); err == nil {
			last = max(last, number)
		}
	}
	folder := filepath.Join(d.path(previousDir), strconv.Itoa(last+1))
	return outDir(folder), os.Mkdir(folder, 0o755)
}

// moveTo moves files to the same places in another directory, but copies those that are named in stay.
func (d outDir) moveTo(other outDir, names, stay []string) error {
	for _, name := range names {
		move := os.Rename
		if slices.Contains(stay, name) {
			move = copyFile
		}
		if err := os.MkdirAll(filepath.Dir(other.path(name)), 0o755); err != nil {
			return err
		}
		if err := move(d.path(name), other.path(name)); err != nil {
			return err
		}
	}
	for _, folder := range blobFolders {
		if slices.ContainsFunc(names, func(name string) bool { return filepath.Dir(name) == folder }) {
			_ = os.Remove(d.path(folder)) // which fails, as it should, if the user keeps files there too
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

// noteKept says where setAside has put an earlier run, if it has.
func (a *app) noteKept(kept outDir) {
	if kept != "" {
		a.progress.note("the earlier run is kept in %s", kept)
	}
}
