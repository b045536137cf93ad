package dashboard

import (
	"archive/zip"
	"cmp"
	"context"
	"os"
	"path/filepath"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/coordinator/internal/memory"
	"github.com/assay/assay/internal/data/modelfolder"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/wire/jobinfo"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// adapterFile is the name of the archive that holds the folder of a job's adapter.
const adapterFile = "adapter.zip"

// writeAdapter writes a job's last sealed adapter as an archive of the folder that from_pretrained loads. The folder
// passes through the disk, so that a slow visitor keeps no memory from others.
func (s *server) writeAdapter(ctx context.Context, job *assayv1.Job, to *attachment) error {
	if job.GetSpec().GetModel().GetLora() == nil {
		return status.Error(codes.FailedPrecondition, "the job trains no adapter; assay job download saves its model")
	}
	dir, err := os.MkdirTemp("", "assay-adapter-*")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }() // the system's cleaning removes what is left
	weights, folder := filepath.Join(dir, "weights"), filepath.Join(dir, "adapter")
	job, err = s.saveWeights(ctx, job, weights)
	if err = cmp.Or(err, os.Mkdir(folder, 0o700)); err != nil {
		return err
	}
	err = s.withMemory(ctx, func(meter *memory.Meter) error { return s.saveAdapter(ctx, meter, job, weights, folder) })
	if err != nil {
		return err
	}
	archive := zip.NewWriter(to)
	return cmp.Or(archive.AddFS(os.DirFS(folder)), archive.Close())
}

// saveAdapter writes an adapter's folder, from the job's trained tensors in the safetensors file at path.
func (s *server) saveAdapter(ctx context.Context, meter *memory.Meter, job *assayv1.Job, path, folder string) error {
	const weightCopies = 3 // the file, the vector, and the bytes of the tensors that are saved
	spec, base := job.GetSpec(), job.GetSpec().GetModel().GetPretrained()
	fetch := s.meteredFetch(ctx, meter, jobinfo.ModelFiles(spec)...)
	hash, err := blob.ParseHash(spec.GetDataset().GetHash())
	if err != nil {
		return err
	}
	data, err := dataset.Load(hash, fetch)
	if err != nil {
		return err
	}
	plan, err := jobspec.Reopen(spec, data, fetch)
	if err != nil {
		return err
	}
	files, err := s.baseFiles(ctx, meter, base.GetHash())
	if err = cmp.Or(err, meter.Keep(4*weightCopies*int64(plan.Model.Size()))); err != nil {
		return err
	}
	file, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	weights, fits := plan.Model.FromSafetensors(file)
	if !fits {
		return status.Errorf(codes.DataLoss, "the stored weights of job %s do not fit its model", job.GetId())
	}
	tuned := modelfolder.Tuned{
		Model: plan.Model.Pretrained, Weights: weights, Classes: data.Classes,
		BaseName: base.GetName(), BaseCommit: base.GetCommit(),
	}
	if tuned.Files, err = modelfolder.AsTrained(files, data.Tokenized.Prompts); err != nil {
		return err
	}
	return tuned.Save(folder, fetch)
}
