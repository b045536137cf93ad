package training

import (
	"errors"
	"math"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/kernel"
	"github.com/assay/assay/internal/engine/random"
)

// An Update is a task's result. For a slot it is a gradient in the job's encoding, and then a tail in
// float32: the batch's statistics, and the loss. After local steps, the gradient is the weights less what
// those led to, and the tail is the mean of theirs. evaluation.go has a piece's.
//
// A result with a NaN or an infinity in it is the empty update instead, because
// the bits of a NaN differ between machines.
type Update []float32

func (u Update) diverged() bool { return len(u) == 0 }

// Hash returns the hash of weights, or of an update.
func Hash(values []float32) blob.Hash { return blob.Sum(codec.Bytes(values)) }

// Buckets reports whether a task's update is in fixed point, to be summed with others.
func (j *Job) Buckets(t Task) bool { return j.BucketSize > 1 && t.Split == dataset.Train }

func (j *Job) fixedPoint(exponent int) codec.FixedPoint {
	return codec.FixedPoint{Terms: j.BucketSize, Exponent: exponent}
}

// encodes reports whether the slots' gradients are anything but float32.
func (j *Job) encodes() bool { return j.BucketSize > 1 || j.Encoding != nil }

// GradientWords returns the length of a slot's update without its tail.
func (j *Job) GradientWords() int {
	if j.BucketSize > 1 || j.Encoding == nil {
		return j.gradientSize
	}
	return codec.Size(j.Encoding, j.gradientSize)
}

// Gradient returns that part of a slot's update, as it is encoded.
func (j *Job) Gradient(u Update) []float32 { return u[:min(len(u), j.GradientWords())] }

// Tail returns the rest of a slot's update.
func (j *Job) Tail(u Update) []float32 { return u[max(len(u)-j.tailSize, 0):] }

// SplitTail returns the parts of a tail: each running statistic of batch normalisation, and then the loss.
func (j *Job) SplitTail(tail []float32) (parts [][]float32) {
	for _, s := range j.statistics {
		size := s.to - s.from
		parts, tail = append(parts, tail[:size]), tail[size:]
	}
	return append(parts, tail)
}

// UpdateSize returns the length of the task's update, unless that is empty.
func (j *Job) UpdateSize(t Task) int {
	switch {
	case t.Split == dataset.Train:
		return j.GradientWords() + j.tailSize
	case t.Split == dataset.Test && j.confusionClasses() > 0:
		return pieceSums + 2*len(j.rowsOf(t))
	}
	return pieceSums
}

func (j *Job) rounding(t Task) random.Stream {
	return random.Stream{Seed: j.Seed, Round: uint32(t.Round), Slot: uint32(t.Index), Purpose: random.UpdateRounding}
}

// Encode puts a finite gradient into a slot's update.
func (j *Job) Encode(e *kernel.Engine, t Task, u Update, gradient []float32) {
	switch {
	case j.Buckets(t):
		j.fixedPoint(t.Exponent).Encode(j.Gradient(u), gradient)
	case j.Encoding != nil:
		codec.Encode(e, j.Encoding, j.Gradient(u), gradient, j.rounding(t), codec.Unbiased)
	default:
		copy(u, gradient)
	}
}

// Decode returns the gradient that a slot's update stands for. That is a part of the update, or else takes
// over the memory of spare if that is large enough.
func (j *Job) Decode(e *kernel.Engine, t Task, u Update, spare []float32) []float32 {
	if !j.encodes() || u.diverged() {
		return j.Gradient(u)
	}
	gradient := resized(spare, j.gradientSize)
	if j.Buckets(t) {
		j.fixedPoint(t.Exponent).Decode(gradient, j.Gradient(u), 1)
	} else {
		codec.Decode(e, j.Encoding, gradient, j.Gradient(u), j.rounding(t))
	}
	return gradient
}

func resized(spare []float32, size int) []float32 {
	if cap(spare) < size {
		return kernel.NewValues(size)
	}
	return spare[:size]
}

var errMalformed = errors.New("it holds a NaN, an infinity, or a value that is out of range")

// Check reports why a step could not take a stranger's update of the right size, which may be the sum of so
// many of a bucket. It also returns about the squared norm of a gradient like those in it.
func (j *Job) Check(e *kernel.Engine, t Task, u Update, terms int) (squaredNorm float64, err error) {
	gradient, unchecked := j.Gradient(u), u
	switch {
	case t.Split != dataset.Train:
	case j.Buckets(t):
		squaredNorm, unchecked = j.fixedPoint(t.Exponent).SquaredNorm(gradient, terms)/float64(terms), j.Tail(u)
	case j.Encoding != nil:
		squaredNorm, unchecked = codec.SquaredNorm(j.Encoding, gradient), j.Tail(u)
	default:
		// Only finite values have a finite norm, but they may overflow it.
		if squaredNorm = e.SquaredNorm(gradient); squaredNorm <= math.MaxFloat64 {
			unchecked = j.Tail(u)
		}
	}
	if !e.Finite(unchecked) || j.encodes() && !(squaredNorm <= math.MaxFloat64) {
		return 0, errMalformed
	}
	return squaredNorm, nil
}

// A Tag is what shows that a slot's update is in a sum, to one who has the sum and only the update's tail.
type Tag struct {
	Challenge codec.Challenge
	Product   uint64    // of the gradient with the challenge
	Tail      blob.Hash // which the update's own hash does not vouch for, without the gradient
}

// Tag returns that of an update in fixed point.
func (j *Job) Tag(u Update, c codec.Challenge) Tag {
	return Tag{c, codec.InnerProduct(j.Gradient(u), c), Hash(j.Tail(u))}
}
