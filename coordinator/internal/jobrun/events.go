package jobrun

import (
	"github.com/assay/assay/coordinator/internal/audit"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/guard"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// An Event is something that has happened outside the machine. An event that carries a Tensor hands the machine one
// reference to it.
type Event interface{ apply(m *Machine) }

// A Record is what the replicated state holds of a job at one log index. Records may come in any order.
type Record struct {
	Index  uint64
	Job    *replicapb.Job
	Last   *replicapb.Segment // the job's last sealed segment, or nil
	Escrow uint64
	// Upgraded says that the cluster's version knows of confirmed tasks, dismissals and next receipts. StoresEffort
	// says that it stores a job's count of operations.
	Upgraded, StoresEffort bool
}

// ReadRecord reads a job's Record from the replicated state.
func ReadRecord(tx *state.Tx, job *replicapb.Job) Record {
	return Record{
		Index: tx.Applied(), Job: job, Last: tx.LastSegment(job), Escrow: tx.Escrow(job),
		Upgraded: tx.Version() >= 4, StoresEffort: tx.Version() >= 2,
	}
}

// A Tick lets time pass. It must come a few times a second, and when the job may have gained a worker.
type Tick struct {
	// Staffed says that enough workers take the job.
	Staffed bool
	// PauseOver says that the job has been paused for longer than the cluster allows.
	PauseOver bool
	// Referees matters only to a job whose tasks are too large for the leader.
	Referees Referees
}

// Referees says whether a job has a referee.
type Referees int

// These are the values of Referees.
const (
	RefereePresent Referees = iota // a referee is connected, and takes the job
	RefereesAway                   // the cluster has referees, but none takes the job now
	NoReferees                     // the cluster has lost all of its referees, so the leader must do their work
)

// Opened answers Open.
type Opened struct {
	Plan *Plan
	Err  error
}

// Reserved answers Reserve.
type Reserved struct{ Err error }

// Wanted says that another account waits for the memory that the job has reserved.
type Wanted struct{}

// A Progress is the part of a training state that the machine needs to know.
type Progress struct {
	Round, Exponent int
	Loss            float32
	Validation      training.Score
	Weights         Weights
	// OutOfPatience says that the job's validations have ended its training.
	OutOfPatience bool
	// Diverged is set if training cannot go on.
	Diverged *training.DivergedError
}

// Loaded answers Load.
type Loaded struct {
	Progress
	Err error
}

// Stepped answers Step.
type Stepped struct {
	Progress
	Kept []int
	// Measures are nil unless the plan is guarded, and the round was applied.
	Measures guard.Measures
	Err      error
}

// Chosen answers Choose with the kept weights, and the number of rounds that they had been trained for.
type Chosen struct {
	Weights Weights
	Round   int
	// Last is the score of the last model, or nil if it has none.
	Last *training.Score
	Err  error
}

// Evaluated answers Evaluate.
type Evaluated struct {
	Outcome  *assayv1.Outcome
	Diverged *training.DivergedError
	Err      error
}

// Checkpointed answers Checkpoint.
type Checkpointed struct {
	Checkpoint Tensor
	Hash       blob.Hash
	Err        error
}

// A Standing is what the replicated state says of a worker.
type Standing struct {
	Invited bool
	// Audited counts the key's sealed tasks that have passed an audit, in all jobs.
	Audited uint64
	// Stake is the worker's deposit, and Bond adds its pending pay to that.
	Stake, Bond uint64
}

// ReadStanding reads a worker's Standing from the replicated state. invited says whether the worker is invited.
func ReadStanding(tx *state.Tx, peer string, invited bool) Standing {
	return Standing{
		Invited: invited, Audited: tx.Peer(peer).GetAuditsPassed(),
		Stake: tx.Book.Balance(state.Stake(peer)), Bond: tx.Bond(peer),
	}
}

// Assigned says that a posted task is being sent to a worker. If the task must be confirmed, the machine has it
// recomputed at once, and answers with Direct.
type Assigned struct {
	Task     *Task
	Peer     string
	Standing Standing
}

// Received brings a worker's receipt for a posted task, even one that has been withdrawn. The machine answers with
// Fetch, with Answer, or with both if the update is held.
type Received struct{ Result *Result }

// Uploaded answers Fetch.
type Uploaded struct {
	Result *Result
	Update Tensor
	// SquaredNorm is that of the update's gradient. Empty says that the worker claims a result that is not finite.
	SquaredNorm float64
	Empty       bool
	// Err says why there is no update. Blameless is set if that is the leader's fault, and not the worker's.
	Err       error
	Blameless bool
}

// Overdue says that a worker is slow to upload the update that it holds.
type Overdue struct{ Result *Result }

// Summed answers Sum.
type Summed struct {
	Bucket *Bucket
	// Receipts are those of the bucket's results, with the tags that the workers have signed.
	Receipts []audit.Receipt
	// Updates has the sum with the first slot's tail, and then the other slots' tails. It is nil if the sum is no good.
	Updates     []Tensor
	SquaredNorm float64
}

// Answered answers Ask. Receipt is nil if no peer was to be had.
type Answered struct {
	Ask     *Ask
	Receipt *audit.Receipt
}

// Recomputed answers Recompute.
type Recomputed struct {
	Recompute *Recompute
	Digest    audit.Digest
	OnCPU     bool
	Err       error
}

// Done answers Store, Commit and Convict. After a Commit or a Convict, a Record that was read since must come first.
// An error that is no state.Rejection leaves it unknown whether a command took effect.
type Done struct {
	Of  Retried
	Err error
}

// Left says that a worker's stream has ended.
type Left struct{ Peer string }

// A BugError is a panic in the arithmetic of one job. It would come again, so it ends that job.
type BugError struct{ Panic string }

func (e *BugError) Error() string { return "the job hit a bug in Assay: " + e.Panic }
