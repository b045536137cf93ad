package training

import (
	"cmp"
	"slices"

	"github.com/assay/assay/internal/engine/aggregate"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/kernel"
)

const (
	// windowBytes is about how much of a round's gradients a Stepper holds at once, if they are not in memory.
	windowBytes = 8 << 20
	// mostDecodedBytes is the most that a Stepper keeps of decoded gradients. Beyond that, it decodes a window at a
	// time, and again for each pass of the rule.
	mostDecodedBytes = 64 << 20
)

// A Source is an update that need not be in memory.
type Source interface {
	// Len returns the length of the update.
	Len() int
	// Resident returns the update if it is in memory, and otherwise nil.
	Resident() []float32
	// Read fills dst with the update's values from an index on.
	Read(from int, dst []float32) error
}

// Len implements Source.
func (u Update) Len() int { return len(u) }

// Resident implements Source.
func (u Update) Resident() []float32 { return u }

// Read implements Source.
func (u Update) Read(from int, dst []float32) error {
	copy(dst, u[from:])
	return nil
}

// view returns n values of a source from an index on. It reads them into buffer, which it may replace by a larger one,
// unless the source is in memory.
func view(s Source, from, n int, buffer *[]float32) ([]float32, error) {
	if values := s.Resident(); values != nil {
		return values[from:][:n], nil
	}
	*buffer = slices.Grow((*buffer)[:0], n)[:n]
	return *buffer, s.Read(from, *buffer)
}

// ReadAll returns the whole of each update. It suits the small updates of an evaluation.
func ReadAll(sources []Source) (updates []Update, err error) {
	for _, s := range sources {
		u, readErr := view(s, 0, s.Len(), new([]float32))
		updates, err = append(updates, u), cmp.Or(err, readErr)
	}
	return updates, err
}

// tailOf returns the part of a slot's update that follows the gradient.
func (j *Job) tailOf(s Source) (Update, error) {
	size := min(s.Len(), j.tailSize)
	return view(s, s.Len()-size, size, new([]float32))
}

// wordsBefore returns how many words of a slot's update encode the first n values of its gradient.
func (j *Job) wordsBefore(n int) int {
	if j.BucketSize > 1 || j.Encoding == nil {
		return n
	}
	return codec.Size(j.Encoding, n)
}

// eachWindow calls visit with the encoded gradient of a slot's update, a window at a time. first is the index of the
// window's first word.
func (j *Job) eachWindow(s Source, visit func(first int, words []float32)) error {
	const window = 32 * kernel.WindowUnit
	var buffer []float32
	for from := 0; from < j.gradientSize && s.Len() > j.tailSize; from += window {
		first := j.wordsBefore(from)
		words, err := view(s, first, j.wordsBefore(min(from+window, j.gradientSize))-first, &buffer)
		if err != nil {
			return err
		}
		visit(first, words)
	}
	return nil
}

// windowLength returns how many values of each gradient a Stepper reads at a time.
func (j *Job) windowLength() int {
	return max(windowBytes/4/(j.Slots/j.BucketSize)/kernel.WindowUnit, 1) * kernel.WindowUnit
}

// decodesWhole reports whether a round's decoded gradients are small enough to be kept whole.
func (j *Job) decodesWhole() bool { return 4*j.Slots*j.gradientSize <= mostDecodedBytes }

// StepBytes returns the memory that a State and a Stepper take together with one more set of weights, apart from the
// updates. It does not grow with the slots, once they are many.
func (j *Job) StepBytes() int64 {
	values := 2*j.Model.Size() + j.momentsSize() + j.gradientSize + j.ChangeSize() + j.Slots*j.tailSize
	values += j.bestSize()
	values += (2 + j.Slots/j.BucketSize) * min(j.windowLength(), j.gradientSize)
	if j.encodes() && j.decodesWhole() {
		values += j.Slots * j.gradientSize
	}
	return 4 * int64(values)
}

// gradients returns the inputs of the job's rule: each slot's decoded gradient, or each aggregation bucket's mean.
func (p *Stepper) gradients(s *State, round int, updates []Source) aggregate.Updates {
	j, n := p.job, p.job.Slots/p.job.BucketSize
	resident := !slices.ContainsFunc(updates, func(u Source) bool { return u.Resident() == nil })
	read := func(i, from int, window []float32) {
		if j.BucketSize > 1 {
			p.readBucket(updates[i*j.BucketSize:][:j.BucketSize], s.Exponent, from, window)
		} else {
			p.readSlot(updates[i], Task{Round: round, Index: i}, from, window)
		}
	}
	switch {
	case resident && (j.BucketSize > 1 || j.Encoding == nil): // the updates themselves have room for the values
		whole := make([][]float32, n)
		for i := range whole {
			whole[i] = j.Gradient(updates[i*j.BucketSize].Resident())
			if j.BucketSize > 1 {
				read(i, 0, whole[i])
			}
		}
		return aggregate.InMemory(whole)
	case j.encodes() && j.decodesWhole():
		for i := range p.buffers {
			p.buffers[i] = resized(p.buffers[i], j.gradientSize)
			read(i, 0, p.buffers[i])
		}
		return aggregate.InMemory(p.buffers)
	}
	for i := range p.buffers {
		p.buffers[i] = resized(p.buffers[i], min(j.windowLength(), j.gradientSize))
	}
	return aggregate.Windowed(p.buffers, j.gradientSize, read)
}

// readSlot decodes a window of one slot's gradient.
func (p *Stepper) readSlot(u Source, t Task, from int, window []float32) {
	j := p.job
	if j.Encoding == nil {
		p.failure = cmp.Or(p.failure, u.Read(from, window))
		return
	}
	words, err := view(u, j.wordsBefore(from), j.wordsBefore(len(window)), &p.words)
	p.failure = cmp.Or(p.failure, err)
	codec.DecodeWindow(p.engine, j.Encoding, window, words, j.rounding(t), from)
}

// readBucket decodes a window of the mean of an aggregation bucket's gradients.
func (p *Stepper) readBucket(bucket []Source, exponent, from int, window []float32) {
	j := p.job
	p.failure = cmp.Or(p.failure, bucket[0].Read(from, window))
	for _, u := range bucket[1:] {
		if u.Len() > j.tailSize { // otherwise the first update holds the bucket's sum
			words, err := view(u, from, len(window), &p.words)
			p.failure = cmp.Or(p.failure, err)
			codec.AddIntegers(window, words)
		}
	}
	j.fixedPoint(exponent).Decode(window, window, j.BucketSize)
}
