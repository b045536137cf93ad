package chunk

import (
	"fmt"
	"sync/atomic"

	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/assay/assay/internal/engine/blob"
)

// field is the number of the chunk in every message that carries a tensor.
const field = 4

// Codec is gRPC's for protobuf, with a short cut for tensors: their chunks go from the tensor to the
// transport and back with no copy in between. On the wire they are ordinary messages.
type Codec struct{}

var ordinary = encoding.GetCodecV2(proto.Name)

// Name implements encoding.CodecV2.
func (Codec) Name() string { return proto.Name }

// Marshal implements encoding.CodecV2.
func (Codec) Marshal(v any) (mem.BufferSlice, error) {
	out, isChunk := v.(outgoing)
	if !isChunk {
		return ordinary.Marshal(v)
	}
	header := protowire.AppendVarint(protowire.AppendTag(nil, field, protowire.BytesType), uint64(len(out.data)))
	if mem.IsBelowBufferPoolingThreshold(cap(out.data)) { // gRPC would not give it back
		return mem.BufferSlice{mem.SliceBuffer(append(header, out.data...))}, nil
	}
	out.loan.out.Add(1)
	return mem.BufferSlice{mem.SliceBuffer(header), mem.NewBuffer(&out.data, (*lender)(out.loan))}, nil
}

// Unmarshal implements encoding.CodecV2.
func (Codec) Unmarshal(data mem.BufferSlice, v any) error {
	if b, isBounded := v.(*Bounded); isBounded {
		if b.Exceeded = data.Len() > b.MaxBytes; b.Exceeded {
			return nil
		}
		v = b.Message
	}
	in, isChunk := v.(*incoming)
	if !isChunk {
		return ordinary.Unmarshal(data, v)
	}
	var start [16]byte
	header := start[:data.CopyTo(start[:])]
	number, kind, tagBytes := protowire.ConsumeTag(header)
	if number != field || kind != protowire.BytesType {
		return nil
	}
	size, sizeBytes := protowire.ConsumeVarint(header[tagBytes:])
	skip := tagBytes + sizeBytes
	if sizeBytes < 0 || size != uint64(data.Len()-skip) {
		return nil
	}
	in.size = int(size)
	for _, buffer := range data {
		part := buffer.ReadOnlyData()
		skipped := min(skip, len(part))
		in.room, skip = in.room[copy(in.room, part[skipped:]):], skip-skipped
	}
	return nil
}

// Bounded has RecvMsg take a message that must be far smaller than a chunk. A larger one is
// left unread, since decoding it could take a hundred times its size.
type Bounded struct {
	Message  any
	MaxBytes int
	Exceeded bool
}

type outgoing struct {
	data []byte
	loan *Loan
}

// An incoming chunk fills as much of room as it can. Any other message leaves size at 0.
type incoming struct {
	room []byte
	size int
}

// A Loan is a tensor to send. It must not change until it is Returned, which may be well after Send.
type Loan struct {
	data []byte
	out  atomic.Int64 // chunks that the transport holds
}

// Lend returns a loan of data.
func Lend(data []byte) *Loan { return &Loan{data: data} }

// Send passes each chunk to the SendMsg of a stream that has the Codec.
func (l *Loan) Send(sendMsg func(any) error) error {
	return Send(l.data, func(chunk []byte) error { return sendMsg(outgoing{chunk, l}) })
}

// Returned reports whether the transport is done with all that it was given.
func (l *Loan) Returned() bool { return l.out.Load() == 0 }

// A lender is the pool to which gRPC gives back a loan's chunks. Nothing is ever taken from it.
type lender Loan

func (*lender) Get(size int) *[]byte { return new(make([]byte, size)) }
func (l *lender) Put(*[]byte)        { l.out.Add(-1) }

// Receive reads chunks that add up to exactly size bytes, through the RecvMsg of a stream that has the
// Codec. Unless dst is empty, it fills that, and hashes each chunk while it is still in the cache.
func Receive(dst []byte, size int, recvMsg func(any) error) (blob.Hash, error) {
	hasher := blob.NewHasher()
	for left := size; left > 0; {
		in := incoming{room: dst}
		if err := recvMsg(&in); err != nil {
			return blob.Hash{}, err
		} else if in.size == 0 || in.size > left {
			return blob.Hash{}, fmt.Errorf("got a chunk of %d bytes with %d to go", in.size, left)
		}
		_, _ = hasher.Write(dst[:len(dst)-len(in.room)]) // it never fails
		dst, left = in.room, left-in.size
	}
	return hasher.Hash(), nil
}
