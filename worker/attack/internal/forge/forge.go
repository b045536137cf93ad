// Package forge makes wrong updates. Like training, forging is deterministic and does no I/O of its own, so a fire
// drill and a simulation cheat in exactly the same way.
package forge

import (
	"encoding/binary"
	"maps"
	"math"
	"slices"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/kernel"
	"github.com/assay/assay/internal/engine/random"
	"github.com/assay/assay/internal/engine/training"
)

// A gradientAttack overwrites g, which is the honest gradient of the task that is being forged.
type gradientAttack func(s *forgery, g []float32)

var gradientAttacks = map[string]gradientAttack{
	"sign_flip": func(s *forgery, g []float32) { s.scale(g, g, -s.strength) },
	"zero":      func(_ *forgery, g []float32) { clear(g) },
	"noise": func(s *forgery, g []float32) {
		rms := math.Sqrt(s.engine.SquaredNorm(g) / float64(len(g)))
		stream := random.Stream{
			Seed: ^s.job.Seed, Round: uint32(s.task.Round), Slot: uint32(s.task.Index), Purpose: random.GradientNoise,
		}
		stream.AddNormal(g, bounded(s.strength*rms))
	},
	"stale": func(s *forgery, g []float32) {
		s.past = append(s.past, slices.Clone(g))
		copy(g, s.past[0])
		if float64(len(s.past)) > s.strength {
			s.past = s.past[1:]
		}
	},
	// All of the cheats copy the same slot's gradient, which then outweighs the other slots.
	"copy": func(s *forgery, g []float32) {
		victim := s.job.Slots - 1
		if s.task.Index == victim {
			victim = 0
		}
		copy(g, s.honest(victim))
	},
	"label_flip": func(s *forgery, g []float32) { s.scale(g, s.run(s.mislabelled, s.task.Index), s.strength) },
	// The attack "A little is enough" (Baruch, Baruch and Goldberg, 2019) hides within the spread of the honest
	// updates.
	"alie": func(s *forgery, g []float32) {
		mean, deviation := s.moments(len(g))
		for i := range g {
			g[i] = bounded(mean[i] - s.strength*deviation[i])
		}
	},
	// Inner-product manipulation (Xie, Koyejo and Gupta, 2020) points against the mean of the honest updates.
	"ipm": func(s *forgery, g []float32) {
		mean, _ := s.moments(len(g))
		for i := range g {
			g[i] = bounded(-s.strength * mean[i])
		}
	},
}

// encodedAttacks change an update after it has been encoded, since encoding would not preserve their changes.
var encodedAttacks = map[string]func(job *training.Job, u training.Update){
	"nan": func(_ *training.Job, u training.Update) {
		u[0], u[len(u)-1] = float32(math.NaN()), float32(math.NaN())
	},
	// One flipped bit is the smallest possible error, which no aggregation rule could ever notice.
	"bit_flip": func(job *training.Job, u training.Update) { flipBit(&u[len(job.Gradient(u))/2]) },
}

// Kinds returns the names of the ways to forge an update, in sorted order.
func Kinds() []string {
	kinds := slices.AppendSeq(slices.Collect(maps.Keys(gradientAttacks)), maps.Keys(encodedAttacks))
	slices.Sort(kinds)
	return kinds
}

func flipBit(x *float32) { *x = math.Float32frombits(math.Float32bits(*x) ^ 1) }

// bounded converts x to the nearest finite float32, since the leader rejects an update with an infinite value outright.
func bounded(x float64) float32 { return float32(min(max(x, -math.MaxFloat32), math.MaxFloat32)) }

// A Forger makes wrong updates for the tasks of one job. It is not safe for concurrent use.
type Forger struct {
	job                   *training.Job
	engine                *kernel.Engine
	kind                  string
	strength              float64
	truthful, mislabelled *training.Executor
	past                  [][]float32 // honest gradients, the oldest first
}

// New returns a forger for a job. kind must be one of the names that Kinds returns. The caller must close the forger.
func New(job *training.Job, e *kernel.Engine, fetch dataset.Fetch, kind string, strength float64) *Forger {
	return &Forger{
		job: job, engine: e, kind: kind, strength: strength,
		truthful:    job.NewExecutor(training.CPU(e), fetch),
		mislabelled: job.NewExecutor(training.CPU(e), flipLabels(job.Data, fetch)),
	}
}

// SetBase tells the forger where to get the base of its job's pretrained model.
func (f *Forger) SetBase(base func() (*graph.Base, error)) {
	f.truthful.Base, f.mislabelled.Base = base, base
}

