// Package transcript writes and reads a job's hash chain. It knows how entries are
// framed and linked, and nothing of whether they are true: package replay does.
//
// A transcript is the magic, and then for each entry its length as four little-endian
// bytes, the entry as protobuf, and its link: the BLAKE3 of the link before it, the
// length and the entry. The link before the first is the magic's hash. So the last link
// covers the whole, and damage shows at the very entry that has it.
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

// magic ends with the number of the format.
const magic = "assaytr1"

const lengthBytes = 4

// A Piece is a stretch of a transcript. Pieces laid end to end are the file.
type Piece struct {
	Bytes []byte
	Head  blob.Hash // its last link
}

// After returns an empty piece that follows this link, or with none, the first piece.
func After(head []byte) *Piece {
	if len(head) == 0 {
		return &Piece{[]byte(magic), blob.Sum([]byte(magic))}
	}
	return &Piece{Head: blob.Hash(head)}
}

// Add appends an entry.
func (p *Piece) Add(entry *assayv1.TranscriptEntry) {
	body, err := proto.Marshal(entry)
	if err != nil {
		panic(err) // it fails only on text that is not UTF-8, and an entry's is Assay's own
	}
	frame := append(binary.LittleEndian.AppendUint32(nil, uint32(len(body))), body...)
	p.Head = blob.Sum(slices.Concat(p.Head[:], frame))
	p.Bytes = append(append(p.Bytes, frame...), p.Head[:]...)
}

// What can be wrong with a transcript's bytes.
var (
	ErrFormat  = errors.New("it is no transcript, or one from a later version of Assay")
	ErrDamaged = errors.New("the entry is damaged or cut off")
)

// A Reader reads entries that may have come from anyone.
type Reader struct {
	// Head is the link of the last entry read.
	Head blob.Hash

	in      *bufio.Reader
	started bool
}

// NewReader returns a reader at the start of a transcript.
func NewReader(r io.Reader) *Reader { return &Reader{Head: After(nil).Head, in: bufio.NewReader(r)} }

// Next returns the next entry, or io.EOF after the last.
func (r *Reader) Next() (*assayv1.TranscriptEntry, error) {
	if !r.started {
		if start, _ := r.in.Peek(len(magic)); string(start) != magic {
			return nil, ErrFormat
		}
		_, _ = r.in.Discard(len(magic)) // they are in the buffer
		r.started = true
	}
	length, err := r.in.Peek(lengthBytes)
	if len(length) == 0 {
		return nil, err
	}
	// The buffer grows with what is there, and not with what a damaged length claims.
	linked, size := bytes.NewBuffer(r.Head.Bytes()), len(r.Head)
	if err == nil {
		_, err = io.CopyN(linked, r.in, int64(binary.LittleEndian.Uint32(length))+int64(lengthBytes+size))
	}
	if errors.Is(err, io.EOF) {
		return nil, ErrDamaged
	} else if err != nil {
		return nil, err
	}
	covered, entry := linked.Bytes()[:linked.Len()-size], new(assayv1.TranscriptEntry)
	if r.Head = blob.Hash(linked.Bytes()[len(covered):]); blob.Sum(covered) != r.Head || proto.Unmarshal(covered[size+lengthBytes:], entry) != nil {
		return nil, ErrDamaged
	}
	return entry, nil
}

// ReaderAfter returns a reader of the piece that follows this link, or with none, of the first piece.
func ReaderAfter(head, piece []byte) *Reader {
	r := NewReader(bytes.NewReader(piece))
	r.Head, r.started = After(head).Head, len(head) > 0
	return r
}

// Rounds shows visit all the rounds that are left, and any evaluation.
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
