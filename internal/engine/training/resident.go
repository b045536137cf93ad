package training

import (
	"errors"

	"github.com/assay/assay/internal/engine/aggregate"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/graph"
)

// A resident runs a Solo's rounds on the device, where the weights and the moments stay. It gives the same bits as a
// Stepper. It handles only the rounds in which nothing unusual happens: at any sign of divergence it leaves the state
// as it was, and the Solo computes that round again in the ordinary way.
type resident struct {
	*Solo
	// train is the executor's own program. average is nil if the job has one slot and clips nothing.
	train, average, step graph.Program
	tooLarge             bool // whether the device has no room for the programs
	uploaded             bool // whether the device holds the current state
	// weights is the host's vector of weights, in which only the running statistics are current. It is nil while the
	// host has the whole current state. State.Weights is nil at all other times, so that nobody reads stale weights.
	weights []float32
	fed     *Task // the task whose batch the train program already holds

	tails               []Update
	statistics, squares []float32
	averageSquares      []float32
}

// canStayOnDevice reports whether a round needs nothing but the mean of the gradients, clipping and the optimizer.
func (j *Job) canStayOnDevice() bool {
	_, isMean := j.Rule.(aggregate.Mean)
	return isMean && !j.encodes() && j.Local.Steps == 0 && j.Noise == 0 && j.SlotNoise == 0
}

func (r *resident) close() {
	for _, p := range []graph.Program{r.average, r.step} {
		if p != nil {
			p.Close()
		}
	}
	r.average, r.step = nil, nil
}

// load puts the programs on the device.
func (r *resident) load() (err error) {
	j, x := r.job, r.executor
	r.train, err = x.loadEssentials()
	if err != nil {
		return err
	}
	average, averageErr := j.planAverage()
	step, stepErr := j.planStep()
	if err := errors.Join(averageErr, stepErr); err != nil {
		return err
	}
	r.step, err = x.machine.Load(step)
	if err == nil && (j.Slots > 1 || j.ClipNorm > 0) {
		r.average, err = x.machine.Load(average)
	}
	if err != nil { // a device that has failed will say so in the ordinary round
		r.close()
		r.tooLarge = true
	}
	for range j.Slots {
		r.tails = append(r.tails, make(Update, j.tailSize))
	}
	r.averageSquares = make([]float32, average.ResultSize-j.gradientSize)
	r.squares = make([]float32, step.ResultSize-len(r.State.Weights)-len(r.State.moments))
	return nil
}

// upload gives the device the host's state.
func (r *resident) upload() error {
	s := r.State
	err := errors.Join(r.step.Set(stepWeightsPort, s.Weights),
		r.train.Take(weightsPort, r.step, inPort(stepWeightsPort)))
	if len(s.moments) > 0 {
		err = errors.Join(err, r.step.Set(stepMomentsPort, s.moments))
	}
	r.uploaded = err == nil
	return err
}

// download gives the host the device's state, if that is newer.
func (r *resident) download() error {
	if r.weights == nil {
		return nil
	}
	s := r.State
	s.Weights, r.weights = r.weights, nil
	if err := r.step.Read(inPort(stepWeightsPort), s.Weights); err != nil || len(s.moments) == 0 {
		return err
	}
	return r.step.Read(inPort(stepMomentsPort), s.moments)
}

// leave hands the state and the executor back to the host, which is about to use them.
func (r *resident) leave() error {
	r.uploaded, r.fed = false, nil
	return r.download()
}

func inPort(port graph.Port) graph.Place { return graph.Place{Space: graph.Space(port)} }
func inResult(offset int) graph.Place    { return graph.Place{Space: graph.Result, Offset: offset} }

// round trains one round on the device. If done is false, the state is unchanged and the host must train the round.
func (r *resident) round() (done bool, err error) {
	if r.step == nil && !r.tooLarge {
		err = r.load()
	}
	e, s := r.executor.machine.Engine, r.State
	if err != nil || r.tooLarge || !r.uploaded && !e.Finite(s.Weights) {
		return false, err
	}
	if !r.uploaded {
		err = r.upload()
	}
	for slot := 0; slot < r.job.Slots && err == nil; slot++ {
		err = r.compute(slot)
		if err == nil && !e.Finite(r.tails[slot]) {
			return false, nil
		}
	}
	next := *s
	if err != nil || r.stepper.recordLoss(&next, s.Round, r.tails) {
		return false, err
	}
	if sound, err := r.descend(); !sound || err != nil {
		return false, err
	}
	if r.weights == nil {
		r.weights = s.Weights
	}
	r.job.scatterStatistics(r.weights, r.statistics)
	next.Round, next.Weights = s.Round+1, nil
	*s, r.Kept = next, graph.Axes(0, r.job.Slots)
	return true, r.commit()
}

