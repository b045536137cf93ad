package relay

import (
	"context"
	"errors"
	"io"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/node/relay/xdp"
	"github.com/assay/assay/internal/wire/chunk"
	"github.com/assay/assay/internal/wire/protocol"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A service implements RelayService, which a relay's workers call.
type service struct {
	assayv1.UnimplementedRelayServiceServer
	store *store
	door  *door
	pool  *xdp.Pool // nil without XDP
}

// find returns the item and the slot that a pass gives access to. A valid pass also secures the caller's connection.
func (s service) find(call context.Context, pass *assayv1.Pass) (i *item, slot int, err error) {
	i, slot, err = s.store.find(call, pass)
	if err == nil {
		s.door.keep(call)
	}
	return i, slot, err
}

// GetParcel sends a worker the parcel that its pass names, chunk by chunk as the chunks come in from the leader.
func (s service) GetParcel(r *assayv1.GetParcelRequest, stream assayv1.RelayService_GetParcelServer) error {
	parcel, _, err := s.find(stream.Context(), r.GetPass())
	if err != nil || parcel.isBucket() {
		return errNoSuchPass
	}
	for n, sent := 0, 0; sent < parcel.size; n++ {
		data, err := parcel.waitForChunk(stream.Context(), n)
		if err != nil {
			return err
		}
		if err := chunk.Lend(data).Send(stream.SendMsg); err != nil {
			return err
		}
		sent += len(data)
	}
	return nil
}

// PutGradient receives the fragments of a worker's gradient, and adds each to the sum of the worker's slot bucket.
func (s service) PutGradient(stream assayv1.RelayService_PutGradientServer) error {
	for {
		m := new(assayv1.PutGradientRequest)
		err := stream.RecvMsg(&chunk.Bounded{Message: m, MaxBytes: protocol.MaxWorkMessageBytes})
		if errors.Is(err, io.EOF) {
			return stream.SendAndClose(&assayv1.PutGradientResponse{})
		} else if err != nil {
			return err
		}
		if err := s.putFragment(stream, m.GetHeader()); err != nil {
			return err
		}
	}
}

// A fragmentBuffer has room for the largest fragment of a gradient.
type fragmentBuffer [chunk.Size / 4]float32

var fragmentBuffers = sync.Pool{New: func() any { return new(fragmentBuffer) }}

// putFragment receives the chunk that follows a fragment's header, and adds it to its slot bucket. If that makes the
// bucket's sum whole, putFragment queues the sum for the leader.
func (s service) putFragment(stream grpc.ServerStream, h *assayv1.PutGradientRequest_Header) error {
	bucket, slot, err := s.find(stream.Context(), h.GetPass())
	if err != nil || !bucket.isBucket() {
		return errNoSuchPass
	}
	if h.GetSize() > chunk.Size || h.GetSize()%4 != 0 {
		return status.Errorf(codes.InvalidArgument, "header.size: is %d, and must be a multiple of 4 up to %d",
			h.GetSize(), chunk.Size)
	}
	buffer := fragmentBuffers.Get().(*fragmentBuffer)
	defer fragmentBuffers.Put(buffer)
	words := buffer[:h.GetSize()/4]
	if _, err := chunk.Receive(codec.Bytes(words), 4*len(words), stream.RecvMsg); err != nil {
		return status.Error(codes.InvalidArgument, err.Error())
	}
	var sum []float32
	bucket.change(func() { sum, err = bucket.addFragment(slot, int(h.GetFragment()), words) })
	if err != nil {
		return status.Error(codes.InvalidArgument, err.Error())
	}
	if sum != nil {
		s.store.change(func() { s.store.queueReply(h.GetPass().GetNumber(), bucket, sum) })
	}
	return nil
}
