package datacmd

import (
	"context"
	"errors"
	"os"
	"syscall"

	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/data/hub"
	"github.com/assay/assay/internal/data/ingest"
	"github.com/assay/assay/internal/data/readoption"
	"github.com/assay/assay/internal/data/tokenrows"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/job/jobinput"
	"github.com/assay/assay/internal/sys/usererr"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// fromSource returns the configuration for reading a dataset from a path or a URL, with no options.
func fromSource(source string) ingest.Config {
	return ingest.Config{Spec: &assayv1.DatasetSpec{Origin: &assayv1.DatasetSpec_Source{Source: source}}}
}

// readSource reads a dataset into c.Put, and shows its progress. The source mnist-small means the built-in dataset,
// unless a file has that name.
func readSource(ctx context.Context, a *app.App, c ingest.Config) (*dataset.Manifest, error) {
	if _, err := os.Stat(c.Spec.GetSource()); err != nil && c.Spec.GetSource() == dataset.MNISTSmall {
		if options := readoption.Given(c.Spec); len(options) > 0 {
			return nil, usererr.Errorf("%s does not apply to %s, which is built in; remove it", options[0],
				dataset.MNISTSmall)
		}
		return ingest.BuiltIn(ctx, c.Put)
	}
	c.Progress = a.Progress.ShowCount
	if c.Note == nil {
		c.Note = func(text string) { a.Progress.Note("%s", text) }
	}
	defer a.Progress.Clear()
	m, err := ingest.Read(ctx, c)
	return m, BlameInput(ctx, err)
}

// BlameInput marks a failure to read a dataset or a model as the user's error, unless that failure is a failed
// download, a full disk or an interrupt.
func BlameInput(ctx context.Context, err error) error {
	failedDownload := errors.Is(err, ingest.ErrDownload) || errors.Is(err, hub.ErrUnavailable)
	if failedDownload || errors.Is(err, syscall.ENOSPC) || ctx.Err() != nil {
		return err
	}
	return usererr.Wrap(err)
}

// HubConfig returns the configuration with which a command shows the progress of opening a pretrained model.
func HubConfig(a *app.App) hub.Config {
	return hub.Config{Progress: a.Progress.ShowCount, Note: a.Progress.Note}
}

// ReadTokens is like ReadData, but reads rows of text for the pretrained model that has these files.
func ReadTokens(ctx context.Context, a *app.App, c ingest.Config, model map[string][]byte) (*jobinput.Shards, error) {
	defer a.Progress.Clear()
	return jobinput.NewShards(func(put ingest.Put) (*dataset.Manifest, error) {
		c.Put, c.Progress, c.Note = put, a.Progress.ShowCount, func(text string) { a.Progress.Note("%s", text) }
		m, err := tokenrows.Read(ctx, c, model)
		return m, BlameInput(ctx, err)
	})
}

// ReadData reads a dataset into shards in a temporary directory, and shows its progress. The caller must call Remove on
// the result.
func ReadData(ctx context.Context, a *app.App, c ingest.Config) (*jobinput.Shards, error) {
	return jobinput.NewShards(func(put ingest.Put) (*dataset.Manifest, error) {
		c.Put = put
		return readSource(ctx, a, c)
	})
}