func (r *resident) feed(t Task) error {
	if r.fed != nil && *r.fed == t || !r.job.Has(t) {
		return nil
	}
	r.fed = nil
	err := r.executor.feedSlot(r.train, t.Round, t.Index)
	if err == nil {
		r.fed = &t
	}
	return err
}

// compute runs one slot's task, adds its gradient to the round's, and reads its tail. The host prepares the next batch
// while the device works.
func (r *resident) compute(slot int) error {
	j, t := r.job, Task{Split: dataset.Train, Round: r.State.Round, Index: slot}
	if err := r.feed(t); err != nil {
		return err
	}
	err := r.train.Start()
	if r.average != nil {
		total, first, divisor := r.average, float32(0), float32(1)
		if slot == 0 {
			total, first = r.train, 1
		}
		if slot == j.Slots-1 {
			divisor = float32(j.Slots)
		}
		err = errors.Join(err,
			r.average.Take(averageTotalPort, total, inResult(0)),
			r.average.Take(averageTermPort, r.train, inResult(0)),
			r.average.Set(averageFactorsPort, []float32{first, divisor}),
			r.average.Start())
	}
	t.Round, t.Index = t.Round+(slot+1)/j.Slots, (slot+1)%j.Slots
	_ = r.feed(t) // a batch that cannot be read fails again when its task is due
	return errors.Join(err, r.train.Read(inResult(j.gradientSize), r.tails[slot]))
}

// descend computes the next state into the step program's result, and reports whether all of it is finite.
func (r *resident) descend() (sound bool, err error) {
	j, e, round := r.job, r.executor.machine.Engine, r.State.Round
	gradient, clip := r.train, float32(1)
	if r.average != nil {
		gradient = r.average
	}
	if j.ClipNorm > 0 {
		err = r.average.Read(inResult(j.gradientSize), r.averageSquares)
		var squaredNorm float64
		for _, block := range r.averageSquares {
			squaredNorm += float64(block)
		}
		clip = j.clipFactor(squaredNorm)
	}
	if err != nil || !e.Finite(r.averageSquares) || !r.trackStatistics() {
		return false, err
	}
	factors := append(j.Optimizer.factors(round+1, j.Schedule.Factor(round, j.Rounds)), clip)
	err = errors.Join(
		r.step.Take(stepGradientPort, gradient, inResult(0)),
		r.step.Set(stepFactorsPort, append(factors, r.statistics...)),
		r.step.Start(),
		r.step.Read(inResult(j.Model.Size()+j.momentsSize()), r.squares))
	return e.Finite(r.squares), err
}

// trackStatistics sets statistics to the next running statistics, and reports whether they are finite.
func (r *resident) trackStatistics() (finite bool) {
	current := r.weights
	if current == nil {
		current = r.State.Weights
	}
	for _, s := range r.job.statistics {
		copy(s.of(r.spare), s.of(current))
	}
	finite = r.stepper.track(r.tails, r.spare)
	r.statistics = r.statistics[:0]
	for _, s := range r.job.statistics {
		r.statistics = append(r.statistics, s.of(r.spare)...)
	}
	return finite
}

// scatterStatistics writes the running statistics, given one after another, to their places in the weights.
func (j *Job) scatterStatistics(weights, statistics []float32) {
	for _, s := range j.statistics {
		statistics = statistics[copy(s.of(weights), statistics):]
	}
}

// commit makes the step program's result the device's current state.
func (r *resident) commit() error {
	err := errors.Join(r.train.Take(weightsPort, r.step, inResult(0)),
		r.step.Take(stepWeightsPort, r.step, inResult(0)))
	if r.job.momentsSize() > 0 {
		err = errors.Join(err, r.step.Take(stepMomentsPort, r.step, inResult(r.job.Model.Size())))
	}
	return err
}
