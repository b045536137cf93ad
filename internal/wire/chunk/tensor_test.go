package chunk

import (
	"bytes"
	"slices"
	"testing"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/internal/engine/blob"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

func TestATensorTravelsAsOrdinaryMessages(t *testing.T) {
	for _, size := range []int{1, 5000, Size, 2*Size + 7} {
		tensor := bytes.Repeat([]byte("0123456789a"), size)[:size:size]
		var sent []mem.BufferSlice
		loan := Lend(tensor)
		if err := loan.Send(func(m any) error {
			data, err := Codec{}.Marshal(m)
			sent = append(sent, data)
			return err
		}); err != nil || loan.Returned() != (size == 1) {
			t.Fatalf("%d bytes: %v, and returned is %v", size, err, loan.Returned())
		}
		got, rest := make([]byte, size), tensor
		hash, err := Receive(got, size, func(into any) error {
			wire := sent[0].Materialize()
			sent[0].Free()
			sent = sent[1:]
			up, down := new(assayv1.WorkRequest), new(assayv1.WorkResponse)
			decoded := proto.Unmarshal(wire, up) == nil && proto.Unmarshal(wire, down) == nil
			want := rest[:min(Size, len(rest))]
			if !decoded || !bytes.Equal(up.GetChunk(), want) || !bytes.Equal(down.GetChunk(), want) {
				t.Errorf("%d bytes: a message is no chunk", size)
			}
			rest = rest[len(up.GetChunk()):]
			frames := mem.BufferSlice{mem.SliceBuffer(wire[:1])} // Even the header may be split between frames.
			for frame := range slices.Chunk(wire[1:], 1000) {
				frames = append(frames, mem.SliceBuffer(frame))
			}
			return Codec{}.Unmarshal(frames, into)
		})
		if err != nil || !bytes.Equal(got, tensor) || hash != blob.Sum(tensor) || !loan.Returned() {
			t.Errorf("%d bytes: %v, or other bytes, or the loan is still out", size, err)
		}
	}
}

func TestOnlyChunksThatFitAreTaken(t *testing.T) {
	for _, wire := range []string{
		"", "\x22", "\x22\x00", "\x22\x02a", "\x22\x01ab", "\x22\x05abcde", "\x2a\x00", "\x20\x01",
		"\x22\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01",
	} {
		recvMsg := func(into any) error { return Codec{}.Unmarshal(mem.BufferSlice{mem.SliceBuffer(wire)}, into) }
		if _, err := Receive(make([]byte, 4), 4, recvMsg); err == nil {
			t.Errorf("took %q", wire)
		}
	}
}
