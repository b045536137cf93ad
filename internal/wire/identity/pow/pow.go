// Package pow is the proof of work that makes a worker's key cost something.
//
// A seed is the hash of a challenge and a key. A nonce's digest is the BLAKE3 of the seed and
// the nonce's 8 bytes, least significant first, which is one compression. It is a proof if its
// first 8 bytes, read the same way, are at most (2^64 - 1) / difficulty. So the difficulty is
// the number of nonces that a proof takes on average.
package pow

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/assay/assay/internal/engine/blob"
)

// A Puzzle is a challenge as one key must answer it.
type Puzzle struct {
	Challenge  []byte
	Difficulty uint64
	seed       blob.Hash
}

// NewPuzzle binds a challenge to a public key.
func NewPuzzle(challenge, key []byte, difficulty uint64) Puzzle {
	return Puzzle{challenge, max(difficulty, 1), blob.Sum(slices.Concat([]byte("assay/v1/proof-of-work\x00"), key, challenge))}
}

func (p Puzzle) digest(nonce uint64) blob.Hash {
	var input [len(p.seed) + 8]byte
	copy(input[:], p.seed[:])
	binary.LittleEndian.PutUint64(input[len(p.seed):], nonce)
	return blob.Sum(input[:])
}

func (p Puzzle) target() uint64 { return math.MaxUint64 / p.Difficulty }

func value(digest blob.Hash) uint64 { return binary.LittleEndian.Uint64(digest[:]) }

// A Proof answers a puzzle.
type Proof struct {
	Challenge []byte
	Nonce     uint64
	Digest    []byte
}

// ErrStale is wrapped by the error for a proof that a fresh challenge would mend.
var ErrStale = errors.New("get a fresh challenge")

// An Issuer makes challenges and knows them again, without remembering any: each carries its
// terms under the issuer's seal. So asking for challenges costs it no memory.
type Issuer struct{ secret []byte }

// NewIssuer returns an issuer that honours only its own challenges.
func NewIssuer() Issuer { return Issuer{[]byte(rand.Text())} }

type terms struct {
	ExpiresUnixMillis int64
	Difficulty        uint64
	Key               blob.Hash
}

func (i Issuer) seal(body []byte) []byte {
	mac := hmac.New(sha256.New, i.secret)
	mac.Write(body)
	return mac.Sum(slices.Clip(body))
}

// Challenge returns one that only this key can answer, and only until it expires.
func (i Issuer) Challenge(key []byte, difficulty uint64, expires time.Time) []byte {
	body, _ := binary.Append(nil, binary.LittleEndian, terms{expires.UnixMilli(), difficulty, blob.Sum(key)}) // its size is fixed
	return i.seal(body)
}

// Check recomputes a proof, and returns the difficulty that it was made for. That a proof is
// used only once is up to the caller.
func (i Issuer) Check(p Proof, key []byte, now time.Time) (difficulty uint64, err error) {
	var t terms
	size, err := binary.Decode(p.Challenge, binary.LittleEndian, &t)
	if err != nil || !hmac.Equal(i.seal(p.Challenge[:size]), p.Challenge) {
		return 0, fmt.Errorf("its challenge is not from the present leader; %w", ErrStale)
	}
	puzzle, expires := NewPuzzle(p.Challenge, key, t.Difficulty), time.UnixMilli(t.ExpiresUnixMillis)
	switch digest := puzzle.digest(p.Nonce); {
	case t.Key != blob.Sum(key):
		return 0, errors.New("it was made for another key")
	case now.After(expires):
		return 0, fmt.Errorf("its challenge expired at %s; %w", expires.UTC().Format(time.RFC3339), ErrStale)
	case !slices.Equal(digest[:], p.Digest):
		return 0, errors.New("its digest is not what its nonce gives")
	case value(digest) > puzzle.target():
		return 0, fmt.Errorf("its digest does not meet the difficulty of %d", t.Difficulty)
	}
	return t.Difficulty, nil
}
