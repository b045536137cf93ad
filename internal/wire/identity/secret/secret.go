// Package secret is the form of bearer tokens and invitations: assay_KIND_ID_RANDOM. The id
// is public, and names the record. Of the random part a cluster keeps only a hash.
//
// A Secret prints without its random part, and no error of this package quotes its input.
package secret

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/assay/assay/internal/engine/blob"
)

// A Kind is what a secret is for.
type Kind string

// The kinds.
const (
	Token      Kind = "token"
	Invitation Kind = "invite"
)

var (
	whole    = regexp.MustCompile(`^assay_(token|invite)_([0-9a-f]{12})_([A-Z2-7]{26})$`)
	anywhere = regexp.MustCompile(`(assay_(?:token|invite)_[0-9a-f]*_)[A-Za-z0-9]+`)
)

// A Secret is a token or an invitation. The zero one is none.
type Secret struct {
	Kind   Kind
	ID     string
	random string // 128 bits, so a fast hash is enough
}

// New makes a secret.
func New(kind Kind) Secret {
	var id [6]byte
	_, _ = rand.Read(id[:]) // it never fails
	return Secret{kind, hex.EncodeToString(id[:]), rand.Text()}
}

// Parse reads a secret of this kind.
func Parse(kind Kind, text string) (Secret, error) {
	parts := whole.FindStringSubmatch(strings.TrimSpace(text))
	if parts == nil || Kind(parts[1]) != kind {
		return Secret{}, fmt.Errorf("it is not of the form assay_%s_ID_SECRET; copy all of it", kind)
	}
	return Secret{kind, parts[2], parts[3]}, nil
}

// Reveal returns the text that its holder keeps, or nothing for the zero secret.
func (s Secret) Reveal() string {
	if s.random == "" {
		return ""
	}
	return fmt.Sprintf("assay_%s_%s_%s", s.Kind, s.ID, s.random)
}

func (s Secret) String() string { return Redact(s.Reveal()) }

// Hash returns what a cluster stores.
func (s Secret) Hash() []byte { return blob.Sum([]byte(s.random)).Bytes() }

// Matches reports whether hash is the secret's.
func (s Secret) Matches(hash []byte) bool { return subtle.ConstantTimeCompare(s.Hash(), hash) == 1 }

// Recognition returns the proof that the cluster of an authority has stored this hash of a token. The proof names the
// authority, so another cluster cannot pass it on as its own.
func Recognition(hash []byte, authority [sha256.Size]byte, nonce []byte) []byte {
	mac := hmac.New(sha256.New, hash)
	mac.Write(slices.Concat([]byte("assay/v1/token\x00"), authority[:], nonce))
	return mac.Sum(nil)
}

// Redact hides the secrets in a text, such as an error that quotes what a user typed.
func Redact(text string) string { return anywhere.ReplaceAllString(text, "${1}REDACTED") }
