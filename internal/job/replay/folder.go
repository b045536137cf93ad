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

// The names within a downloaded job, or exported evidence.
const (
	ModelFile      = "model.safetensors"
	ONNXFile       = "model.onnx"
	SpecFile       = "job.resolved.json"
	TranscriptFile = "transcript.bin"
	EvidenceFile   = "evidence.json"
	// These hold blobs, each named by its hash.
	DataDir       = "data"
	CheckpointDir = "checkpoints"
	SourceDir     = "sources" // the files that the model started from
	InputDir      = "inputs"  // of the task in evidence
)

// Blobs reads the blobs in a folder. Its errors name the file.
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
