// Package golden holds the jobs whose models' hashes define arithmetic version 1. The tests train them on each CPU
// path, and the GPU check on each card. A change that alters one of the hashes needs a new arithmetic version, and must
// leave these hashes as they are.
package golden

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/assay/assay/internal/data/ingest"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/jobfile"
	"github.com/assay/assay/internal/job/jobspec"
)

// A Job is the text of a job file, and the hash of the model that it trains. The dataset is the built-in digits, unless
// the text names another. The word TEXT stands for a file of prose.
type Job struct{ Name, Text, Hash string }

// Load resolves the job, and reads its data into memory.
func (j Job) Load(ctx context.Context) (job *training.Job, fetch dataset.Fetch, err error) {
	dir, err := os.MkdirTemp("", "assay-golden-")
	if err != nil {
		return nil, nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	prosePath, jobPath := filepath.Join(dir, "prose.txt"), filepath.Join(dir, "job.yaml")
	prose := bytes.Repeat([]byte("the same bits on any machine and through any fault\n"), 20)
	text := strings.Replace(j.Text, "TEXT", strconv.Quote(prosePath), 1)
	if !strings.Contains(text, "dataset:") {
		text += "\ndataset: {name: mnist-small}"
	}
	err = errors.Join(os.WriteFile(prosePath, prose, 0o600), os.WriteFile(jobPath, []byte(text), 0o600))
	if err != nil {
		return nil, nil, err
	}
	file, err := jobfile.Read(jobPath)
	if err != nil {
		return nil, nil, err
	}
	data, err := ingest.InMemory(ctx, ingest.ForJob(file.Spec))
	if err != nil {
		return nil, nil, err
	}
	_, job, err = jobspec.Resolve(file.Spec, data.Manifest, data.Fetch)
	return job, data.Fetch, err
}
