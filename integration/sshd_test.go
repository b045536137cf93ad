//go:build unix

package integration

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"golang.org/x/crypto/ssh"

	"github.com/assay/assay/internal/sys/proc"
	"github.com/assay/assay/internal/testkit/jobtest"
)

func writeFile(t testing.TB, path, format string, args ...any) string {
	t.Helper()
	jobtest.Check(t, os.WriteFile(path, fmt.Appendf(nil, format, args...), 0o600))
	return path
}

func writeKey(t testing.TB, path string, private any) ssh.Signer {
	t.Helper()
	block, err := ssh.MarshalPrivateKey(private, "")
	jobtest.Check(t, err)
	writeFile(t, path, "%s", pem.EncodeToMemory(block))
	signer, err := ssh.NewSignerFromKey(private)
	jobtest.Check(t, err)
	return signer
}

func newKey(t testing.TB, path string) ssh.Signer {
	t.Helper()
	_, private, err := ed25519.GenerateKey(nil)
	jobtest.Check(t, err)
	return writeKey(t, path, private)
}

// startDaemon runs a server until the test ends, and waits until it listens.
func startDaemon(t testing.TB, network, addr string, cmd *exec.Cmd) {
	t.Helper()
	cmd.SysProcAttr = proc.Attributes()
	jobtest.Check(t, cmd.Start())
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	jobtest.Eventually(t, cmd.Path, func() bool {
		conn, err := net.Dial(network, addr)
		return err == nil && conn.Close() == nil
	})
}

func sshdPath(t testing.TB) string {
	t.Setenv("PATH", os.Getenv("PATH")+":/usr/sbin")
	return need(t, "sshd")
}

// startSSHD runs OpenSSH's server for the current user, with all its files in dir. The server accepts the key dir/id.
// startSSHD returns a host key, as writeSSHDFiles does.
func startSSHD(t *testing.T, dir, addr string) ssh.PublicKey {
	t.Helper()
	config := filepath.Join(dir, "sshd_config")
	cmd := exec.Command(sshdPath(t), "-D", "-E", filepath.Join(dir, "sshd.log"), "-f", config)
	if os.Getuid() == 0 {
		// An sshd that runs as root needs this empty directory, which its service would normally make.
		jobtest.Check(t, os.MkdirAll("/run/sshd", 0o755))
	}
	hostKey := writeSSHDFiles(t, dir, dir, addr)
	newKey(t, filepath.Join(dir, "id"))
	authorize(t, dir, filepath.Join(dir, "id"))
	cmd.Stderr = t.Output()
	startDaemon(t, "tcp", addr, cmd)
	return hostKey
}

// authorize has the sshd whose files are in dir accept the private key in keyFile, and no other key.
func authorize(t testing.TB, dir, keyFile string) {
	text, err := os.ReadFile(keyFile)
	jobtest.Check(t, err)
	key, err := ssh.ParsePrivateKey(text)
	jobtest.Check(t, err)
	writeFile(t, filepath.Join(dir, "authorized"), "%s", ssh.MarshalAuthorizedKey(key.PublicKey()))
}

// writeSSHDFiles writes sshd_config and two host keys to dir, for a server that sees that folder as home and allows no
// forwarding. It returns the host key that a client would not ask for first.
func writeSSHDFiles(t testing.TB, dir, home, addr string) ssh.PublicKey {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	jobtest.Check(t, err)
	newKey(t, filepath.Join(dir, "host-ed25519"))
	hostKey := writeKey(t, filepath.Join(dir, "host-ecdsa"), private)
	writeFile(t, filepath.Join(dir, "sshd_config"), `ListenAddress %s
HostKey %[2]s/host-ed25519
HostKey %[2]s/host-ecdsa
AuthorizedKeysFile %[2]s/authorized
SetEnv HOME=%[2]s
AuthenticationMethods publickey
DisableForwarding yes
PermitUserRC no
PidFile none
StrictModes no
LogLevel ERROR
`, addr, home)
	return hostKey.PublicKey()
}

// A passwordServer is an SSH server that accepts a password, which a real sshd does only for an account of the system.
// It runs commands in the directory home, and remembers what clients sent.
type passwordServer struct {
	addr, home string
	key        ssh.PublicKey

	mu                  sync.Mutex
	passwords, commands []string
}

func startPasswordServer(t testing.TB, password string) *passwordServer {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	jobtest.Check(t, err)
	s := &passwordServer{addr: listener.Addr().String(), home: t.TempDir()}
	config := &ssh.ServerConfig{PasswordCallback: func(c ssh.ConnMetadata, given []byte) (*ssh.Permissions, error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.passwords = append(s.passwords, string(given))
		if c.User() != "ada" || string(given) != password {
			return nil, errors.New("wrong")
		}
		return nil, nil
	}}
	key := newKey(t, filepath.Join(s.home, "host-key"))
	config.AddHostKey(key)
	s.key = key.PublicKey()
	var serving sync.WaitGroup
	t.Cleanup(func() { _ = listener.Close(); serving.Wait() })
	serving.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			serving.Go(func() { s.serve(conn, config) })
		}
	})
	return s
}

func (s *passwordServer) serve(conn net.Conn, config *ssh.ServerConfig) {
	_, channels, requests, err := ssh.NewServerConn(conn, config)
	if err != nil {
		return
	}
	go ssh.DiscardRequests(requests)
	for offered := range channels {
		channel, requests, err := offered.Accept()
		if err != nil {
			return
		}
		var asked struct{ Command string }
		if request := <-requests; request != nil && ssh.Unmarshal(request.Payload, &asked) == nil &&
			request.Reply(true, nil) == nil {
			s.mu.Lock()
			s.commands = append(s.commands, asked.Command)
			s.mu.Unlock()
			cmd := exec.Command("sh", "-c", "echo Welcome, says a login script; "+asked.Command)
			cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr = s.home, channel, channel, channel.Stderr()
			_ = cmd.Run() // its status is passed on
			_, _ = channel.SendRequest("exit-status", false,
				ssh.Marshal(struct{ Status uint32 }{uint32(cmd.ProcessState.ExitCode())}))
		}
		_ = channel.Close()
	}
}

func (s *passwordServer) seen() (passwords, commands []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.passwords, s.commands
}
