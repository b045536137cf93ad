package training

import (
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/kernel"
	"github.com/assay/assay/internal/engine/random"
)

// A Change is a model delta: the compressed difference between one round's weights and the next round's, in a job with
// an Encoding. It holds the encoded amount to add to the trainable weights, followed by the new running statistics in
// float32.
type Change []float32

// ChangeSize returns the length of a Change, or 0 if the job has no Encoding.
func (j *Job) ChangeSize() int {
	if j.Encoding == nil {
		return 0
	}
	return codec.Size(j.Encoding, j.gradientSize) + j.tailSize - 1
}

func (j *Job) changeRounding(round int) random.Stream {
	return random.Stream{Seed: j.Seed, Round: uint32(round), Purpose: random.ChangeRounding}
}

// Apply applies a round's change to that round's weights, in place. It returns the decoded amount that it added to the
// trainable weights, reusing the memory of spare if spare is large enough.
func (j *Job) Apply(e *kernel.Engine, round int, weights []float32, c Change, spare []float32) (added []float32) {
	added = resized(spare, j.gradientSize)
	codec.Decode(e, j.Encoding, added, c, j.changeRounding(round))
	rest := added
	for _, run := range j.trained {
		e.Add(run.of(weights), run.of(weights), rest)
		rest = rest[run.to-run.from:]
	}
	rest = c[codec.Size(j.Encoding, j.gradientSize):]
	for _, s := range j.statistics {
		rest = rest[kernel.Copy(s.of(weights), rest):]
	}
	return added
}

// compress encodes the optimizer's step as a Change, and replaces next by the weights that the Change leads to. The
// encoding error is kept in the state and added to the next round's change (error feedback).
func (p *Stepper) compress(s *State, round int, next []float32) (finite bool) {
	j, e := p.job, p.engine
	owed := s.moments[j.Optimizer.vectors()*j.gradientSize:]
	rest := owed
	for _, run := range j.trained {
		moved := run.of(next)
		e.Sub(moved, moved, run.of(s.Weights))
		e.Add(rest[:len(moved)], rest, moved)
		rest = rest[kernel.Copy(moved, run.of(s.Weights)):]
	}
	if !e.Finite(owed) {
		return false
	}
	change := make(Change, codec.Size(j.Encoding, j.gradientSize), j.ChangeSize())
	codec.Encode(e, j.Encoding, change, owed, j.changeRounding(round), codec.Nearest)
	for _, statistic := range j.statistics {
		change = append(change, statistic.of(next)...)
	}
	e.Sub(owed, owed, j.Apply(e, round, next, change, p.scratch))
	finite = e.Finite(owed) && e.Finite(next)
	if finite {
		p.Change = change
	}
	return finite
}
