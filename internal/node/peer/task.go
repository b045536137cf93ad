package peer

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"strings"
	"sync"
	"time"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/jobproto"
	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/wire/chunk"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/internal/wire/identity"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A job is what a session keeps between the tasks of one training job.
type job struct {
	brief *assayv1.WorkResponse_Brief
	// ctx ends when the leader says that the job has ended, which frees the peer from the job's remaining tasks.
	ctx   context.Context
	end   context.CancelFunc
	fetch dataset.Fetch
	load  *baseLoad // nil unless the job has a base
	// weights are the job's weights that the leader announced last. Only the reading goroutine uses the field.
	weights *weights
	// decodedDelta is scratch memory for decoding a model delta. Only steps use the field.
	decodedDelta []float32

	openMu sync.Mutex
	opened *jobspec.Brief
}

// open returns the job's plan, which it builds from the leader's brief on the first call that succeeds.
func (j *job) open() (*jobspec.Brief, error) {
	j.openMu.Lock()
	defer j.openMu.Unlock()
	if j.opened == nil {
		brief, err := jobspec.Open(j.brief.GetJobId(), j.brief.GetSpec(), j.fetch)
		if err != nil {
			return nil, err
		}
		j.opened = brief
	}
	return j.opened, nil
}

// blame logs a panic, and turns it into an error. A bug that one job brings out must not end the tasks of other jobs.
func (j *job) blame(log *slog.Logger, cause any) error {
	log.Error("a task panicked", "job", j.brief.GetJobId(), "panic", cause, "stack", string(debug.Stack()))
	firstLine, _, _ := strings.Cut(fmt.Sprint(cause), "\n")
	return fmt.Errorf("the task hit a bug in Assay: %s", firstLine)
}

// An assignment is a task that the leader has given to this peer, with the job and the weights that it is computed on.
type assignment struct {
	message *assayv1.WorkResponse_Assignment
	job     *job
	weights *weights
}

// accept returns the step that starts an assignment. It binds the assignment to the job's current weights at once,
// since newer weights may arrive before a machine is free.
func (s *session) accept(m *assayv1.WorkResponse_Assignment) (step, error) {
	task := m.GetTask()
	j := s.jobs[task.GetJobId()]
	if j == nil || !bytes.Equal(task.GetModelHash(), j.weights.hash[:]) {
		return nil, fmt.Errorf("the leader assigned a task of job %s without sending its weights %x",
			task.GetJobId(), task.GetModelHash())
	}
	a := assignment{message: m, job: j, weights: j.weights}
	a.weights.users.Add(1)
	if !m.GetHashOnly() {
		s.dropHeld(j, task)
	}
	return func(ctx context.Context) error { return s.start(ctx, a) }, nil
}

// start waits for an idle machine, and then computes and answers an assignment on a new goroutine. That goroutine sends
// its answer only after the answers to all earlier assignments.
func (s *session) start(ctx context.Context, a assignment) error {
	m, err := s.pool.take(ctx)
	if m == nil {
		return err
	}
	previousAnswered, answered := s.lastAnswered, make(chan struct{})
	s.lastAnswered = answered
	s.goroutines.Go(func() error {
		defer close(answered)
		defer s.pool.giveBack(m)
		began := time.Now()
		answer, data := s.answer(a.job.ctx, m, a)
		s.status.recordTask(a.message.GetTask(), began, answer.GetDecline().GetReason())
		<-previousAnswered
		err := s.stream.Send(answer, data)
		if deviceErr := s.pool.broken(); deviceErr != nil { // A broken GPU stays unusable until the process ends.
			ctx, cancel := context.WithTimeout(ctx, goodbyeTimeout)
			defer cancel()
			s.sayGoodbye(ctx)
			return deviceErr
		}
		return err
	})
	return nil
}

