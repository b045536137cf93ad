package training

import (
	"cmp"
	"errors"
	"math"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/kernel"
	"github.com/assay/assay/internal/engine/random"
)

// An Update is a task's result. A slot's update is a gradient in the job's encoding, followed by a tail in float32 that
// holds the batch's statistics and the loss. With local steps, the gradient is the starting weights minus the final
// weights, and the tail is the mean of the steps' tails. See pieceSums for an evaluation's update.
//
// A result with a NaN or an infinity in it is the empty update instead, because the bits of a NaN differ between
// machines.
type Update []float32

func (u Update) diverged() bool { return len(u) == 0 }

// Hash returns the hash of weights, or of an update.
func Hash(values []float32) blob.Hash { return blob.Sum(codec.Bytes(values)) }

// Buckets reports whether a task's update is in fixed point, so that it can be summed with the other updates of its
// aggregation bucket.
func (j *Job) Buckets(t Task) bool { return j.BucketSize > 1 && t.Split == dataset.Train }

func (j *Job) fixedPoint(exponent int) codec.FixedPoint {
	return codec.FixedPoint{Terms: j.BucketSize, Exponent: exponent}
}

// encodes reports whether the slots' gradients are compressed or in fixed point, rather than plain float32.
func (j *Job) encodes() bool { return j.BucketSize > 1 || j.Encoding != nil }

// GradientWords returns the number of 32-bit words that the encoded gradient takes in a slot's update.
func (j *Job) GradientWords() int { return j.wordsBefore(j.gradientSize) }

// Gradient returns the gradient part of a slot's update, still encoded.
func (j *Job) Gradient(u Update) []float32 { return u[:min(len(u), j.GradientWords())] }

// Tail returns the part of a slot's update that follows the gradient: the batch's statistics and the loss.
func (j *Job) Tail(u Update) []float32 { return u[max(len(u)-j.tailSize, 0):] }

// SplitTail cuts the tail of an update into its parts: each statistic of batch normalisation, and then the loss.
func (j *Job) SplitTail(tail []float32) (parts [][]float32) {
	for _, s := range j.statistics {
		size := s.to - s.from
		parts, tail = append(parts, tail[:size]), tail[size:]
	}
	return append(parts, tail)
}

// UpdateSize returns the length of a task's update. An update that diverged is empty instead.
func (j *Job) UpdateSize(t Task) int {
	switch {
	case t.Split == dataset.Train:
		return j.GradientWords() + j.tailSize
	case t.Split == dataset.Test && j.tunes():
		return pieceSums + j.confusionClasses()*j.confusionClasses()
	case t.Split == dataset.Test && j.confusionClasses() > 0:
		return pieceSums + 2*len(j.rowsOf(t))
	}
	return pieceSums
}

func (j *Job) rounding(t Task) random.Stream {
	return random.Stream{Seed: j.Seed, Round: uint32(t.Round), Slot: uint32(t.Index), Purpose: random.UpdateRounding}
}

// updateFormat returns the format of a slot's gradient, in a job that encodes its gradients.
func (j *Job) updateFormat(t Task) codec.UpdateFormat {
	if j.Buckets(t) {
		return codec.UpdateFormat{FixedPoint: j.fixedPoint(t.Exponent)}
	}
	return codec.UpdateFormat{Encoding: j.Encoding, Rounding: j.rounding(t)}
}

// Encode encodes a finite gradient into the gradient part of the update u.
func (j *Job) Encode(e *kernel.Engine, t Task, u Update, gradient []float32) {
	if j.Buckets(t) || j.Encoding != nil {
		j.updateFormat(t).Encode(e, j.Gradient(u), gradient)
		return
	}
	kernel.Copy(u, gradient)
}

// Decode returns the gradient of a slot's update in float32. If the job encodes nothing, the result is a part of u.
// Otherwise it reuses the memory of spare, if spare is large enough.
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

// ErrMalformed means that an update holds values that no task gives.
var ErrMalformed = errors.New("the update holds a NaN, an infinity, or a value that is out of range")

// Check returns ErrMalformed if an untrusted update of the right size holds values that Step cannot take. In a job with
// aggregation buckets, u may be the sum of several updates, and terms is their number. Check also returns an estimate
// of the squared norm of one gradient in u.
func (j *Job) Check(e *kernel.Engine, t Task, u Source, terms int) (squaredNorm float64, err error) {
	rest, finite := u.Len(), true
	if t.Split == dataset.Train {
		rest = min(rest, j.tailSize)
		err = j.eachWindow(u, func(_ int, words []float32) {
			var norm float64
			switch {
			case j.Buckets(t):
				norm = j.fixedPoint(t.Exponent).SquaredNorm(words, terms) / float64(terms)
			case j.Encoding != nil:
				norm = codec.SquaredNorm(j.Encoding, words)
			default:
				norm = e.SquaredNorm(words)
			}
			// A finite norm proves that all values are finite. In float32, an infinite norm may only be an overflow.
			finite = finite && (norm <= math.MaxFloat64 || !j.encodes() && e.Finite(words))
			squaredNorm += norm
		})
	}
	plain, readErr := view(u, u.Len()-rest, rest, new([]float32))
	if err := cmp.Or(err, readErr); err != nil {
		return 0, err
	} else if !finite || !e.Finite(plain) {
		return 0, ErrMalformed
	}
	return squaredNorm, nil
}

// A Tag lets a verifier check that a slot's update is part of an aggregation bucket's sum, given only the sum and the
// update's tail.
type Tag struct {
	Challenge codec.Challenge
	Product   uint64    // the inner product of the gradient with the challenge
	Tail      blob.Hash // the tail's hash; the update's own hash cannot be checked without the gradient
}

// Tag returns the Tag of a fixed-point update for a challenge.
func (j *Job) Tag(u Update, c codec.Challenge) Tag {
	return Tag{Challenge: c, Product: codec.InnerProduct(j.Gradient(u), c, 0), Tail: Hash(j.Tail(u))}
}

// TagOf is Tag for an update that need not be in memory.
func (j *Job) TagOf(u Source, c codec.Challenge) (Tag, error) {
	tail, err := j.tailOf(u)
	tag := Tag{Challenge: c, Tail: Hash(tail)}
	err = cmp.Or(err, j.eachWindow(u, func(first int, words []float32) {
		tag.Product = (tag.Product + codec.InnerProduct(words, c, first)) % codec.Prime
	}))
	return tag, err
}
