package training

import (
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
)

// Shards returns the shards that a task reads, with the index of trained tokens if it reads that too.
func (j *Job) Shards(t Task) map[blob.Hash]bool {
	shards, rowsPerShard := map[blob.Hash]bool{}, j.Data.ShardRows()
	add := func(rows []int) {
		for _, row := range rows {
			shards[j.Data.Part(t.Split).Shards[row/rowsPerShard]] = true
		}
	}
	if t.Split != dataset.Train {
		add(j.rowsOf(t))
		return shards
	}
	for _, hash := range j.Data.Train.Index {
		shards[hash] = true
	}
	// Any run of batches that is two epochs long holds a whole epoch, so later batches read no other row.
	order, batches := j.order(), j.Local.Batches()
	for i := range min(batches, 2*order.LargestShare()/j.BatchSize+1) {
		add(order.Batch(t.Round*batches+i, t.Index))
	}
	return shards
}

func (j *Job) order() dataset.Order {
	return dataset.Order{
		Seed: j.Seed, Rows: j.Data.Train.Rows, Slots: j.Slots, BatchSize: j.BatchSize, Shares: j.Data.Parties,
	}
}
