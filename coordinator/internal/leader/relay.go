package leader

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"

	"github.com/assay/assay/coordinator/internal/audit"
	"github.com/assay/assay/coordinator/internal/fleet"
	"github.com/assay/assay/coordinator/internal/jobrun"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/training"
)

// closeBucket has a relay drop a bucket, if one has it.
func (j *job) closeBucket(b *jobrun.Bucket) {
	if relayed := j.buckets[b]; relayed != nil {
		delete(j.buckets, b)
		relayed.Close()
	}
}

// sum waits on another goroutine for a relay's sum of a bucket, and checks it.
func (j *job) sum(e jobrun.Sum) {
	relayed, ctx := j.buckets[e.Bucket], j.postings[e.Bucket.Tasks[0]].ctx
	answer := jobrun.Summed{Bucket: e.Bucket}
	var held []*delivery
	for _, result := range e.Results {
		answer.Receipts, held = append(answer.Receipts, result.Receipt), append(held, result.Handle.(*delivery))
	}
	j.leader.effects.Go(func() {
		if err := j.verify(ctx, relayed, held, &answer); err == nil {
			relayed.Passed()
		} else if ctx.Err() == nil {
			relayed.Failed(err.Error())
		}
		j.step(answer)
	})
}

// verify checks a relay's sum against the workers' tags, and fills in the answer to the machine.
func (j *job) verify(
	ctx context.Context, relayed *fleet.AggregationBucket, held []*delivery, answer *jobrun.Summed,
) error {
	sum, err := relayed.Sum(ctx)
	if err != nil {
		return fmt.Errorf("the relay's sum did not come: %w", err)
	}
	defer sum.Release()
	_, _ = sum.Write(codec.Bytes(held[0].Held.Tail)) // reading the tensor reports any error

	// The challenge is drawn only now that the relay is bound to its sum.
	var (
		challenge codec.Challenge
		asking    sync.WaitGroup
		failures  = make([]error, len(held))
	)
	_, _ = rand.Read(challenge[:]) // rand.Read never fails
	for i, d := range held {
		asking.Go(func() { answer.Receipts[i], failures[i] = j.tagOf(ctx, d, challenge, relayed) })
	}
	job, total := held[0].job, uint64(0)
	var (
		want    training.Tag
		readErr error
	)
	bug := contain(func() {
		want, readErr = job.TagOf(sum, challenge)
		answer.SquaredNorm, err = job.Check(j.leader.Engine, answer.Bucket.Tasks[0].Task, sum, len(held))
	})
	asking.Wait()
	for _, receipt := range answer.Receipts {
		total = (total + receipt.Tag.Product%codec.Prime) % codec.Prime
	}
	if err != nil || total != want.Product {
		err = errors.New("a sum did not match its workers' tags")
	}
	if err := cmp.Or(append(failures, bug, readErr, err)...); err != nil {
		return err
	}
	sum.Retain()
	answer.Updates = []jobrun.Tensor{sum}
	for _, d := range held[1:] {
		answer.Updates = append(answer.Updates, training.Update(d.Held.Tail))
	}
	return nil
}

// tagOf reveals a challenge to a worker, and returns the worker's receipt with any tag that it has signed.
func (j *job) tagOf(
	ctx context.Context, d *delivery, c codec.Challenge, relayed *fleet.AggregationBucket,
) (audit.Receipt, error) {
	receipt, err := d.Held.Tag(ctx, c, relayed.Patience)
	if err == nil && (receipt.Tag.Tail != training.Hash(d.Held.Tail) || !j.leader.Engine.Finite(d.Held.Tail)) {
		err = errors.New("the tag does not fit the loss and statistics that the worker sent")
	}
	if err != nil {
		err = fmt.Errorf("the tag of worker %.8s is of no use: %w", d.Peer, err)
	}
	return receipt, err
}
