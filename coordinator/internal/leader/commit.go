package leader

import (
	"encoding/hex"
	"fmt"

	"github.com/assay/assay/coordinator/internal/jobrun"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/coordinator/internal/tensors"
	"github.com/assay/assay/internal/engine/blob"
)

// attempt does the work of an effect on another goroutine, and tells the machine how it went. The tensor, which may be
// nil, is held meanwhile.
func (j *job) attempt(e jobrun.Retried, needed jobrun.Tensor, work func() error) {
	retain(needed)
	j.leader.effects.Go(func() {
		err := work()
		release(needed)
		j.step(jobrun.Done{Of: e, Err: err})
	})
}

// store makes a segment's checkpoint and its piece of the transcript durable, as blobs.
func (j *job) store(e *jobrun.Store) error {
	blobs := j.leader.Node.Blobs
	piece, err := blobs.Local.Put(e.Piece)
	if err != nil {
		return err
	}
	stored := []blob.Hash{piece}
	if e.Checkpoint != nil {
		checkpoint, err := blobs.Local.PutFrom(e.Checkpoint.(*tensors.Tensor).Reader())
		if err != nil {
			return fmt.Errorf("cannot write a checkpoint: %w", err)
		}
		stored = append(stored, checkpoint)
	}
	return blobs.Replicate(j.ctx, stored...)
}

// completeSeal fills in what the machine does not know of a seal. seal is nil for other commands.
func (j *job) completeSeal(seal *replicapb.Seal) {
	if seal == nil {
		return
	}
	j.addTraffic(seal.GetTotals())
	if j.scheduled {
		seal.ToleratedWorkers = uint32(j.leader.Fleet.Tolerated(j.opened.Job))
	}
}

func (j *job) addTraffic(t *replicapb.Totals) {
	t.BytesUp, t.BytesDown, t.BytesData = j.traffic.BytesUp.Load(), j.traffic.BytesDown.Load(), j.bytesData.Load()
}

// commit commits a command that concerns only this job, and then gives the machine the job's record.
func (j *job) commit(c *replicapb.Command) error {
	l := j.leader
	_, err := l.Node.Apply(c)
	l.forgetStandings()
	if seal := c.GetSeal(); err == nil && seal.GetOutcome() != nil {
		j.log.Info("the job has ended", "state", seal.GetOutcome().GetState(),
			"round", seal.GetSegment().GetEndRound(),
			"model_hash", hex.EncodeToString(seal.GetSegment().GetModelHash()))
	}
	var record jobrun.Record
	if err := l.Node.State.View(func(tx *state.Tx) { record = jobrun.ReadRecord(tx, tx.Job(j.id)) }); err != nil {
		return err
	}
	j.follow(record)
	return err
}
