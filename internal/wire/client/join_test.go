package client

import (
	"fmt"
	"strings"
	"testing"

	"github.com/assay/assay/internal/wire/identity/pki"
	"github.com/assay/assay/internal/wire/identity/secret"
)

func TestAJoinStringKeepsItsSecret(t *testing.T) {
	j := Join{
		Addrs:      []string{"a.example:1", "[::1]:2"},
		Authority:  pki.Fingerprint{7},
		Invitation: secret.New(secret.Invitation),
	}
	text := j.Reveal()
	random := text[strings.LastIndex(text, "_")+1:]
	if got, err := ParseJoin(" " + text + "\r\n"); err != nil || got.Reveal() != text {
		t.Errorf("%v, %v", got, err)
	}
	if shown := fmt.Sprintf("%v %+v %s", j, j.Invitation, secret.Redact(text)); strings.Contains(shown, random) {
		t.Errorf("shown: %s", shown)
	}
	for _, damaged := range []string{
		text[1:],
		text[:len(text)-1],
		text + "/x",
		strings.Replace(text, "0700", "07", 1),
		strings.Replace(text, ":1", "", 1),
		strings.Replace(text, "invite", "token", 1),
		"assay://" + j.Invitation.Reveal() + "/" + j.Authority.String(),
	} {
		if _, err := ParseJoin(damaged); err == nil || strings.Contains(err.Error(), random[:20]) {
			t.Errorf("%s: %v", damaged, err)
		}
	}
}
