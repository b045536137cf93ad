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

// chunkField is the number of the protobuf field that holds the chunk, in every message that carries part of a tensor.
const chunkField = 4

// Codec is gRPC's protobuf codec with a fast path for tensors. Their chunks pass between the tensor's memory and the
// transport with no copy in between. On the wire, the chunks are ordinary protobuf messages.
type Codec struct{}

var protoCodec = encoding.GetCodecV2(proto.Name)

// Name returns the name of the protobuf codec, whose wire format Codec shares. It implements encoding.CodecV2.
func (Codec) Name() string { return proto.Name }

// Marshal encodes a message, and passes a chunk of a Loan to the transport without copying it. It implements
// encoding.CodecV2.
func (Codec) Marshal(v any) (mem.BufferSlice, error) {
	out, isChunk := v.(outgoing)
	if !isChunk {
		return protoCodec.Marshal(v)
	}
	header := protowire.AppendTag(nil, chunkField, protowire.BytesType)
	header = protowire.AppendVarint(header, uint64(len(out.data)))
	if out.pooled != nil {
		return mem.BufferSlice{mem.SliceBuffer(header), mem.NewBuffer(out.pooled, chunkPool{})}, nil
	} else if mem.IsBelowBufferPoolingThreshold(cap(out.data)) { // gRPC never returns so small a buffer to its pool.
		return mem.BufferSlice{mem.SliceBuffer(append(header, out.data...))}, nil
	}
	out.loan.pending.Add(1)
	return mem.BufferSlice{mem.SliceBuffer(header), mem.NewBuffer(&out.data, (*loanPool)(out.loan))}, nil
}

// Unmarshal decodes a message, and copies a chunk that Receive asks for straight into its tensor. It implements
// encoding.CodecV2.
func (Codec) Unmarshal(data mem.BufferSlice, v any) error {
	if b, isBounded := v.(*Bounded); isBounded {
		b.Exceeded = data.Len() > b.MaxBytes
		if b.Exceeded {
			return nil
		}
		v = b.Message
	}
	in, isChunk := v.(*incoming)
	if !isChunk {
		return protoCodec.Unmarshal(data, v)
	}
	var start [16]byte
	header := start[:data.CopyTo(start[:])]
	number, kind, tagBytes := protowire.ConsumeTag(header)
	if number != chunkField || kind != protowire.BytesType {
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

// Bounded wraps a message for RecvMsg that must be far smaller than a chunk. If more than MaxBytes arrive, Codec sets
// Exceeded and leaves the message undecoded, since decoding could take a hundred times the message's size in memory.
type Bounded struct {
	Message  any
	MaxBytes int
	Exceeded bool
}

// An outgoing is one chunk of a tensor, in the form that Codec.Marshal recognizes. Its data belongs either to a Loan,
// or to a buffer of the chunkPool.
type outgoing struct {
	data   []byte
	loan   *Loan
	pooled *[]byte
}

// An incoming tells Codec.Unmarshal where to copy a chunk. The chunk fills as much of room as it can, and room shrinks
// to the part that is left. size is set to the chunk's length, and stays 0 if the message is no chunk.
type incoming struct {
	room []byte
	size int
}

// A Loan is a tensor whose memory is lent to the transport for sending. The tensor must not change until Returned
// reports true, which may be well after Send has returned.
type Loan struct {
	data    []byte
	pending atomic.Int64 // the number of chunks that the transport still holds
}

// Lend returns a Loan with which data can be sent without being copied.
func Lend(data []byte) *Loan { return &Loan{data: data} }

// Send passes each chunk of the tensor to sendMsg, which must be the SendMsg method of a stream that uses Codec.
func (l *Loan) Send(sendMsg func(any) error) error {
	return Send(l.data, func(chunk []byte) error { return sendMsg(outgoing{data: chunk, loan: l}) })
}

// Returned reports whether the transport has finished with every chunk of the tensor that it was given.
func (l *Loan) Returned() bool { return l.pending.Load() == 0 }

// A loanPool is the buffer pool to which gRPC returns the chunks of a Loan. It only counts them, and nothing is ever
// taken from it.
type loanPool Loan

func (*loanPool) Get(size int) *[]byte { return new(make([]byte, size)) }
func (l *loanPool) Put(*[]byte)        { l.pending.Add(-1) }

// Receive reads chunks that add up to exactly size bytes. recvMsg must be the RecvMsg method of a stream that uses
// Codec. Receive copies the chunks into dst and returns their hash, or discards them if dst is empty. It hashes each
// chunk while that chunk is still in the CPU's cache.
func Receive(dst []byte, size int, recvMsg func(any) error) (blob.Hash, error) {
	hasher := blob.NewHasher()
	for left := size; left > 0; {
		in := incoming{room: dst}
		if err := recvMsg(&in); err != nil {
			return blob.Hash{}, err
		} else if in.size == 0 || in.size > left {
			return blob.Hash{}, fmt.Errorf("got a chunk of %d bytes for a tensor that lacks %d bytes", in.size, left)
		}
		_, _ = hasher.Write(dst[:len(dst)-len(in.room)]) // Writing to a hasher never fails.
		dst, left = in.room, left-in.size
	}
	return hasher.Hash(), nil
}
