package client

import (
	"encoding/hex"
	"fmt"
	"strings"

	"github.com/assay/assay/internal/wire/identity/pki"
	"github.com/assay/assay/internal/wire/identity/secret"
)

const joinScheme = "assay://"

// A Join is a parsed join string, which has all that a client needs to find a cluster and authenticate it. The text is
// assay://HOST:PORT,.../FINGERPRINT, followed by /INVITATION if it has an invitation.
type Join struct {
	Addrs      []string
	Authority  pki.Fingerprint
	Invitation secret.Secret
}

// ParseJoin parses a join string. Its errors never quote the secret of an invitation.
func ParseJoin(text string) (j Join, err error) {
	rest, hasScheme := strings.CutPrefix(strings.TrimSpace(text), joinScheme)
	parts := strings.Split(strings.TrimSuffix(rest, "/"), "/")
	if !hasScheme || len(parts) < 2 || len(parts) > 3 {
		return j, fmt.Errorf("a join string is %sHOST:PORT,.../FINGERPRINT; the cluster's operator has it", joinScheme)
	}
	j.Addrs = strings.Split(parts[0], ",")
	for _, addr := range j.Addrs {
		if err := CheckAddr(secret.Redact(addr)); err != nil {
			return j, err
		}
	}
	fingerprint, err := hex.DecodeString(parts[1])
	if err != nil || len(fingerprint) != len(j.Authority) {
		return j, fmt.Errorf("the join string's fingerprint is not %d hexadecimal digits; copy all of it",
			2*len(j.Authority))
	}
	j.Authority = pki.Fingerprint(fingerprint)
	if len(parts) == 3 {
		j.Invitation, err = secret.Parse(secret.Invitation, parts[2])
		if err != nil {
			return j, fmt.Errorf("the join string's invitation: %w", err)
		}
	}
	return j, nil
}

// String returns the join string without its invitation, so anyone may see the result.
func (j Join) String() string {
	return joinScheme + strings.Join(j.Addrs, ",") + "/" + j.Authority.String()
}

// Reveal returns the whole join string, with the secret of its invitation.
func (j Join) Reveal() string { return strings.TrimSuffix(j.String()+"/"+j.Invitation.Reveal(), "/") }
