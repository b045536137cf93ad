package training

import (
	"encoding/binary"
	"errors"
	"io"
)

// CheckpointWeights returns the part of a checkpoint of this job that holds the weights. It reads only the checkpoint's
// header, and makes the same checks as Restore.
func (j *Job) CheckpointWeights(checkpoint *io.SectionReader) (*io.SectionReader, error) {
	start := make([]byte, binary.Size(checkpointHeader{}))
	n, err := checkpoint.ReadAt(start, 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	h, err := j.decodeHeader(start[:n], checkpoint.Size())
	if err != nil {
		return nil, err
	}
	return io.NewSectionReader(checkpoint, int64(n), 4*int64(h.Weights)), nil
}
