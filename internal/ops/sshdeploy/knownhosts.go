package sshdeploy

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"
)

// knownHosts holds the host keys in some of OpenSSH's known_hosts files. A roll-out never writes to those files.
type knownHosts struct {
	lines map[string][]string // lines holds the lines of each file that exists, by path.
	check ssh.HostKeyCallback
}

// readKnownHosts reads known_hosts files. A file that does not exist counts as empty.
func readKnownHosts(paths []string) (k knownHosts, err error) {
	k.lines = map[string][]string{}
	var existing []string
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return k, err
		}
		k.lines[path] = strings.Split(string(text), "\n")
		existing = append(existing, path)
	}
	k.check, err = knownhosts.New(existing...)
	return k, err
}

// isAuthority reports whether a known key is that of a certificate authority, and not a host's own key.
func (k knownHosts) isAuthority(key knownhosts.KnownKey) bool {
	lines := k.lines[key.Filename]
	return key.Line <= len(lines) && strings.HasPrefix(lines[key.Line-1], "@cert-authority")
}

// hostKeyAlgorithms returns the kinds of key to ask the host for. The kinds that known_hosts has for the host come
// first, because a host that answered with another kind would seem to have changed its key.
func (l login) hostKeyAlgorithms() (preferred []string) {
	plain := []string{
		ssh.KeyAlgoED25519, ssh.KeyAlgoECDSA256, ssh.KeyAlgoECDSA384, ssh.KeyAlgoECDSA521,
		ssh.KeyAlgoRSASHA512, ssh.KeyAlgoRSASHA256,
	}
	// Checking a key that no host has is the library's only way to list the keys that are known for a host.
	unknown, _ := ssh.NewPublicKey(make(ed25519.PublicKey, ed25519.PublicKeySize)) // Only a wrong size can fail.
	mismatch, found := errors.AsType[*knownhosts.KeyError](l.knownHosts.check(l.knownAs(), &net.TCPAddr{}, unknown))
	if !found || l.hostKey != "" {
		return plain
	}
	for _, known := range mismatch.Want {
		switch {
		case l.knownHosts.isAuthority(known):
			preferred = append(preferred, ssh.CertAlgoED25519v01, ssh.CertAlgoECDSA256v01, ssh.CertAlgoRSASHA512v01)
		case known.Key.Type() == ssh.KeyAlgoRSA:
			preferred = append(preferred, ssh.KeyAlgoRSASHA512, ssh.KeyAlgoRSASHA256)
		case slices.Contains(plain, known.Key.Type()):
			preferred = append(preferred, known.Key.Type())
		}
	}
	return append(preferred, plain...)
}

// verifyHostKey accepts only the key whose fingerprint the inventory gives for the host. If the inventory gives no
// fingerprint, it accepts only a key that known_hosts has for the host.
func (l login) verifyHostKey(remote net.Addr, key ssh.PublicKey) error {
	const danger = "Someone may be in between, so nothing was sent. If the host was reinstalled"
	shown := key.Type() + " " + ssh.FingerprintSHA256(key)
	if l.hostKey == ssh.FingerprintSHA256(key) {
		return nil
	} else if l.hostKey != "" {
		return fmt.Errorf("the host key is %s, and not the host_key at %s. %s, correct that", shown, l.origin, danger)
	}
	err := l.knownHosts.check(l.knownAs(), remote, key)
	mismatch, found := errors.AsType[*knownhosts.KeyError](err)
	switch {
	case err == nil:
		return nil
	case !found:
		return fmt.Errorf("the host key, %s, is refused by %s: %w", shown, strings.Join(l.knownHostsFiles, ", "), err)
	case len(mismatch.Want) > 0:
		old := mismatch.Want[0]
		return fmt.Errorf("the host key has changed: it is %s, and %s:%d has another. %s, run: ssh-keygen -f %s -R %s",
			shown, old.Filename, old.Line, danger, quote(old.Filename), quote(knownhosts.Normalize(l.knownAs())))
	}
	return fmt.Errorf("the host key is unknown: %s. Compare that with what ssh-keygen -l says on the host of its key "+
		"in /etc/ssh. If they agree, add this line to %s:\n%s",
		shown, l.knownHostsFiles[0], knownhosts.Line([]string{l.knownAs()}, key))
}
