// Package pow implements the proof of work that makes it cost something to register a worker's key.
//
// A puzzle's seed is the hash of a challenge and a public key. A nonce's digest is the BLAKE3 hash of the seed and the
// nonce's 8 little-endian bytes, which takes one compression. The nonce is a proof if the digest's first 8 bytes, as a
// little-endian number, are at most (2^64 - 1) / difficulty. So the difficulty is the number of nonces that a proof
// takes on average.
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

// A Puzzle is the leader's challenge, bound to the one key that must answer it with a proof of work.
type Puzzle struct {
	Challenge  []byte
	Difficulty uint64
	seed       blob.Hash
}

// NewPuzzle returns the puzzle that binds a challenge to a public key.
func NewPuzzle(challenge, key []byte, difficulty uint64) Puzzle {
	seed := blob.Sum(slices.Concat([]byte("assay/v1/proof-of-work\x00"), key, challenge))
	return Puzzle{Challenge: challenge, Difficulty: max(difficulty, 1), seed: seed}
}

func (p Puzzle) digest(nonce uint64) blob.Hash {
	var input [len(p.seed) + 8]byte
	copy(input[:], p.seed[:])
	binary.LittleEndian.PutUint64(input[len(p.seed):], nonce)
	return blob.Sum(input[:])
}

// target returns the largest value that the digest of a proof may have.
func (p Puzzle) target() uint64 { return math.MaxUint64 / p.Difficulty }

// value returns the number in a digest that is compared with a puzzle's target.
func value(digest blob.Hash) uint64 { return binary.LittleEndian.Uint64(digest[:]) }

// A Proof is a nonce that solves a puzzle, with the puzzle's challenge and the nonce's digest.
type Proof struct {
	Challenge []byte
	Nonce     uint64
	Digest    []byte
}

// ErrStale is wrapped by the error for a proof whose challenge has expired or comes from another leader. The peer
// should then solve a fresh challenge.
var ErrStale = errors.New("get a fresh challenge")

// An Issuer makes challenges and later recognizes them, without storing any. Each challenge carries its own terms under
// the issuer's HMAC, so a flood of requests for challenges costs the issuer no memory.
type Issuer struct{ secret []byte }

// NewIssuer returns an issuer with a new secret, which accepts only the challenges that it has made itself.
func NewIssuer() Issuer { return Issuer{[]byte(rand.Text())} }

// terms is the content of a challenge: its expiry, its difficulty, and the hash of the key that may answer it.
type terms struct {
	ExpiresUnixMillis int64
	Difficulty        uint64
	Key               blob.Hash
}

// seal returns body followed by the issuer's HMAC of body.
func (i Issuer) seal(body []byte) []byte {
	mac := hmac.New(sha256.New, i.secret)
	mac.Write(body)
	return mac.Sum(slices.Clip(body))
}

// Challenge returns a challenge that only the given public key can answer, and only until the time expires.
func (i Issuer) Challenge(key []byte, difficulty uint64, expires time.Time) []byte {
	t := terms{ExpiresUnixMillis: expires.UnixMilli(), Difficulty: difficulty, Key: blob.Sum(key)}
	body, _ := binary.Append(nil, binary.LittleEndian, t) // Append cannot fail for a type of fixed size.
	return i.seal(body)
}

// Check verifies a key's proof of work, and returns the difficulty for which the proof was made. The caller must make
// sure that a proof is used only once.
func (i Issuer) Check(p Proof, key []byte, now time.Time) (difficulty uint64, err error) {
	var t terms
	size, err := binary.Decode(p.Challenge, binary.LittleEndian, &t)
	if err != nil || !hmac.Equal(i.seal(p.Challenge[:size]), p.Challenge) {
		return 0, fmt.Errorf("the challenge is not from the present leader; %w", ErrStale)
	}
	puzzle, expires := NewPuzzle(p.Challenge, key, t.Difficulty), time.UnixMilli(t.ExpiresUnixMillis)
	switch digest := puzzle.digest(p.Nonce); {
	case t.Key != blob.Sum(key):
		return 0, errors.New("the proof was made for another key")
	case now.After(expires):
		return 0, fmt.Errorf("the challenge expired at %s; %w", expires.UTC().Format(time.RFC3339), ErrStale)
	case !slices.Equal(digest[:], p.Digest):
		return 0, errors.New("the digest is not what its nonce gives")
	case value(digest) > puzzle.target():
		return 0, fmt.Errorf("the digest does not meet the difficulty of %d", t.Difficulty)
	}
	return t.Difficulty, nil
}
