package packet

import (
	"context"
	"errors"
	"io"

	"google.golang.org/grpc"

	"github.com/assay/assay/internal/wire/chunk"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// Stream is like Send, but gives the gradient to the relay over gRPC, as every relay allows. It calls progress after
// each fragment. After a failure, the transport may still be reading the gradient.
func Stream(ctx context.Context, relay assayv1.RelayServiceClient, pass *assayv1.Pass, gradient []byte, progress func(),
	options ...grpc.CallOption,
) error {
	stream, err := relay.PutGradient(ctx, options...)
	if err != nil {
		return err
	}
	for i := 0; i*chunk.Size < len(gradient) && err == nil; i++ {
		data := gradient[i*chunk.Size : min((i+1)*chunk.Size, len(gradient))]
		header := &assayv1.PutGradientRequest_Header{Pass: pass, Fragment: uint32(i), Size: uint32(len(data))}
		err = stream.Send(&assayv1.PutGradientRequest{Message: &assayv1.PutGradientRequest_Header_{Header: header}})
		if err == nil {
			err = chunk.Lend(data).Send(stream.SendMsg)
		}
		progress()
	}
	if err != nil && !errors.Is(err, io.EOF) { // After io.EOF, CloseAndRecv returns the real error.
		return err
	}
	_, err = stream.CloseAndRecv()
	return err
}
