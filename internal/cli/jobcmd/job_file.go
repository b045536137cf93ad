package jobcmd

import (
	"context"

	"github.com/assay/assay/internal/cli/datacmd"
	"github.com/assay/assay/internal/data/ingest"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/job/jobfile"
	"github.com/assay/assay/internal/job/jobinput"
	"github.com/assay/assay/internal/sys/usererr"
)

// readJob reads the model before the data, since that is quicker to refuse.
func (a *commands) readJob(ctx context.Context, path string) (*jobfile.File, *jobinput.Files, error) {
	file, err := jobfile.Read(path)
	if err != nil {
		return nil, nil, usererr.Wrap(err)
	}
	f := &jobinput.Files{Model: map[blob.Hash][]byte{}, Paths: append(file.ModelPaths(), file.Spec.GetDataset().GetSource())}
	if err := file.PutModel(func(data []byte) (blob.Hash, error) {
		hash := blob.Sum(data)
		f.Model[hash] = data
		return hash, nil
	}); err != nil {
		return nil, nil, usererr.Wrap(err)
	}
	if spec := file.Spec; spec.GetDataset().GetSource() != "" {
		f.Data, err = datacmd.ReadData(ctx, a.App, ingest.Config{Spec: spec.GetDataset(), Context: int(spec.GetModel().GetGpt().GetContext())})
	}
	return file, f, err
}
