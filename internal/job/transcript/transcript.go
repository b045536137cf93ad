// Package transcript writes and reads a job's transcript, which is a hash chain of its rounds. The package knows how
// entries are framed and linked. Package replay checks whether the entries are true.
//
// A transcript starts with the magic string. Each entry then has three parts: its length as four little-endian bytes,
// the entry as protobuf, and its link. A link is the BLAKE3 hash of the previous link, the length and the entry. The
// first entry follows the hash of the magic string. So the last link covers the whole transcript, and damage is found
// at the entry that has it.
package transcript

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/internal/engine/blob"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// magic is the string that every transcript starts with. Its last character is the version of the format.
const magic = "assaytr1"

// lengthBytes is the size of the length that precedes each entry.
const lengthBytes = 4

// A Piece is a run of consecutive transcript entries, in their stored form. Concatenating all of a job's pieces gives
// the transcript file.
type Piece struct {
	Bytes []byte
	Head  blob.Hash // the link of the piece's last entry
}

// After returns a piece without entries that continues from the link head. If head is empty, After returns the first
// piece of a new transcript.
func After(head []byte) *Piece {
	if len(head) == 0 {
		return &Piece{Bytes: []byte(magic), Head: blob.Sum([]byte(magic))}
	}
	return &Piece{Head: blob.Hash(head)}
}

// Add appends an entry to the piece, and advances the piece's Head.
func (p *Piece) Add(entry *assayv1.TranscriptEntry) {
	body, err := proto.Marshal(entry)
	if err != nil {
		panic(err) // Marshal fails only on invalid UTF-8, and Assay itself writes the text in an entry.
	}
	frame := append(binary.LittleEndian.AppendUint32(nil, uint32(len(body))), body...)
	p.Head = blob.Sum(slices.Concat(p.Head[:], frame))
	p.Bytes = append(append(p.Bytes, frame...), p.Head[:]...)
}

// These are the errors that a Reader returns for bytes that are not a sound transcript.
var (
	errFormat  = errors.New("the file is not a transcript, or is one from a later version of Assay")
	errDamaged = errors.New("a transcript entry is damaged or cut off")
)

// A Reader reads the entries of an untrusted transcript, and checks the link of each.
type Reader struct {
	// Head is the link of the last entry read.
	Head blob.Hash

	in      *bufio.Reader
	started bool
}

// NewReader returns a Reader for a whole transcript, from its magic string on.
func NewReader(r io.Reader) *Reader { return &Reader{Head: After(nil).Head, in: bufio.NewReader(r)} }

// Next returns the transcript's next entry, or io.EOF after the last entry.
func (r *Reader) Next() (*assayv1.TranscriptEntry, error) {
	if !r.started {
		if start, _ := r.in.Peek(len(magic)); string(start) != magic {
			return nil, errFormat
		}
		_, _ = r.in.Discard(len(magic)) // Discard cannot fail after Peek.
		r.started = true
	}
	length, err := r.in.Peek(lengthBytes)
	if len(length) == 0 {
		return nil, err
	}
	// The buffer grows as bytes arrive, so that a damaged length cannot cause a huge allocation.
	linked, size := bytes.NewBuffer(r.Head.Bytes()), len(r.Head)
	if err == nil {
		_, err = io.CopyN(linked, r.in, int64(binary.LittleEndian.Uint32(length))+int64(lengthBytes+size))
	}
	if errors.Is(err, io.EOF) {
		return nil, errDamaged
	} else if err != nil {
		return nil, err
	}
	covered, entry := linked.Bytes()[:linked.Len()-size], new(assayv1.TranscriptEntry)
	r.Head = blob.Hash(linked.Bytes()[len(covered):])
	if blob.Sum(covered) != r.Head || proto.Unmarshal(covered[size+lengthBytes:], entry) != nil {
		return nil, errDamaged
	}
	return entry, nil
}

// ReaderAfter returns a Reader for the bytes of one Piece, which continues from the link head. head is empty for the
// first piece of a transcript.
func ReaderAfter(head, piece []byte) *Reader {
	r := NewReader(bytes.NewReader(piece))
	r.Head, r.started = After(head).Head, len(head) > 0
	return r
}

// Rounds reads to the end of the transcript, and calls visit with each round's record. The final evaluation is recorded
// as a round, and so is visited too.
func (r *Reader) Rounds(visit func(*assayv1.RoundRecord)) error {
	for {
		entry, err := r.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		} else if round := entry.GetRound(); round != nil {
			visit(round)
		}
	}
}
