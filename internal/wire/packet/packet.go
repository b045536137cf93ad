// Package packet is the format of the UDP packets in which a worker sends a gradient to a relay's XDP program, and the
// worker's side of that exchange. Every field has a fixed place, so that a programmable switch could parse it too.
package packet

import "encoding/binary"

// These constants must agree with the XDP program.
const (
	// Words is the number of int32 values in a packet. With its headers, a packet fits an MTU of 1,452 bytes.
	Words = 352
	// MaxSlots is the most slots that a bucket may have, since a cell has one bit for each.
	MaxSlots = 64
	// HeaderBytes is the size of a Header, and Bytes is the size of a packet with its words.
	HeaderBytes = 16
	Bytes       = HeaderBytes + 4*Words

	magic = "AS"
)

// A Kind says what a packet asks for.
type Kind uint8

// A worker sends Add and AddAndAnswer. The relay returns the header of an AddAndAnswer as an Answer.
const (
	Add Kind = iota + 1
	AddAndAnswer
	Answer
)

// A Header starts every packet.
type Header struct {
	Kind Kind
	// Slot is the sender's place in its bucket.
	Slot uint8
	// Cell is the place in the relay's pool to which the words are added.
	Cell uint32
	// Token is a random number that only the bucket's workers are told.
	Token uint64
}

// Count returns the number of packets for a gradient of so many words.
func Count(words int) int { return (words + Words - 1) / Words }

// Append appends a packet to dst. If values has fewer than Words little-endian words, zeros fill the packet.
func Append(dst []byte, h Header, values []byte) []byte {
	dst = append(append(dst, magic...), byte(h.Kind), h.Slot)
	dst = binary.LittleEndian.AppendUint32(dst, h.Cell)
	dst = binary.LittleEndian.AppendUint64(dst, h.Token)
	values = values[:min(len(values), 4*Words)]
	return append(append(dst, values...), make([]byte, 4*Words-len(values))...)
}

// Parse returns the header of a packet, or the zero Header if data does not start with one.
func Parse(data []byte) Header {
	if len(data) < HeaderBytes || string(data[:len(magic)]) != magic {
		return Header{}
	}
	return Header{
		Kind: Kind(data[2]), Slot: data[3],
		Cell: binary.LittleEndian.Uint32(data[4:]), Token: binary.LittleEndian.Uint64(data[8:]),
	}
}
