package relay

import (
	"errors"
	"io"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/wire/chunk"
	"github.com/assay/assay/internal/wire/protocol"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

type service struct {
	assayv1.UnimplementedRelayServiceServer
	*shelf
}

func (s service) GetParcel(r *assayv1.GetParcelRequest, stream grpc.ServerStreamingServer[assayv1.GetParcelResponse]) error {
	parcel, _, err := s.find(stream.Context(), r.GetPass())
	if err != nil || parcel.tally != nil {
		return errNoSuchPass
	}
	for n, sent := 0, 0; sent < parcel.size && err == nil; n++ {
		var data []byte
		if data, err = parcel.chunk(stream.Context(), n); err == nil {
			err, sent = chunk.Lend(data).Send(stream.SendMsg), sent+len(data)
		}
	}
	return err
}

func (s service) PutGradient(stream grpc.ClientStreamingServer[assayv1.PutGradientRequest, assayv1.PutGradientResponse]) (err error) {
	for err == nil {
		m := new(assayv1.PutGradientRequest)
		if err = stream.RecvMsg(&chunk.Bounded{Message: m, MaxBytes: protocol.MaxWorkMessageBytes}); errors.Is(err, io.EOF) {
			return stream.SendAndClose(&assayv1.PutGradientResponse{})
		} else if err == nil {
			err = s.putFragment(stream, m.GetHeader())
		}
	}
	return err
}

var fragments = sync.Pool{New: func() any { return new([chunk.Size / 4]float32) }}

func (s service) putFragment(stream grpc.ServerStream, h *assayv1.PutGradientRequest_Header) error {
	bucket, slot, err := s.find(stream.Context(), h.GetPass())
	if err != nil || bucket.tally == nil {
		return errNoSuchPass
	} else if h.GetSize() > chunk.Size || h.GetSize()%4 != 0 {
		return status.Error(codes.InvalidArgument, "header.size: fits no fragment")
	}
	room := fragments.Get().(*[chunk.Size / 4]float32)
	defer fragments.Put(room)
	var words, sum []float32 = room[:h.GetSize()/4], nil
	if _, err = chunk.Receive(codec.Bytes(words), 4*len(words), stream.RecvMsg); err == nil {
		bucket.change(func() { sum, err = bucket.tally.Add(slot, int(h.GetFragment()), words) })
	}
	if err != nil {
		return status.Error(codes.InvalidArgument, err.Error())
	} else if sum != nil {
		s.change(func() { s.reply(h.GetPass().GetNumber(), bucket, sum) })
	}
	return nil
}
