package ingest

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/random"
)

// store shuffles the training rows, holds some out for validation and testing where needed, and stores the shards of
// every split and the manifest.
func (r *reading) store(src *source) (*dataset.Manifest, error) {
	// The layout may come from a forged header, so it is validated before any row is allocated.
	if err := src.layout.Validate(); err != nil {
		return nil, err
	} else if r.Spec.GetValidation() > 0 && src.splits[dataset.Validation].each != nil {
		return nil, errors.New("validation does not apply, since the source has validation rows of its own; remove it")
	} else if r.Spec.Test != nil && src.splits[dataset.Test].each != nil {
		return nil, errors.New("test does not apply, since the source has test rows of its own; remove it")
	}
	layout, streams, err := r.reshape(src)
	if err != nil {
		return nil, err
	}
	r.keepFirstRows(&streams)
	seen := watchClasses(&layout, &streams)
	rows, shuffled, err := r.shuffle(streams[dataset.Train], layout.RowBytes())
	if err != nil {
		return nil, err
	}
	// The test rows are taken from the end first, so that the validation option does not change them.
	if streams[dataset.Test].each == nil && r.Spec.Test == nil {
		streams[dataset.Test] = shuffled(rows-rows/10, rows)
		rows -= rows / 10
	}
	amounts := []float64{dataset.Test: r.Spec.GetTest(), dataset.Validation: r.Spec.GetValidation()}
	for split, amount := range slices.Backward(amounts) {
		if amount == 0 {
			continue
		}
		held, err := HeldOut(dataset.Split(split), amount, rows)
		if err != nil {
			return nil, err
		}
		streams[split] = shuffled(rows-held, rows)
		rows -= held
	}
	streams[dataset.Train] = shuffled(0, rows)
	var shares []int
	if src.parties != nil {
		streams[dataset.Train], shares, err = r.groupByParty(src.parties, rows, shuffled)
		if err != nil {
			return nil, err
		}
	}
	if layout.Columns != nil {
		if err := measure(&layout, &streams, r.step); err != nil {
			return nil, err
		}
	}
	finishCounts := r.countClasses(&layout, &streams)
	m := &dataset.Manifest{Format: dataset.Format, Layout: layout, Parties: shares}
	for split, stream := range streams {
		*m.Part(dataset.Split(split)), err = r.cut(m, stream)
		if err != nil {
			return nil, err
		}
	}
	m.Classes = src.layout.Classes
	if !r.Spec.GetUnseenClasses() {
		if err := seen.refuseUnseen(m.Classes); err != nil && r.Spec.MaxRows != nil {
			return nil, fmt.Errorf("%w; if the first rows merely lack them, raise max_rows", err)
		} else if err != nil {
			return nil, err
		}
	}
	if err := m.Validate(); err != nil {
		return nil, err
	}
	finishCounts(len(m.Classes))
	_, err = r.Put(m.Encode())
	return m, err
}

func (r *reading) mostRows(rowBytes int) int {
	return int(min(dataset.MaxRows, r.MaxBytes/int64(rowBytes)))
}

func (r *reading) tooLarge() error {
	return fmt.Errorf("a split comes to more than %d rows or %d bytes, which are the limits",
		dataset.MaxRows, r.MaxBytes)
}

// shuffledOrder returns the permutation that gives the source's row for each position after shuffling.
func shuffledOrder(rows int) random.Permutation {
	return random.Stream{Purpose: random.IngestOrder}.Permutation(rows)
}

// shuffle copies the rows to a temporary file. It returns their number, and a function that streams any range of the
// rows in a shuffled order that depends only on that number. Files are often sorted by class, so without shuffling
// each slot would see only one or two classes.
func (r *reading) shuffle(s rowStream, rowBytes int) (rows int, shuffled func(first, end int) rowStream, err error) {
	most := r.mostRows(rowBytes)
	if s.rows > most {
		return 0, nil, r.tooLarge()
	}
	spool, err := r.files.Temp()
	if err != nil {
		return 0, nil, err
	}
	w := bufio.NewWriterSize(spool, 256<<10)
	if err := s.each(func(row []byte) error {
		rows++
		if rows > most {
			return r.tooLarge()
		} else if _, err := w.Write(row); err != nil {
			return err
		}
		return r.step("rows read", int64(rows), int64(s.rows))
	}); err != nil {
		return 0, nil, err
	} else if rows == 0 {
		return 0, nil, errors.New("no rows are left to train on")
	}
	order := shuffledOrder(rows)
	return rows, func(first, end int) rowStream {
		return rowStream{end - first, func(emit func([]byte) error) error {
			row := make([]byte, rowBytes)
			for position := first; position < end; position++ {
				if _, err := spool.ReadAt(row, int64(order.At(position))*int64(rowBytes)); err != nil {
					return err
				} else if err := emit(row); err != nil {
					return err
				}
			}
			return nil
		}}
	}, w.Flush()
}

// cut splits a stream of rows into shards, stores each shard, and returns the split's entry for the manifest.
func (r *reading) cut(m *dataset.Manifest, s rowStream) (part dataset.Part, err error) {
	if s.each == nil {
		return part, nil
	}
	shard := make([]byte, 0, m.ShardRows()*m.RowBytes())
	flush := func() error {
		hash, err := r.Put(shard)
		part.Shards, shard = append(part.Shards, hash), shard[:0]
		return cmp.Or(err, r.ctx.Err())
	}
	err = s.each(func(row []byte) error {
		part.Rows++
		if part.Rows > r.mostRows(len(row)) {
			return r.tooLarge()
		}
		shard = append(shard, row...)
		if len(shard) < cap(shard) {
			return nil
		}
		r.Progress("rows stored", int64(part.Rows), int64(s.rows))
		return flush()
	})
	if err == nil && len(shard) > 0 {
		err = flush()
	}
	return part, err
}
