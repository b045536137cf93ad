// Package blob names byte strings by their BLAKE3 hashes. Package blobstore keeps them on a disk.
package blob

import (
	"encoding/hex"
	"errors"
	"fmt"
	"io"

	"github.com/zeebo/blake3"
)

// A Hash is a BLAKE3 digest. As text it is 64 hexadecimal digits.
type Hash [32]byte

// Sum returns the hash of data.
func Sum(data []byte) Hash { return blake3.Sum256(data) }

// A Hasher computes the Hash of data that is written to it in pieces.
type Hasher struct{ *blake3.Hasher }

// NewHasher returns a Hasher to which nothing has been written.
func NewHasher() Hasher { return Hasher{blake3.New()} }

// Hash returns the hash of everything written so far.
func (h Hasher) Hash() Hash { return Hash(h.Sum(nil)) }

// SumOf returns the hash of all that a reader yields.
func SumOf(r io.Reader) (Hash, error) {
	hasher := NewHasher()
	_, err := io.Copy(hasher, r)
	return hasher.Hash(), err
}

// ParseHash parses a hash from 64 hexadecimal digits.
func ParseHash(text string) (Hash, error) {
	raw, err := hex.DecodeString(text)
	if err != nil || len(raw) != len(Hash{}) {
		return Hash{}, fmt.Errorf("%.80q is not a hash of 64 hexadecimal digits", text)
	}
	return Hash(raw), nil
}

// HashFrom converts a slice of 32 bytes to a Hash.
func HashFrom(raw []byte) (Hash, error) {
	if len(raw) != len(Hash{}) {
		return Hash{}, fmt.Errorf("a hash has 32 bytes, not %d", len(raw))
	}
	return Hash(raw), nil
}

func (h Hash) String() string { return hex.EncodeToString(h[:]) }

// Bytes returns a copy of the hash as a slice.
func (h Hash) Bytes() []byte { return h[:] }

// MarshalText implements encoding.TextMarshaler.
func (h Hash) MarshalText() ([]byte, error) { return []byte(h.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (h *Hash) UnmarshalText(text []byte) (err error) {
	*h, err = ParseHash(string(text))
	return err
}

// ToBytes converts hashes to byte slices, the form in which protobuf messages carry them.
func ToBytes(hashes []Hash) [][]byte {
	raw := make([][]byte, len(hashes))
	for i, h := range hashes {
		raw[i] = h.Bytes()
	}
	return raw
}

// FromBytes converts byte slices to hashes. It fails if a slice does not have 32 bytes.
func FromBytes(raw [][]byte) (hashes []Hash, err error) {
	hashes = make([]Hash, len(raw))
	for i := 0; i < len(raw) && err == nil; i++ {
		hashes[i], err = HashFrom(raw[i])
	}
	return hashes, err
}

// ErrMissing means that a store has no intact copy of a blob.
var ErrMissing = errors.New("blob is missing")
