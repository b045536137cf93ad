package leader

import (
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/training"
)

// MemoryOf estimates what a job's tensors take on the leader: a round's updates, the
// referee's task, and ten models' worth of weights, moments, checkpoint and scratch. An encoding
// adds the updates as they came, what it owes, and the latest changes.
func MemoryOf(job *training.Job) int64 {
	values := job.Model.Size() * (job.Slots + 10)
	if job.Encoding != nil {
		values += job.Slots*job.ChangeSize() + 3*job.Model.Size()
	}
	return int64(4*values + job.TaskBytes())
}

// peerMemoryOf estimates what a job takes on a peer: a task's tensors, the shards that it keeps
// at hand, the model that it starts from, the present one and the next, and a second update.
func peerMemoryOf(job *training.Job) uint64 {
	return uint64(4*job.Model.Size()*4+job.TaskBytes()) + uint64(min(job.Data.Bytes(), dataset.ReaderCacheBytes))
}

// reserveMemory waits until the job has workers, and room. Without that bound, jobs that
// are too much for one leader would be in the log, and kill each next one too.
func (r *run) reserveMemory() error {
	for need := MemoryOf(r.work.Job); r.memory == 0; {
		if err := r.awaitWorkers(); err != nil {
			return err
		}
		if ended := r.leader.ended.Next(); r.leader.memory.TryAcquire(need) {
			r.mu.Lock()
			r.memory, r.trouble = need, ""
			r.mu.Unlock()
		} else if err := r.await(ended); err != nil {
			return err
		}
	}
	return nil
}