// Close frees the memory of the forger's executors.
func (f *Forger) Close() {
	f.truthful.Close()
	f.mislabelled.Close()
}

// Spoil overwrites a task's honest update with a forged one. For a piece of an evaluation, it flips a bit of the loss.
// round may hold the honest update of every slot. If round is nil, the forger computes the honest updates that it
// needs.
func (f *Forger) Spoil(update training.Update, weights []float32, t training.Task, round []training.Update) error {
	s := &forgery{Forger: f, weights: weights, task: t, round: round}
	switch {
	case len(update) == 0:
	case t.Split != dataset.Train:
		flipBit(&update[0])
	case encodedAttacks[f.kind] != nil:
		encodedAttacks[f.kind](f.job, update)
	default:
		gradient := s.decode(update, t.Index)
		gradientAttacks[f.kind](s, gradient)
		f.job.Encode(f.engine, t, update, gradient)
	}
	return s.err
}

// A forgery is the forging of one task's update, with all that a cheat can know about that task.
type forgery struct {
	*Forger
	weights []float32
	task    training.Task
	round   []training.Update
	err     error
}

// taskOf returns another slot's task in the same round as the task that is being forged.
func (s *forgery) taskOf(slot int) training.Task {
	t := s.task
	t.Index = slot
	return t
}

func (s *forgery) decode(u training.Update, slot int) []float32 {
	return s.job.Decode(s.engine, s.taskOf(slot), u, nil)
}

// run computes a slot's gradient with the given executor. The result is empty if the gradient is not finite.
func (s *forgery) run(x *training.Executor, slot int) []float32 {
	update, err := x.Run(s.weights, s.taskOf(slot), nil)
	if err != nil {
		s.err = err
	}
	return s.decode(update, slot)
}

// honest returns the correct gradient of a slot in the round that is being forged.
func (s *forgery) honest(slot int) []float32 {
	if s.round != nil {
		return s.decode(s.round[slot], slot)
	}
	return s.run(s.truthful, slot)
}

func (*forgery) scale(dst, g []float32, factor float64) {
	for i, v := range g {
		dst[i] = bounded(factor * float64(v))
	}
}

// moments returns the mean and the standard deviation of each value of the honest gradients, over all slots.
func (s *forgery) moments(size int) (mean, deviation []float64) {
	mean, deviation = make([]float64, size), make([]float64, size)
	for slot := range s.job.Slots {
		for i, v := range s.honest(slot) {
			mean[i] += float64(v)
			deviation[i] += float64(v) * float64(v)
		}
	}
	for i, n := 0, float64(s.job.Slots); i < size; i++ {
		mean[i] /= n
		deviation[i] = math.Sqrt(max(deviation[i]/n-mean[i]*mean[i], 0))
	}
	return mean, deviation
}

// flipLabels returns a function that fetches shards with wrong labels. It reverses the order of classes and of tokens,
// negates real labels, and inverts the bytes of a text.
func flipLabels(m *dataset.Manifest, fetch dataset.Fetch) dataset.Fetch {
	return func(hash blob.Hash) ([]byte, error) {
		shard, err := fetch(hash)
		shard = slices.Clone(shard)
		if m.Storage == dataset.Text { // A text's bytes are both its inputs and its labels.
			for i := range shard {
				shard[i] = ^shard[i]
			}
			return shard, err
		}
		if m.Storage == dataset.Tokens {
			if slices.Contains(m.Train.Shards, hash) { // The index of trained tokens stays as it is.
				flipTargets(shard, m.ClassCount())
			}
			return shard, err
		}
		for row := range slices.Chunk(shard, m.RowBytes()) {
			for label := range slices.Chunk(row[len(row)-4*m.Targets:], 4) {
				value := math.Float32frombits(binary.LittleEndian.Uint32(label))
				flipped := float32(max(len(m.Classes)-1, 0)) - value
				binary.LittleEndian.PutUint32(label, math.Float32bits(flipped))
			}
		}
		return shard, err
	}
}

// flipTargets reverses the order of the classes in a shard of tokens. A token is two words, of which the second is its
// target plus 1, or 0 if it is not trained.
func flipTargets(shard []byte, classes int) {
	for token := range slices.Chunk(shard, 8) {
		if target := binary.LittleEndian.Uint32(token[4:]); target > 0 {
			binary.LittleEndian.PutUint32(token[4:], uint32(classes)+1-target)
		}
	}
}
