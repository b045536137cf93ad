package leader

import (
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/training"
)

// MemoryOf estimates the bytes that a job's tensors take on the leader: one round's updates, the referee's task, and
// ten times the model's size for weights, moments, a checkpoint and scratch space. A job with an encoding also needs
// the encoded updates, what the encoding carries over to later rounds, and the latest model deltas. The base of a
// pretrained model does not count, since the referee maps it from a file.
func MemoryOf(job *training.Job) int64 {
	values := job.Model.Size() * (job.Slots + 10)
	if job.Encoding != nil {
		values += job.Slots*job.ChangeSize() + 3*job.Model.Size()
	}
	return int64(4*values + job.TaskBytes())
}

// peerMemoryOf estimates the bytes that a job takes on a peer: one task's tensors, the cache of shards, three sets of
// weights (the starting, the present and the next), and a second update.
func peerMemoryOf(job *training.Job) uint64 {
	return uint64(4*job.Model.Size()*4+job.TaskBytes()) + uint64(min(job.Data.Bytes(), dataset.ReaderCacheBytes))
}

// reserveMemory waits until the job has enough workers, and then until its share of the leader's memory is free.
// Without this bound, jobs that are too much for one leader would stay in the Raft log, and kill each later leader too.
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
