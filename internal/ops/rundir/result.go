package rundir

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"os"
	"slices"

	"github.com/assay/assay/internal/data/modelfolder"
	"github.com/assay/assay/internal/data/modelindex"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/model"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/replay"
	"github.com/assay/assay/internal/sys/disk"
	"github.com/assay/assay/internal/sys/usererr"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// WriteResult saves a job's model with the given weights. A pretrained model becomes a folder that from_pretrained
// loads, and any other model is saved both as safetensors and as ONNX, with its base if it has one.
//
// fetch supplies a pretrained model's index and small files, and without an adapter also the chunks of a base.
// An adapter names its base by the spec's name on the Hub, or else by the spec's source, or else by the folder
// in which this user last opened that base.
func (d Dir) WriteResult(job *training.Job, spec *assayv1.JobSpec, weights []float32, fetch dataset.Fetch) error {
	m, s := job.Model, spec.GetModel().GetPretrained()
	if m.Pretrained == nil {
		return d.writeONNX(m, weights, fetch)
	}
	hash, err := blob.ParseHash(s.GetHash())
	if err != nil {
		return err
	}
	index, err := modelindex.Load(hash, fetch)
	if err != nil {
		return err
	}
	tuned := modelfolder.Tuned{
		Model: m.Pretrained, Weights: weights, Classes: job.Data.Classes, BaseCommit: s.GetCommit(),
		BaseName: cmp.Or(s.GetName(), s.GetSource(), modelfolder.LastFolder(index.Base)),
	}
	tuned.Files, err = index.ReadFiles(fetch)
	if err == nil {
		tuned.Files, err = modelfolder.AsTrained(tuned.Files, job.Data.Tokenized.Prompts)
	}
	if err != nil {
		return err
	}
	return tuned.Save(string(d), fetch)
}

// writeONNX saves a model that is an ONNX graph. The trained weights come first, since a disk may lack room for a base.
func (d Dir) writeONNX(m *model.Model, weights []float32, fetch dataset.Fetch) error {
	err := disk.WriteStream(d.Path(replay.ModelFile), 0o644, func(w io.Writer) error {
		file, err := m.SafetensorsFrom(bytes.NewReader(codec.Bytes(weights)))
		if err == nil {
			_, err = io.Copy(w, file)
		}
		return err
	})
	err = errors.Join(err, d.Write(replay.ONNXFile, m.ONNX(weights)))
	if err != nil || !m.NeedsBase() {
		return err
	}
	return disk.WriteStream(d.Path(model.BaseFile), 0o644, func(w io.Writer) error { return m.WriteBase(w, fetch) })
}

// resultNames lists the files that a run of the directory's own job may have written, in the order of resultFiles.
// Names such as config.json count only after a job on a pretrained model, since they may otherwise be the user's own.
func (d Dir) resultNames() []string {
	var spec struct {
		Model struct{ Pretrained *struct{} }
	}
	text, _ := os.ReadFile(d.Path(replay.SpecFile)) // A directory need not have a run.
	events, _ := d.eventFiles()
	if json.Unmarshal(text, &spec) != nil || spec.Model.Pretrained == nil {
		return slices.Concat(events, resultFiles)
	}
	isListed := func(name string) bool { return slices.Contains(resultFiles, name) }
	return slices.Concat(events, slices.DeleteFunc(slices.Clone(modelfolder.SavedFiles), isListed), resultFiles)
}

// CheckRoomFor is like CheckRoom, but also makes room for the files that only the given job would write.
func (d Dir) CheckRoomFor(spec *assayv1.JobSpec, inputs []string) error {
	earlier := d.resultNames()
	for _, name := range modelfolder.SavedFiles {
		if spec.GetModel().GetPretrained() != nil && d.Has(name) && !slices.Contains(earlier, name) {
			return d.inTheWay(name)
		}
	}
	return d.CheckRoom(inputs)
}

func (d Dir) inTheWay(name string) error {
	return usererr.Errorf("%s is in the way, and is no result of an earlier run; give another --out, or move it",
		d.Path(name))
}