// answer computes an assignment on the machine m, and returns the signed result with the data that must follow it. If
// the task cannot be computed, answer returns a message that declines the assignment.
func (s *session) answer(ctx context.Context, m *machine, a assignment) (*assayv1.WorkRequest, *chunk.Loan) {
	w, err := s.computeTask(ctx, m, a)
	weightsLost := a.weights.err != nil
	a.weights.users.Add(-1)
	if err != nil {
		if ctx.Err() == nil {
			s.log.Warn("declining a task", "job", a.job.brief.GetJobId(), "error", err)
		}
		s.pool.noteFailure(m, err)
		decline := &assayv1.WorkRequest_Decline{
			Ticket:    a.message.GetTicket(),
			Reason:    strings.ToValidUTF8(fmt.Sprintf("%.500v", err), "?"),
			ModelLost: weightsLost,
		}
		return &assayv1.WorkRequest{Message: &assayv1.WorkRequest_Decline_{Decline: decline}}, nil
	}

	u := computedUpdate{
		job: a.job, plan: w.Job.Job, task: a.message.GetTask(), taskID: w.ID,
		update: w.latest.update, hash: training.Hash(w.latest.update),
	}
	result := &assayv1.WorkRequest_Result{
		Ticket:     a.message.GetTicket(),
		UpdateHash: u.hash.Bytes(),
		Signature:  s.key.Sign(identity.Receipt(s.stream.clusterID, u.taskID, u.hash)),
		Tag:        s.tag(u, a.message.GetChallenge()),
	}
	result.Held = s.sendToRelay(ctx, a.message, u)
	upload := []float32(u.update)
	if a.message.GetHashOnly() {
		upload = nil
	} else if result.GetHeld() {
		upload = w.Job.Tail(u.update)
	}
	if a.message.GetPass() != nil {
		// The update may be held, or still be read by the relay's connection, so the next task must not overwrite it.
		w.latest.update = nil
	}
	w.latest.loan, result.Size = chunk.Lend(codec.Bytes(upload)), 4*uint64(len(upload))
	return &assayv1.WorkRequest{Message: &assayv1.WorkRequest_Result_{Result: result}}, w.latest.loan
}

// computeTask computes an assignment's task on the machine m. It returns the machine's Work for the job, which has the
// update in its latest buffer.
func (s *session) computeTask(ctx context.Context, m *machine, a assignment) (w *Work, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			m.free(a.job) // the executor may have been left in any state
			w, err = nil, a.job.blame(s.log, cause)
		}
	}()
	if err := ctx.Err(); err != nil {
		return nil, err
	} else if reason := s.pauseReason.Load(); reason != nil {
		return nil, errors.New("paused: " + *reason)
	} else if a.weights.err != nil {
		return nil, a.weights.err
	}
	w = m.work[a.job]
	if w == nil {
		w = &Work{Engine: m.Engine, Fetch: a.job.fetch, Base: a.job.load.base}
		w.Job, err = a.job.open()
		if err != nil {
			return nil, err
		}
		w.executor = w.Job.NewExecutor(m.Machine, w.Fetch)
		w.executor.Base = w.Base
		m.work[a.job] = w
	}
	// While the last update is still being sent, the two buffers take turns. If both are in use, a new one is made.
	if w.latest.inFlight() {
		w.latest, w.older = w.older, w.latest
		if w.latest.inFlight() {
			w.latest = updateBuffer{}
		}
	}
	w.Task = jobproto.TaskFrom(a.message.GetTask())
	w.ID, w.Weights, w.weightsHash = w.Task.ID(w.Job.Key, a.weights.hash), a.weights.values, a.weights.hash
	w.latest.update, err = s.timedCompute(ctx, w)
	w.Weights = nil
	return w, err
}

// fetcher returns a function that gets a job's blobs from the cache on disk, or else from the leader.
func (s *session) fetcher(ctx context.Context, jobID string) dataset.Fetch {
	download := s.downloader(ctx, jobID)
	return func(hash blob.Hash) ([]byte, error) {
		if data, found := s.shards.get(hash); found {
			return data, nil
		}
		data, err := download(hash)
		if err != nil {
			return nil, err
		}
		if err := s.shards.put(data); err != nil {
			s.log.Warn("cannot cache a shard", "error", err)
		}
		return data, nil
	}
}

// downloader returns a function that gets a job's blobs from the leader.
func (s *session) downloader(ctx context.Context, jobID string) dataset.Fetch {
	return func(hash blob.Hash) (data []byte, err error) {
		err = client.Patiently(ctx, func() (err error) {
			data, err = client.GetBlob(ctx, s.stream.route.Conn, hash, jobID)
			return err
		})
		return data, err
	}
}

// forget removes a job that has ended from the session, and returns the step that frees the job's memory and releases
// its base. It returns nil if the session does not know the job.
func (s *session) forget(jobID string) step {
	j, load := s.jobs[jobID], s.loads[jobID]
	if j == nil && load == nil {
		return nil
	}
	delete(s.jobs, jobID)
	delete(s.loads, jobID)
	if load != nil {
		load.cancel()
	}
	if j != nil {
		j.end()
	}
	return func(ctx context.Context) error {
		if j != nil {
			defer s.dropHeld(j, nil)
			if err := s.pool.freeWhenIdle(ctx, j); err != nil {
				return err
			}
		}
		s.release(load)
		return nil
	}
}
