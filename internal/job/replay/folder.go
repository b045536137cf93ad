// Package replay checks a cluster's claims offline: a job against its transcript, and a
// conviction against its evidence. It trusts nothing that it reads, never changes a
// file, and never touches the network.
package replay

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
)

// These are the names of the files and folders in a downloaded job, or in exported evidence.
const (
	ModelFile      = "model.safetensors"
	ONNXFile       = "model.onnx"
	SpecFile       = "job.resolved.json"
	TranscriptFile = "transcript.bin"
	EvidenceFile   = "evidence.json"
	// Each of these folders holds blobs, in files that are named by their hashes.
	DataDir       = "data"        // the dataset's manifest and shards
	CheckpointDir = "checkpoints" // the job's checkpoints
	SourceDir     = "sources"     // the files or the checkpoint that the job started from, but no base's chunks
	InputDir      = "inputs"      // the weights, shards and base that a convicted peer's task reads
)

// Blobs returns a function that reads blobs from a folder, and checks each against its hash. The function's errors name
// the file.
func Blobs(dir string) dataset.Fetch {
	return func(hash blob.Hash) ([]byte, error) {
		path := filepath.Join(dir, hash.String())
		data, err := os.ReadFile(path)
		if err == nil && blob.Sum(data) != hash {
			return nil, fmt.Errorf("%s is damaged: it does not have the hash that it is named by", path)
		}
		return data, err
	}
}
