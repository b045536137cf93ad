package training

import (
	"encoding/binary"
	"errors"
	"io"
)

// CheckpointWeights returns the part of a checkpoint of this job that holds a model's weights. keptRound is the Round
// that Keep has chosen, or 0 for the last weights. CheckpointWeights reads only the checkpoint's header, and makes the
// same checks as Restore.
func (j *Job) CheckpointWeights(checkpoint *io.SectionReader, keptRound int) (*io.SectionReader, error) {
	h, err := j.readHeader(checkpoint)
	if err != nil {
		return nil, err
	}
	at, size := int64(binary.Size(h)), 4*int64(h.Weights)
	if j.KeepBest && keptRound > 0 && uint64(keptRound) != h.Round {
		at = checkpoint.Size() - size
	}
	return io.NewSectionReader(checkpoint, at, size), nil
}

// CheckpointIsOutOfPatience is OutOfPatience for the state in a checkpoint, whose tensors it does not read.
func (j *Job) CheckpointIsOutOfPatience(checkpoint *io.SectionReader) (bool, error) {
	if _, err := j.readHeader(checkpoint); err != nil || !j.Chooses() {
		return false, err
	}
	var s standing
	size := int64(binary.Size(s))
	at := checkpoint.Size() - 4*int64(j.bestSize()) - size
	err := binary.Read(io.NewSectionReader(checkpoint, at, size), binary.LittleEndian, &s)
	return j.exhausts(&s), err
}

func (j *Job) readHeader(checkpoint *io.SectionReader) (h checkpointHeader, err error) {
	start := make([]byte, binary.Size(h))
	n, err := checkpoint.ReadAt(start, 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return h, err
	}
	return j.decodeHeader(start[:n], checkpoint.Size())
}
