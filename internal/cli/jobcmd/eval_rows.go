package jobcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"

	"github.com/assay/assay/internal/cli/datacmd"
	"github.com/assay/assay/internal/data/example"
	"github.com/assay/assay/internal/data/ingest"
	"github.com/assay/assay/internal/data/modelindex"
	"github.com/assay/assay/internal/data/tokenrows"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/job/jobinput"
	"github.com/assay/assay/internal/job/replay"
)

// readRows reads the rows that are to be scored, as the test split of a dataset in the model's layout.
func (e *evaluation) readRows(ctx context.Context, source string) (*jobinput.Shards, error) {
	c := e.source(source)
	_, err := os.Stat(source)
	if isBuiltIn := err != nil && source == dataset.MNISTSmall; isBuiltIn && e.tuned == nil || e.split != "" {
		return e.readSplit(ctx, c, isBuiltIn)
	}
	defer e.App.Progress.Clear()
	c.Progress, c.Note = e.App.Progress.ShowCount, func(text string) { e.App.Progress.Note("%s", text) }
	return jobinput.NewShards(func(put ingest.Put) (*dataset.Manifest, error) {
		c.Put = put
		if e.tuned != nil {
			return tokenrows.ReadLabelled(ctx, c, e.textFiles(), e.tuned.Classes)
		}
		return ingest.ReadLabelled(ctx, c, &e.Model.Data, e.Model.Reading)
	})
}

// textFiles returns the files with which the pretrained model's training rows were encoded. A model that was tuned on
// Alpaca's rows was saved with a chat template that its training did not have.
func (e *evaluation) textFiles() map[string][]byte {
	files := maps.Clone(e.tuned.Files)
	text, err := example.ParseModel("the model", files)
	if err == nil && string(files[modelindex.TemplateFile]) == text.AlpacaTemplate() {
		delete(files, modelindex.TemplateFile)
	}
	return files
}

// readSplit reads a source as a job would, and returns the split that --split names. Unless the source is the built-in
// one, it must give the job's own dataset, since other options would hold out other rows.
func (e *evaluation) readSplit(ctx context.Context, c ingest.Config, isBuiltIn bool) (*jobinput.Shards, error) {
	splits := []dataset.Split{dataset.Train, dataset.Validation, dataset.Test}
	at := slices.IndexFunc(splits, func(s dataset.Split) bool { return s.String() == cmp.Or(e.split, "test") })
	if at < 0 {
		return nil, fmt.Errorf("--split is %q, and must be train, validation or test", e.split)
	} else if e.Job == nil && !isBuiltIn {
		return nil, fmt.Errorf("--split needs the %s of the model's job, and there is none", replay.SpecFile)
	}
	data, err := e.readAsJob(ctx, c)
	if err != nil {
		return nil, err
	}
	split := splits[at]
	switch {
	case !isBuiltIn && data.Hash().String() != e.Job.GetDataset().GetHash():
		err = errors.New("the source does not give the data that the job had; give the job's own source, with each " +
			"of the options under its dataset as a flag, such as --validation 0.1, or leave out --split")
	case data.Part(split).Rows == 0:
		err = fmt.Errorf("the job's data has no %s rows", split)
	case e.tuned != nil:
		data.Test = *data.Part(split)
		return data, nil
	}
	defer data.Remove()
	if err != nil {
		return nil, err
	}
	return jobinput.NewShards(func(put ingest.Put) (*dataset.Manifest, error) {
		return ingest.SplitFor(ctx, ingest.Config{Put: put}, data.Manifest, split, data.Store.Get, &e.Model.Data)
	})
}

// readAsJob reads a source with the options in c, and with those that the resolved job still shows.
func (e *evaluation) readAsJob(ctx context.Context, c ingest.Config) (*jobinput.Shards, error) {
	if e.tuned != nil {
		return datacmd.ReadTokens(ctx, e.App, c, e.textFiles())
	}
	labels := e.Job.GetDataset().GetReading().GetLabels()
	if c.Spec.Label == nil && len(labels) == 1 && labels[0] != "" {
		c.Spec.Label = &labels[0]
	}
	asJob := ingest.ForJob(e.Job)
	asJob.Spec, asJob.Note = c.Spec, func(string) {} // Training has shown the notes.
	return datacmd.ReadData(ctx, e.App, asJob)
}
