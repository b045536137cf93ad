package training

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/dataset"
)

const (
	checkpointMagic  = "assayckp"
	checkpointFormat = 1
)

// A checkpointHeader starts a checkpoint, in little-endian order. The weights follow, then the optimizer's moments, and
// then, in a job with aggregation buckets, the fixed-point exponent in four bytes. If validations decide the model, the
// checkpoint ends with their standing, and then with the best weights if the job keeps those.
type checkpointHeader struct {
	Magic            [8]byte
	Format           uint32
	Fault            fault
	Round            uint64
	Loss, FirstLoss  float32
	Validation       Score
	Weights, Moments uint64 // how many values of each follow
}

// Checkpoint serialises the state. The result shares no memory with the state.
func (s *State) Checkpoint() []byte { return slices.Concat(s.CheckpointPieces()...) }

// CheckpointPieces returns the bytes of Checkpoint in several pieces, which share the state's memory.
func (s *State) CheckpointPieces() [][]byte {
	h := checkpointHeader{
		Magic: [8]byte([]byte(checkpointMagic)), Format: checkpointFormat,
		Fault: s.fault, Round: uint64(s.Round),
		Loss: s.Loss, FirstLoss: s.FirstLoss, Validation: s.Validation,
		Weights: uint64(len(s.Weights)), Moments: uint64(len(s.moments)),
	}
	pieces := [][]byte{encodeFixed(h), codec.Bytes(s.Weights), codec.Bytes(s.moments)}
	if s.buckets {
		pieces = append(pieces, binary.LittleEndian.AppendUint32(nil, uint32(s.Exponent)))
	}
	if s.standing != nil {
		pieces = append(pieces, encodeFixed(s.standing), codec.Bytes(s.best))
	}
	return pieces
}

// encodeFixed encodes a structure of fixed size.
func encodeFixed(value any) []byte {
	data, err := binary.Append(nil, binary.LittleEndian, value)
	if err != nil {
		panic(err) // only a value of varying size fails
	}
	return data
}

// CheckpointBytes returns the size of each of the job's checkpoints, which is a multiple of four.
func (j *Job) CheckpointBytes() int64 {
	words := j.Model.Size() + j.momentsSize()
	if j.Chooses() {
		words += binary.Size(standing{})/4 + j.bestSize()
	}
	if j.BucketSize > 1 {
		words++
	}
	return int64(binary.Size(checkpointHeader{})) + 4*int64(words)
}

// decodeHeader decodes the header at the start of a checkpoint of the given size, and checks that it fits the job.
func (j *Job) decodeHeader(start []byte, size int64) (h checkpointHeader, err error) {
	_, err = binary.Decode(start, binary.LittleEndian, &h)
	switch {
	case err != nil || !bytes.HasPrefix(start, []byte(checkpointMagic)):
		return h, errors.New("not a checkpoint")
	case h.Format != checkpointFormat:
		return h, fmt.Errorf("the checkpoint has format %d, and this version of Assay reads format %d",
			h.Format, checkpointFormat)
	case h.Weights != uint64(j.Model.Size()) || h.Moments != uint64(j.momentsSize()):
		return h, errors.New("the checkpoint is of another model or optimizer")
	case size != j.CheckpointBytes():
		return h, errors.New("the checkpoint is cut off")
	case h.Round > uint64(j.Rounds):
		return h, fmt.Errorf("the checkpoint has %d rounds behind it, and the job has only %d", h.Round, j.Rounds)
	}
	return h, nil
}

// Restore returns the state that a checkpoint of this job holds.
func (j *Job) Restore(checkpoint []byte) (*State, error) {
	return j.RestoreFrom(bytes.NewReader(checkpoint), int64(len(checkpoint)))
}

// RestoreFrom is like Restore, but reads a checkpoint of the given size straight into the state's memory.
func (j *Job) RestoreFrom(r io.Reader, size int64) (*State, error) {
	start := make([]byte, min(size, int64(binary.Size(checkpointHeader{}))))
	if _, err := io.ReadFull(r, start); err != nil {
		return nil, err
	}
	h, err := j.decodeHeader(start, size)
	if err != nil {
		return nil, err
	}
	s := j.stateWith(nil)
	s.Round, s.Loss, s.FirstLoss, s.Validation, s.fault = int(h.Round), h.Loss, h.FirstLoss, h.Validation, h.Fault
	var exponent [4]byte
	pieces := [][]byte{codec.Bytes(s.Weights), codec.Bytes(s.moments)}
	if s.buckets {
		pieces = append(pieces, exponent[:])
	}
	for _, piece := range pieces {
		if _, err := io.ReadFull(r, piece); err != nil {
			return nil, err
		}
	}
	s.Exponent = int(int32(binary.LittleEndian.Uint32(exponent[:])))
	if s.standing != nil {
		if err := binary.Read(r, binary.LittleEndian, s.standing); err != nil {
			return nil, err
		} else if _, err := io.ReadFull(r, codec.Bytes(s.best)); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// restoreParent returns the state from which an extension starts.
func (j *Job) restoreParent(fetch dataset.Fetch) (*State, error) {
	checkpoint, err := fetch(j.Parent)
	if err != nil {
		return nil, err
	}
	s, err := j.Restore(checkpoint)
	if err == nil && s.Round != j.First {
		return nil, fmt.Errorf("the parent's checkpoint has %d rounds behind it, and not %d", s.Round, j.First)
	}
	return s, err
}
