// Package forge makes wrong updates. Like training, it is pure, so a fire drill and a
// simulation cheat in the very same way.
package forge

import (
	"encoding/binary"
	"maps"
	"math"
	"slices"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/kernel"
	"github.com/assay/assay/internal/engine/random"
	"github.com/assay/assay/internal/engine/training"
)

// A kind overwrites g, which is the honest gradient of the scene's task.
type kind func(s *scene, g []float32)

var kinds = map[string]kind{
	"sign_flip": func(s *scene, g []float32) { s.scale(g, g, -s.strength) },
	"zero":      func(_ *scene, g []float32) { clear(g) },
	"noise": func(s *scene, g []float32) {
		rms := math.Sqrt(s.engine.SquaredNorm(g) / float64(len(g)))
		stream := random.Stream{Seed: ^s.job.Seed, Round: uint32(s.task.Round), Slot: uint32(s.task.Index), Purpose: random.GradientNoise}
		stream.AddNormal(g, bounded(s.strength*rms))
	},
	"stale": func(s *scene, g []float32) {
		s.past = append(s.past, slices.Clone(g))
		if copy(g, s.past[0]); float64(len(s.past)) > s.strength {
			s.past = s.past[1:]
		}
	},
	// All who copy pick the same slot, which then outweighs the others.
	"copy": func(s *scene, g []float32) {
		victim := s.job.Slots - 1
		if s.task.Index == victim {
			victim = 0
		}
		copy(g, s.honest(victim))
	},
	"label_flip": func(s *scene, g []float32) { s.scale(g, s.run(s.mislabelled, s.task.Index), s.strength) },
	// "A little is enough" (Baruch, Baruch and Goldberg, 2019) hides within the spread of
	// the honest updates.
	"alie": func(s *scene, g []float32) {
		mean, deviation := s.moments(len(g))
		for i := range g {
			g[i] = bounded(mean[i] - s.strength*deviation[i])
		}
	},
	// Inner-product manipulation (Xie, Koyejo and Gupta, 2020) points against their mean.
	"ipm": func(s *scene, g []float32) {
		mean, _ := s.moments(len(g))
		for i := range g {
			g[i] = bounded(-s.strength * mean[i])
		}
	},
}

// marks change an update as it is sent, since no encoding would carry them.
var marks = map[string]func(job *training.Job, u training.Update){
	"nan": func(_ *training.Job, u training.Update) { u[0], u[len(u)-1] = float32(math.NaN()), float32(math.NaN()) },
	// The least that can be wrong: no aggregation rule could ever notice it.
	"bit_flip": func(job *training.Job, u training.Update) { flipBit(&u[len(job.Gradient(u))/2]) },
}

// Kinds lists the ways to forge an update.
func Kinds() []string {
	return slices.Sorted(slices.Values(slices.AppendSeq(slices.Collect(maps.Keys(kinds)), maps.Keys(marks))))
}

func flipBit(x *float32) { *x = math.Float32frombits(math.Float32bits(*x) ^ 1) }

// bounded keeps a huge value finite, since an infinite one is turned away unread.
func bounded(x float64) float32 { return float32(min(max(x, -math.MaxFloat32), math.MaxFloat32)) }

// A Forger cheats at the tasks of one job, for one goroutine at a time.
type Forger struct {
	job                   *training.Job
	engine                *kernel.Engine
	kind                  string
	strength              float64
	truthful, mislabelled *training.Executor
	past                  [][]float32 // honest gradients, the oldest first
}

// New returns a forger of one of the Kinds. Close it after use.
func New(job *training.Job, e *kernel.Engine, fetch dataset.Fetch, kind string, strength float64) *Forger {
	return &Forger{
		job: job, engine: e, kind: kind, strength: strength,
		truthful: job.NewExecutor(training.CPU(e), fetch), mislabelled: job.NewExecutor(training.CPU(e), flipLabels(job.Data, fetch)),
	}
}

// Close gives back the forger's device memory.
func (f *Forger) Close() {
	f.truthful.Close()
	f.mislabelled.Close()
}

// Spoil overwrites a task's honest update. In a piece of an evaluation, it flips a bit
// of the loss. round may hold every slot's honest update; if it is nil, the forger
// computes those that it needs.
func (f *Forger) Spoil(update training.Update, weights []float32, t training.Task, round []training.Update) error {
	s := &scene{Forger: f, weights: weights, task: t, round: round}
	switch {
	case len(update) == 0:
	case t.Split != dataset.Train:
		flipBit(&update[0])
	case marks[f.kind] != nil:
		marks[f.kind](f.job, update)
	default:
		gradient := s.decode(update, t.Index)
		kinds[f.kind](s, gradient)
		f.job.Encode(f.engine, t, update, gradient)
	}
	return s.err
}

// A scene is all that a cheat can know about one task.
type scene struct {
	*Forger
	weights []float32
	task    training.Task
	round   []training.Update
	err     error
}

func (s *scene) taskOf(slot int) training.Task {
	t := s.task
	t.Index = slot
	return t
}

func (s *scene) decode(u training.Update, slot int) []float32 {
	return s.job.Decode(s.engine, s.taskOf(slot), u, nil)
}

// run returns a slot's gradient, which is empty if it is not finite.
func (s *scene) run(x *training.Executor, slot int) []float32 {
	update, err := x.Run(s.weights, s.taskOf(slot), nil)
	if err != nil {
		s.err = err
	}
	return s.decode(update, slot)
}

func (s *scene) honest(slot int) []float32 {
	if s.round != nil {
		return s.decode(s.round[slot], slot)
	}
	return s.run(s.truthful, slot)
}

func (*scene) scale(dst, g []float32, factor float64) {
	for i, v := range g {
		dst[i] = bounded(factor * float64(v))
	}
}

// moments returns each value's mean and standard deviation over all slots.
func (s *scene) moments(size int) (mean, deviation []float64) {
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

// flipLabels serves shards whose classes are reversed, or whose real labels are negated.
func flipLabels(m *dataset.Manifest, fetch dataset.Fetch) dataset.Fetch {
	return func(hash blob.Hash) ([]byte, error) {
		shard, err := fetch(hash)
		if shard = slices.Clone(shard); m.Storage == dataset.Text { // its labels are its inputs
			for i := range shard {
				shard[i] = ^shard[i]
			}
			return shard, err
		}
		for row := range slices.Chunk(shard, m.RowBytes()) {
			for label := range slices.Chunk(row[len(row)-4*m.Targets:], 4) {
				flipped := float32(max(len(m.Classes)-1, 0)) - math.Float32frombits(binary.LittleEndian.Uint32(label))
				binary.LittleEndian.PutUint32(label, math.Float32bits(flipped))
			}
		}
		return shard, err
	}
}
