package sshdeploy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"
)

const (
	loginTimeout = 20 * time.Second
	defaultPort  = "22"
)

// A login says how to reach and log in to one host. It combines the host's entry in the inventory with the user's SSH
// configuration.
type login struct {
	host, port, user string

	keyFile, password, passwordEnv string // These come from the inventory.
	// identityFiles come from the SSH configuration, and are tried only if the inventory has no key file or password.
	identityFiles []string

	hostKey         string // hostKey, unless empty, is the fingerprint that the inventory gives for the host's key.
	origin          string // origin is the file and line of the host's entry in the inventory.
	hostKeyAlias    string
	knownHostsFiles []string // There is always at least one file.
	knownHosts      knownHosts
}

func (l login) addr() string { return net.JoinHostPort(l.host, l.port) }

// knownAs returns the HOST:PORT under which the host's key is looked up in known_hosts.
func (l login) knownAs() string {
	if l.hostKeyAlias != "" {
		return net.JoinHostPort(l.hostKeyAlias, defaultPort) // OpenSSH records an alias without a port.
	}
	return l.addr()
}

// A hostKeyError is the refusal of a host's key. Its type lets connect find it among the SSH library's own errors.
type hostKeyError struct{ error }

// connect opens an SSH connection to the host. No password or signature is sent before the host's key is verified.
func (l login) connect(ctx context.Context) (*ssh.Client, error) {
	ctx, cancel := context.WithTimeout(ctx, loginTimeout)
	defer cancel()
	methods, err := l.authMethods(ctx)
	if err != nil {
		return nil, err
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", l.addr())
	if err != nil {
		return nil, fmt.Errorf("%w; check that it is up, and that sshd listens there", err)
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	var verified atomic.Bool
	c, channels, requests, err := ssh.NewClientConn(conn, l.addr(), &ssh.ClientConfig{
		User: l.user, Auth: methods, HostKeyAlgorithms: l.hostKeyAlgorithms(),
		HostKeyCallback: func(_ string, remote net.Addr, key ssh.PublicKey) error {
			if err := l.verifyHostKey(remote, key); err != nil {
				return hostKeyError{err}
			}
			verified.Store(true)
			return nil
		},
	})
	refusal, keyRefused := errors.AsType[hostKeyError](err)
	connectionLost := errors.Is(err, io.EOF) || errors.As(err, new(*net.OpError))
	switch {
	case err == nil:
		return ssh.NewClient(c, channels, requests), nil
	case keyRefused:
		return nil, refusal
	case ctx.Err() != nil:
		return nil, fmt.Errorf("%s did not finish an SSH login in %v; check the port", l.addr(), loginTimeout)
	case verified.Load() && !connectionLost: // Authentication is the only step after the host's key is verified.
		return nil, fmt.Errorf(
			"it refused the login of %s; check the user, and the key_file, the password or the keys in ssh-agent",
			l.user)
	}
	return nil, fmt.Errorf("%s: %w; check that this is the port of its sshd", l.addr(), err)
}

// authMethods returns the ways to authenticate to the host. These are the key file and password that the inventory
// gives, or if the inventory gives neither, the user's own keys.
func (l login) authMethods(ctx context.Context) (methods []ssh.AuthMethod, err error) {
	password := l.password
	if password == "" && l.passwordEnv != "" {
		password = os.Getenv(l.passwordEnv)
		if password == "" {
			return nil, errors.New("the variable that password_env names is not set")
		}
	}
	var keys []ssh.Signer
	if l.keyFile != "" {
		key, err := readKey(l.keyFile)
		if err != nil {
			return nil, err
		}
		keys = []ssh.Signer{key}
	} else if password == "" {
		usual := []string{inSSHDir("id_ed25519"), inSSHDir("id_ecdsa"), inSSHDir("id_rsa")}
		keys = slices.Concat(readableKeys(l.identityFiles), agentKeys(ctx), readableKeys(usual))
	}
	if len(keys) > 0 {
		methods = append(methods, ssh.PublicKeys(keys...))
	}
	if password != "" {
		answer := func(_, _ string, questions []string, _ []bool) ([]string, error) {
			return slices.Repeat([]string{password}, len(questions)), nil
		}
		methods = append(methods, ssh.Password(password), ssh.KeyboardInteractive(answer))
	}
	return methods, nil
}

// agentKeys returns the keys in the user's ssh-agent, or nil if no agent answers. The keys can sign until ctx ends.
func agentKeys(ctx context.Context) []ssh.Signer {
	conn, err := net.Dial("unix", os.Getenv("SSH_AUTH_SOCK"))
	if err != nil {
		return nil
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	keys, _ := agent.NewClient(conn).Signers() // If the agent fails, a key from a file may still be accepted.
	return keys
}

// readableKeys returns the private keys in some files. It skips a file that is missing or has a passphrase, because
// ssh-agent may hold that key.
func readableKeys(paths []string) (keys []ssh.Signer) {
	for _, path := range paths {
		if key, err := readKey(path); err == nil {
			keys = append(keys, key)
		}
	}
	return keys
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
