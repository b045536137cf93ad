// Package secret defines the text of bearer tokens and invitations, which is assay_KIND_ID_RANDOM. The id is public,
// and names the secret's record in the cluster. The cluster keeps only a hash of the random part.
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

// A Kind says whether a secret is a token or an invitation.
type Kind string

// These are the kinds of secret, as a secret's text names them.
const (
	Token      Kind = "token"
	Invitation Kind = "invite"
)

var (
	wholeSecret  = regexp.MustCompile(`^assay_(token|invite)_([0-9a-f]{12})_([A-Z2-7]{26})$`)
	secretInText = regexp.MustCompile(`(assay_(?:token|invite|watch)_[0-9a-f]*_)[A-Za-z0-9]+`)
)

// A Secret is a token or an invitation. The zero Secret stands for no secret.
type Secret struct {
	Kind   Kind
	ID     string
	random string // This has 128 random bits, so a fast hash protects it well enough.
}

// New generates a random secret of the given kind.
func New(kind Kind) Secret {
	var id [6]byte
	_, _ = rand.Read(id[:]) // Read never fails.
	return Secret{Kind: kind, ID: hex.EncodeToString(id[:]), random: rand.Text()}
}

// Parse parses the text of a secret, and returns an error unless the secret is of the given kind.
func Parse(kind Kind, text string) (Secret, error) {
	parts := wholeSecret.FindStringSubmatch(strings.TrimSpace(text))
	if parts == nil || Kind(parts[1]) != kind {
		return Secret{}, fmt.Errorf("the text is not of the form assay_%s_ID_SECRET; copy all of it", kind)
	}
	return Secret{Kind: kind, ID: parts[2], random: parts[3]}, nil
}

// Reveal returns the secret's whole text, which its holder keeps. It returns "" for the zero Secret.
func (s Secret) Reveal() string {
	if s.random == "" {
		return ""
	}
	return fmt.Sprintf("assay_%s_%s_%s", s.Kind, s.ID, s.random)
}

// String returns the secret's text with the random part hidden.
func (s Secret) String() string { return Redact(s.Reveal()) }

// Hash returns the hash of the secret's random part, which a cluster stores in place of the secret.
func (s Secret) Hash() []byte { return blob.Sum([]byte(s.random)).Bytes() }

// Matches reports, in constant time, whether a stored hash is the hash of this secret.
func (s Secret) Matches(hash []byte) bool { return subtle.ConstantTimeCompare(s.Hash(), hash) == 1 }

// Recognition returns the proof that the cluster with this certificate authority has stored this hash of a token. The
// proof covers the authority, so another cluster cannot pass the proof on as its own.
func Recognition(hash []byte, authority [sha256.Size]byte, nonce []byte) []byte {
	mac := hmac.New(sha256.New, hash)
	mac.Write(slices.Concat([]byte("assay/v1/token\x00"), authority[:], nonce))
	return mac.Sum(nil)
}

// Redact hides the secrets in a text, such as an error that quotes what a user typed.
func Redact(text string) string { return secretInText.ReplaceAllString(text, "${1}REDACTED") }
