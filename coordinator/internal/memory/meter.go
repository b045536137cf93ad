package memory

import (
	"context"
	"errors"
)

const (
	// usualCallBytes is what a call may hold at its first attempt. It covers a built-in model, or a small ONNX file.
	usualCallBytes = 8 << 20
	// unmeteredBytes stands for what a call holds apart from what it reports, such as the plan of a model's graph.
	unmeteredBytes = 4 << 20
)

// errShort ends an attempt that needs more memory than its lease covers.
var errShort = errors.New("the call needs more memory than it has leased")

// A Meter adds up the memory of a call that learns its needs only as it goes, such as a call that reads whichever blobs
// a manifest names. The call reports each large allocation before it makes it. A Meter is not safe for concurrent use.
type Meter struct {
	allowed, kept, passing int64
}

// Keep reports bytes that the call is about to hold until its end. After an error the call must return.
func (m *Meter) Keep(bytes int64) error {
	m.kept += bytes
	return m.check()
}

// Pass reports bytes that the call is about to hold only until it next calls Pass. After an error the call must return.
func (m *Meter) Pass(bytes int64) error {
	m.passing = max(m.passing, bytes)
	return m.check()
}

// Blob reports a blob that the call is about to read into memory. A model's file is kept, beside the copies of its
// tensors that parsing and planning make. Any other blob, such as a manifest or a shard, is decoded and then dropped.
func (m *Meter) Blob(size int64, isModelFile bool) error {
	const modelCopies, decodedCopies = 3, 8
	if isModelFile {
		return m.Keep(modelCopies * size)
	}
	return m.Pass(decodedCopies * size)
}

// Needed returns the bytes that the call has reported, with what it holds besides.
func (m *Meter) Needed() int64 { return unmeteredBytes + m.kept + m.passing }

func (m *Meter) check() error {
	if m.Needed() > m.allowed {
		return errShort
	}
	return nil
}

// Run calls work under a lease from Borrow, and then releases the lease. If work reports more memory than the lease
// covers, Run releases the lease, waits for a larger one, and calls work again from its start. So work must be safe to
// repeat, and no call ever waits for memory while it holds some.
func (b *Budget) Run(ctx context.Context, account string, work func(*Meter) error) error {
	lease, err := b.Hold(ctx, account, work)
	lease.Release()
	return err
}

// Hold is like Run, but if work succeeds, Hold returns the lease, which the caller must release soon.
func (b *Budget) Hold(ctx context.Context, account string, work func(*Meter) error) (*Lease, error) {
	// However small the budget is, some usual calls can run.
	allowed, leased := int64(usualCallBytes), min(usualCallBytes, b.largestSmallCall())
	for {
		lease, err := b.Borrow(ctx, account, leased)
		if err != nil {
			return nil, err
		}
		m := &Meter{allowed: allowed}
		err = lease.releasingOnPanic(func() error { return work(m) })
		if err == nil && m.check() == nil {
			return lease, nil
		}
		lease.Release()
		if m.check() == nil {
			return nil, err
		}
		// The margin saves another attempt for the sake of a few shards.
		allowed = max(m.Needed(), min(m.Needed()+usualCallBytes, b.Largest()))
		leased = allowed
	}
}

// releasingOnPanic calls work. A server survives the panic of a call, so the call's lease must not outlast it.
func (l *Lease) releasingOnPanic(work func() error) error {
	unreturned := l
	defer func() { unreturned.Release() }()
	err := work()
	unreturned = nil
	return err
}
