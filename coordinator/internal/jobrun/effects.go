package jobrun

import (
	"time"

	"github.com/assay/assay/coordinator/internal/audit"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/schedule"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/codec"
)

// An Effect is something that the machine wants done. It is one of the types in this file. The effects of one step must
// be begun in their order, and before those of the next step.
type Effect any

// A Tensor is a handle to weights, an update or a checkpoint. The machine only passes it on. Whoever carries out an
// effect must take a reference of its own, if it needs the tensor for longer than the step.
type Tensor any

// Weights are a model's weights at the start of one round.
type Weights struct {
	Hash   blob.Hash
	Tensor Tensor
}

// Retain takes another reference to a tensor.
type Retain struct{ Tensor Tensor }

// Release gives up one reference to a tensor.
type Release struct{ Tensor Tensor }

// Open reads the job's spec, and puts the job on the schedule.
type Open struct{ Job *replicapb.Job }

// Close takes the job off the schedule.
type Close struct{}

// Reserve waits for the job's share of the leader's memory and disk.
type Reserve struct{}

// Unreserve gives back the job's share or stops waiting for it, and drops the training state.
type Unreserve struct{}

// The machine has at most one of these five effects under way, so they share the training state without a lock.
type (
	// Load replaces the training state by that after a segment, or by the job's first state if From is nil.
	Load struct{ From *replicapb.Segment }
	// Step advances the training state by one round. It takes over the references to the updates.
	Step struct{ Updates []Tensor }
	// Choose picks the model to keep from the updates of the last validation, and takes over the references to them.
	Choose struct{ Updates []Tensor }
	// Evaluate computes the job's outcome from the updates of its evaluation, and takes over the references to them.
	Evaluate struct{ Updates []Tensor }
	// Checkpoint copies the training state.
	Checkpoint struct{}
)

// Post hands tasks to the workers, in place of any earlier posting of them. Each of the Buckets may be summed by a
// relay.
type Post struct {
	Tasks   []*Task
	Buckets []*Bucket
}

// Withdraw stops handing out tasks, and stops waiting for their relays and for their held updates.
type Withdraw struct{ Tasks []*Task }

// Direct has the worker of the Assigned event send its update to the leader, and not to a relay.
type Direct struct{}

// Fetch reads and checks a result's update. The update of a result that is not fetched is discarded.
type Fetch struct{ Result *Result }

// Answer tells the schedule what became of a result. Each result gets one Answer.
type Answer struct {
	Result *Result
	Answer schedule.Answer
}

// Sum waits for a relay's sum of a bucket, and checks it against the tags of the bucket's results.
type Sum struct {
	Bucket  *Bucket
	Results []*Result
}

// Bypass has the relay drop a bucket, whose remaining updates then come directly.
type Bypass struct{ Bucket *Bucket }

// Ask has a peer recompute a task, and give the update's tag if there is a challenge.
type Ask struct {
	Task      *Task
	Challenge *codec.Challenge
	Request   schedule.Request

	examiner audit.Examiner
}

// Recompute has the leader's child process recompute a task. Examiner says on which hardware and kernels.
type Recompute struct {
	Task      *Task
	Challenge *codec.Challenge
	Examiner  audit.Examiner
}

// Recuse withdraws an *Ask or a *Recompute, which then needs no answer.
type Recuse struct{ Of Effect }

// Shutout gives the peers that must get no more tasks of the job.
type Shutout struct{ Peers []string }

// A Retried is an effect that the machine issues again, after a pause, for as long as it fails.
type Retried interface{ retries() *retry }

// Store makes a piece of the transcript and a checkpoint durable. Checkpoint may be nil.
type Store struct {
	retry
	Checkpoint Tensor
	Piece      []byte
}

// Commit proposes a command to the log. The totals of bytes and the count of tolerated workers in a Seal are left for
// the caller to fill in.
type Commit struct {
	retry
	Command *replicapb.Command
}

// Convict shuts a cheat out of the fleet, makes the weights of its task durable, and commits its conviction. The caller
// adds the jobs whose machines report that the cheat has Touched them.
type Convict struct {
	retry
	Command *replicapb.Convict
	Weights Weights
	// Signed is when the wrong receipt came. A pardon since then covers the receipt.
	Signed time.Time
}

// A Warning is something for the operator's log.
type Warning struct {
	Message string
	Err     error
}

// End says that the job has ended, and that the machine holds nothing any more. Later events only have their tensors
// released and their results answered.
type End struct{}
