package training

import (
	"encoding/binary"
	"math"
	"strconv"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/model"
	"github.com/assay/assay/internal/engine/random"
)

// Synthetic completes c with a built-in model and random rows, and returns a job that needs no dataset. The rows are
// images of the given shape and number of classes, or text if the shape has one axis.
func Synthetic(c Config, a model.Architecture, shape []int, classes, rows int) (*Job, dataset.Fetch, error) {
	c.Loss = Loss{Kind: CrossEntropy}
	c.Data = &dataset.Manifest{Layout: dataset.Layout{Shape: shape, Storage: dataset.Text, Targets: shape[0]}}
	data, shards := c.Data, map[blob.Hash][]byte{}
	if len(shape) > 1 {
		data.Storage, data.Targets = dataset.Pixels, 1
		for class := range classes {
			data.Classes = append(data.Classes, strconv.Itoa(class))
		}
	}
	for data.Train.Rows < rows {
		var shard []byte
		for range min(data.ShardRows(), rows-data.Train.Rows) {
			row, start := random.Stream{Slot: uint32(data.Train.Rows)}, len(shard)
			for i := uint32(0); len(shard) < start+data.RowBytes(); i++ {
				shard = binary.LittleEndian.AppendUint32(shard, row.Block(i)[0])
			}
			shard = shard[:start+data.RowBytes()]
			if data.Storage == dataset.Pixels {
				binary.LittleEndian.PutUint32(shard[len(shard)-4:], math.Float32bits(float32(data.Train.Rows%classes)))
			}
			data.Train.Rows++
		}
		shards[blob.Sum(shard)], data.Train.Shards = shard, append(data.Train.Shards, blob.Sum(shard))
	}
	var err error
	c.Model, err = model.Build(a, model.Card{Data: data.Layout}, data.ClassCount())
	if err != nil {
		return nil, nil, err
	}
	job, err := NewJob(c)
	return job, func(hash blob.Hash) ([]byte, error) { return shards[hash], nil }, err
}
