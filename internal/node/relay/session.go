package relay

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/node/peer"
	"github.com/assay/assay/internal/wire/chunk"
	"github.com/assay/assay/internal/wire/client"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// runSession serves one stream to the leader until that stream fails or ctx ends, and then empties the store.
func runSession(ctx context.Context, link *peer.Link, route client.Route, s *store) error {
	defer s.clear()
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	goroutines, ctx := errgroup.WithContext(ctx)
	stream, err := link.OpenStream(ctx, route)
	if err != nil {
		return err
	}
	goroutines.Go(func() error { return stream.WatchLeader(ctx) })
	goroutines.Go(func() error { return read(stream, s) })
	goroutines.Go(func() error { return sendReplies(ctx, stream, s) })
	return goroutines.Wait()
}

// read receives the leader's messages until the stream fails. It adds parcels and slot buckets to the store, and drops
// them, as the leader says.
func read(stream *peer.Stream, s *store) error {
	for {
		m, err := stream.Receive()
		switch m := m.GetMessage().(type) {
		case *assayv1.WorkResponse_Challenge_:
			err = stream.Hello(m.Challenge, &assayv1.WorkRequest_Hello{Role: assayv1.Role_ROLE_RELAY})
		case *assayv1.WorkResponse_Parcel_:
			err = receiveParcel(stream, s, m.Parcel)
		case *assayv1.WorkResponse_Bucket_:
			s.add(m.Bucket.GetNumber(), newBucket(m.Bucket.GetSecrets(), int(m.Bucket.GetSize())))
		case *assayv1.WorkResponse_Drop_:
			s.drop(m.Drop.GetNumber())
		}
		if err != nil {
			return err
		}
	}
}

// receiveParcel adds a parcel to the store, and then receives its chunks. Workers can download each chunk as soon as it
// has arrived.
func receiveParcel(stream *peer.Stream, s *store, m *assayv1.WorkResponse_Parcel) error {
	parcel := &item{secrets: [][]byte{m.GetSecret()}, size: int(m.GetSize())}
	s.add(m.GetNumber(), parcel)
	for left := parcel.size; left > 0; left -= chunk.Size {
		data := make([]byte, min(left, chunk.Size))
		if _, err := stream.ReceiveChunks(data); err != nil {
			return err
		}
		parcel.change(func() { parcel.chunks = append(parcel.chunks, data) })
	}
	return nil
}

// sendReplies sends the leader one reply for each slot bucket, until ctx ends or the stream fails. A reply has the
// bucket's sum, or is empty if the bucket was dropped before its sum was whole.
func sendReplies(ctx context.Context, stream *peer.Stream, s *store) error {
	for {
		var due []reply
		err := s.changed.Until(ctx, func() bool {
			due = s.takeReplies()
			return len(due) > 0
		})
		if err != nil {
			return err
		}
		for _, r := range due {
			data := codec.Bytes(r.sum)
			header := &assayv1.WorkRequest_Reply{Ticket: r.number, Size: uint64(len(data))}
			m := &assayv1.WorkRequest{Message: &assayv1.WorkRequest_Reply_{Reply: header}}
			if err := stream.Send(m, chunk.Lend(data)); err != nil {
				return err
			}
		}
	}
}
