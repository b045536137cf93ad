package sim

import (
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/coordinator/internal/jobrun"
	"github.com/assay/assay/coordinator/internal/pricing"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/engine/aggregate"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/model"
	"github.com/assay/assay/internal/engine/training"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A jobSpec describes a simulated job.
type jobSpec struct {
	rounds, slots, bucketSize, minWorkers int
	validateEvery, healWindow             int
	auditRate                             float64
	taskTime                              time.Duration
	// large says that the leader's CPU is too slow for the job's tasks.
	large bool
	// middling says that the leader referees the job's tasks, but confirms no conviction on its CPU.
	middling bool
	// budgetShare is the part of its quote that the job's owner pays in at first. Zero stands for all of it.
	budgetShare float64
	// divergesIn is the round in which the job's loss explodes, or 0 if it never does.
	divergesIn int
	// keepsBest has the job's validations decide its model. The last model always turns out to be the best.
	keepsBest bool
}

// A job is a submitted job, with what the simulator knows of it.
type job struct {
	jobSpec
	id     string
	plan   *jobrun.Plan
	tariff pricing.Tariff
	quote  uint64
	ended  bool
	// bannedAtEnd has the peers that were convicted when the job ended.
	bannedAtEnd map[string]bool
}

// submit adds a job to the cluster. Its model and its data are only planned, for their tasks and prices.
func (w *world) submit(s jobSpec) *job {
	config := training.Config{
		Rounds: s.rounds, Slots: s.slots, BatchSize: 1, BucketSize: s.bucketSize, ValidateEvery: s.validateEvery,
		Optimizer: training.SGD{}, Rule: aggregate.Mean{}, Choice: training.Choice{KeepBest: s.keepsBest},
	}
	planned, _, err := training.Synthetic(config, model.MLP{}, []int{1, 2, 2}, 2, 1)
	if err != nil {
		panic(err)
	}
	planned.Data.Validation.Rows, planned.Data.Test.Rows = 2, 3
	spec := &assayv1.JobSpec{
		Length: &assayv1.JobSpec_Rounds{Rounds: uint32(s.rounds)}, Slots: new(uint32(s.slots)),
		AuditRate: &s.auditRate, HealWindow: new(uint32(s.healWindow)),
	}
	terms := &assayv1.Terms{Price: new(uint64(1e14)), FeeBasisPoints: new(uint32(200))}
	j := &job{jobSpec: s, id: fmt.Sprint("job", len(w.jobs)), tariff: pricing.NewTariff(terms, spec)}
	j.plan = &jobrun.Plan{
		Job: planned, Key: blob.Sum([]byte(j.id)), Guarded: s.auditRate > 0, MostAwaited: pick(w, 2, 16, 16),
		CPUTime: s.taskTime, LeaderReferees: !s.large, Small: !s.large && !s.middling,
	}
	quote, err := j.tariff.Quote(planned)
	if err != nil {
		panic(err)
	}
	j.quote = quote.GetTotal()
	submit := &replicapb.Submit{
		JobId: j.id, AuditKey: blob.Sum(fmt.Append(nil, w.dice.Uint64())).Bytes(), Budget: j.quote,
		Price: terms.GetPrice(), FeeBasisPoints: terms.GetFeeBasisPoints(), Effort: pricing.EffortOf(planned),
	}
	if s.budgetShare > 0 {
		submit.Budget = uint64(s.budgetShare * float64(j.quote))
	}
	if submit.Spec, err = proto.Marshal(spec); err != nil {
		panic(err)
	}
	w.jobs = append(w.jobs, j)
	w.note("%s is submitted: %+v", j.id, s)
	w.request(&replicapb.Command{Kind: &replicapb.Command_Submit{Submit: submit}})
	return j
}

func (w *world) record(j *job) (record *replicapb.Job) {
	w.view(func(tx *state.Tx) { record = tx.Job(j.id) })
	return record
}

func (w *world) cancel(j *job) {
	w.request(&replicapb.Command{Kind: &replicapb.Command_Cancel{Cancel: &replicapb.Cancel{JobId: j.id}}})
}

func (w *world) allEnded() bool {
	return !slices.ContainsFunc(w.jobs, func(j *job) bool { return !j.ended })
}

// A trainingState stands in for a job's weights and its optimizer's state.
type trainingState struct {
	round    int
	weights  blob.Hash
	diverged bool
}

func (j *job) initial() trainingState { return trainingState{weights: j.plan.Key} }

// rightUpdate returns the hash of the one right update of a task.
func rightUpdate(task blob.Hash) blob.Hash { return blob.Sum(task[:]) }

// next returns the state after a round. Like real weights, its weights depend on every slot's update.
func (j *job) next(s trainingState, updates []blob.Hash) trainingState {
	if j.divergesIn > 0 && s.round == j.divergesIn {
		return trainingState{round: s.round + 1, weights: s.weights, diverged: true}
	}
	all := s.weights.Bytes()
	for _, u := range updates[:j.slots] {
		all = append(all, u[:]...)
	}
	return trainingState{round: s.round + 1, weights: blob.Sum(all)}
}

// honestAfter returns the weights that honest workers reach in a number of rounds.
func (j *job) honestAfter(rounds int) blob.Hash {
	s := j.initial()
	for s.round < rounds {
		var updates []blob.Hash
		for _, t := range j.plan.Round(s.round, 0) {
			updates = append(updates, rightUpdate(t.ID(j.plan.Key, s.weights)))
		}
		s = j.next(s, updates)
	}
	return s.weights
}

func (s trainingState) hash() blob.Hash { return blob.Sum(fmt.Append(nil, s)) }
