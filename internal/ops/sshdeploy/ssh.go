package sshdeploy

import (
	"bytes"
	"cmp"
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unicode"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"
	"golang.org/x/crypto/ssh/knownhosts"
)

const loginLimit = 20 * time.Second

// knownHosts is OpenSSH's file of hosts' keys. It is only ever read.
type knownHosts struct {
	path  string
	lines []string
	check ssh.HostKeyCallback
}

func readKnownHosts(path string) (k knownHosts, err error) {
	if path == "" {
		home, _ := os.UserHomeDir() // without one, no host is known
		path = filepath.Join(home, ".ssh", "known_hosts")
	}
	text, err := os.ReadFile(path)
	k.path, k.lines = path, strings.Split(string(text), "\n")
	if errors.Is(err, fs.ErrNotExist) {
		k.check, err = knownhosts.New()
	} else if err == nil {
		k.check, err = knownhosts.New(path)
	}
	return k, err
}

// algorithms puts first the kinds of key that the file has for a host. A host that is asked for
// another kind would seem to have changed its key.
func (k knownHosts) algorithms(e entry) (preferred []string) {
	plain := []string{ssh.KeyAlgoED25519, ssh.KeyAlgoECDSA256, ssh.KeyAlgoECDSA384, ssh.KeyAlgoECDSA521, ssh.KeyAlgoRSASHA512, ssh.KeyAlgoRSASHA256}
	nobody, _ := ssh.NewPublicKey(make(ed25519.PublicKey, ed25519.PublicKeySize)) // it has the right size
	mismatch, found := errors.AsType[*knownhosts.KeyError](k.check(e.addr(), &net.TCPAddr{}, nobody))
	if !found || e.hostKey != "" {
		return plain
	}
	for _, known := range mismatch.Want {
		switch {
		case known.Line <= len(k.lines) && strings.HasPrefix(k.lines[known.Line-1], "@cert-authority"):
			preferred = append(preferred, ssh.CertAlgoED25519v01, ssh.CertAlgoECDSA256v01, ssh.CertAlgoRSASHA512v01)
		case known.Key.Type() == ssh.KeyAlgoRSA:
			preferred = append(preferred, ssh.KeyAlgoRSASHA512, ssh.KeyAlgoRSASHA256)
		case slices.Contains(plain, known.Key.Type()):
			preferred = append(preferred, known.Key.Type())
		}
	}
	return append(preferred, plain...)
}

// verify accepts only the key that the inventory names, or else one that the file has.
func (k knownHosts) verify(e entry, remote net.Addr, key ssh.PublicKey) error {
	const danger = "Someone may be in between, so nothing was sent. If the host was reinstalled"
	shown := key.Type() + " " + ssh.FingerprintSHA256(key)
	if e.hostKey == ssh.FingerprintSHA256(key) {
		return nil
	} else if e.hostKey != "" {
		return fmt.Errorf("its host key is %s, and not the host_key at %s. %s, correct that", shown, e.origin, danger)
	}
	err := k.check(e.addr(), remote, key)
	mismatch, found := errors.AsType[*knownhosts.KeyError](err)
	switch {
	case err == nil:
		return nil
	case !found:
		return fmt.Errorf("its host key, %s, is refused by %s: %w", shown, k.path, err)
	case len(mismatch.Want) > 0:
		return fmt.Errorf("its host key has changed: it is %s, and %s:%d has another. %s, run: ssh-keygen -f %s -R %s",
			shown, k.path, mismatch.Want[0].Line, danger, quote(k.path), quote(knownhosts.Normalize(e.addr())))
	}
	return fmt.Errorf("its host key is unknown: %s. Compare that with what ssh-keygen -l says on the host of its key in /etc/ssh. If they agree, add this line to %s:\n%s",
		shown, k.path, knownhosts.Line([]string{e.addr()}, key))
}

func readKey(path string) (ssh.Signer, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("key_file: %w", err)
	}
	key, err := ssh.ParsePrivateKey(text)
	if errors.As(err, new(*ssh.PassphraseMissingError)) {
		return nil, fmt.Errorf("%s has a passphrase; give it to ssh-add, and leave key_file out", path)
	} else if err != nil {
		return nil, fmt.Errorf("%s is not a private key that SSH can use: %w", path, err)
	}
	return key, nil
}

