package client

import (
	"encoding/hex"
	"errors"
	"fmt"
	"strings"

	"github.com/assay/assay/internal/wire/identity/pki"
	"github.com/assay/assay/internal/wire/identity/secret"
)

const joinScheme = "assay://"

// A Join is all that it takes to find a cluster and know it. As text it is
// assay://HOST:PORT,.../FINGERPRINT, and then /INVITATION if it has one.
type Join struct {
	Addrs      []string
	Authority  pki.Fingerprint
	Invitation secret.Secret
}

// ParseJoin reads a join string. Its errors never quote an invitation.
func ParseJoin(text string) (j Join, err error) {
	rest, hasScheme := strings.CutPrefix(strings.TrimSpace(text), joinScheme)
	parts := strings.Split(strings.TrimSuffix(rest, "/"), "/")
	if !hasScheme || len(parts) < 2 || len(parts) > 3 {
		return j, errors.New("a join string is " + joinScheme + "HOST:PORT,.../FINGERPRINT; the cluster's operator has it")
	}
	j.Addrs = strings.Split(parts[0], ",")
	for _, addr := range j.Addrs {
		if err := CheckAddr(secret.Redact(addr)); err != nil {
			return j, err
		}
	}
	fingerprint, err := hex.DecodeString(parts[1])
	if err != nil || len(fingerprint) != len(j.Authority) {
		return j, fmt.Errorf("its fingerprint is not %d hexadecimal digits; copy all of it", 2*len(j.Authority))
	}
	if j.Authority = pki.Fingerprint(fingerprint); len(parts) == 3 {
		if j.Invitation, err = secret.Parse(secret.Invitation, parts[2]); err != nil {
			return j, fmt.Errorf("its invitation: %w", err)
		}
	}
	return j, nil
}

// String leaves out the invitation, and so is fit for anyone to see.
func (j Join) String() string {
	return joinScheme + strings.Join(j.Addrs, ",") + "/" + j.Authority.String()
}

// Reveal returns the whole join string.
func (j Join) Reveal() string { return strings.TrimSuffix(j.String()+"/"+j.Invitation.Reveal(), "/") }
