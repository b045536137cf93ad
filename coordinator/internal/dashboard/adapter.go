package dashboard

import (
	"archive/zip"
	"cmp"
	"context"
	"os"
	"path/filepath"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/coordinator/internal/inference"
	"github.com/assay/assay/coordinator/internal/memory"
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
	order := &inference.SaveAdapter{Load: inference.Load{Weights: weights}, Dir: folder}
	if order.Job, err = proto.Marshal(job); err != nil {
		return err
	}
	err = s.withMemory(ctx, func(meter *memory.Meter) error {
		return errand{
			order: inference.Order{SaveAdapter: order, Time: loadingTimeout}, tempDir: dir, meter: meter,
			fetch: s.meteredFetch(ctx, meter, jobinfo.ModelFiles(job.GetSpec())...),
		}.run(ctx, new(any))
	})
	if err != nil {
		return err
	}
	archive := zip.NewWriter(to)
	return cmp.Or(archive.AddFS(os.DirFS(folder)), archive.Close())
}