// logins returns the ways to log in: those of the entry, or else the user's agent and usual keys.
// The agent's connection lasts as long as ctx.
func logins(ctx context.Context, e entry) (methods []ssh.AuthMethod, err error) {
	var keys []ssh.Signer
	if e.passwordEnv != "" && e.password == "" {
		if e.password = os.Getenv(e.passwordEnv); e.password == "" {
			return nil, errors.New("the variable that password_env names is not set")
		}
	}
	if e.keyFile != "" {
		key, err := readKey(e.keyFile)
		if keys = append(keys, key); err != nil {
			return nil, err
		}
	} else if e.password == "" {
		if conn, err := net.Dial("unix", os.Getenv("SSH_AUTH_SOCK")); err == nil {
			context.AfterFunc(ctx, func() { _ = conn.Close() })
			keys, _ = agent.NewClient(conn).Signers() // the files may do
		}
		home, _ := os.UserHomeDir() // likewise the agent
		for _, name := range []string{"id_ed25519", "id_ecdsa", "id_rsa"} {
			if key, err := readKey(filepath.Join(home, ".ssh", name)); err == nil {
				keys = append(keys, key)
			}
		}
	}
	if len(keys) > 0 {
		methods = append(methods, ssh.PublicKeys(keys...))
	}
	if e.password != "" {
		methods = append(methods, ssh.Password(e.password), ssh.KeyboardInteractive(func(_, _ string, questions []string, _ []bool) ([]string, error) {
			return slices.Repeat([]string{e.password}, len(questions)), nil
		}))
	}
	return methods, nil
}

func logIn(ctx context.Context, e entry, known knownHosts) (*ssh.Client, error) {
	ctx, cancel := context.WithTimeout(ctx, loginLimit)
	defer cancel()
	methods, err := logins(ctx, e)
	if err != nil {
		return nil, err
	}
	if me, err := user.Current(); err == nil {
		e.user = cmp.Or(e.user, me.Username)
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", e.addr())
	if err != nil {
		return nil, fmt.Errorf("%w; check that it is up, and that sshd listens there", err)
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	c, channels, requests, err := ssh.NewClientConn(conn, e.addr(), &ssh.ClientConfig{
		User: e.user, Auth: methods, HostKeyAlgorithms: known.algorithms(e),
		HostKeyCallback: func(_ string, remote net.Addr, key ssh.PublicKey) error {
			if err := known.verify(e, remote, key); err != nil {
				return fault{err}
			}
			return nil
		},
	})
	refusal, refused := errors.AsType[fault](err)
	switch {
	case err == nil:
		return ssh.NewClient(c, channels, requests), nil
	case refused:
		return nil, refusal
	case ctx.Err() != nil:
		return nil, fmt.Errorf("%s did not finish an SSH login in %v; check the port", e.addr(), loginLimit)
	case strings.Contains(err.Error(), "unable to authenticate"):
		return nil, fmt.Errorf("it refused the login of %s; check the user, and the key_file, the password or the keys in ssh-agent", e.user)
	}
	return nil, fmt.Errorf("%s: %w; check that this is the port of its sshd", e.addr(), err)
}

// execute runs a command, whose words every user of the host can see. Secrets go in stdin.
func execute(ctx context.Context, c *ssh.Client, limit time.Duration, stdin io.Reader, words ...string) (string, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("the host did not answer in %v", limit))
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = c.Close() })()
	session, err := c.NewSession()
	if err != nil {
		return "", cmp.Or(context.Cause(ctx), fmt.Errorf("the connection was lost: %w", err))
	}
	defer func() { _ = session.Close() }() // it has ended already
	var stdout, stderr tail
	session.Stdin, session.Stdout, session.Stderr = stdin, &stdout, &stderr
	for i, word := range words {
		words[i] = quote(word)
	}
	if err = session.Run(strings.Join(words, " ")); err != nil {
		if said := strings.TrimSpace(printable(stderr.text)); said != "" {
			err = errors.New(said)
		}
		return "", cmp.Or(context.Cause(ctx), err)
	}
	return printable(stdout.text), nil
}

func quote(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }

// A tail keeps the end of what a host writes.
type tail struct{ text []byte }

func (t *tail) Write(p []byte) (int, error) {
	const kept = 16 << 10
	t.text = append(t.text, p...)
	t.text = t.text[max(len(t.text)-kept, 0):]
	return len(p), nil
}

// printable keeps a host from driving the operator's terminal.
func printable(text []byte) string {
	return string(bytes.Map(func(r rune) rune {
		if r != '\n' && r != '\t' && unicode.IsControl(r) {
			return -1
		}
		return r
	}, text))
}
