// Package regtest runs a Monero chain of its own, with wallets, from the real monerod and
// monero-wallet-rpc. It is offline and on loopback, and its coins are worth nothing.
package regtest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"time"

	"github.com/assay/assay/internal/money/monero"
	"github.com/assay/assay/internal/sys/disk"
	"github.com/assay/assay/internal/sys/loopback"
	"github.com/assay/assay/internal/sys/proc"
	"github.com/assay/assay/internal/sys/wait"
)

// Installed says which of the two programs is missing, or is nil.
func Installed() error {
	for _, program := range []string{"monerod", "monero-wallet-rpc"} {
		if _, err := exec.LookPath(program); err != nil {
			return fmt.Errorf("%s is not on PATH; it is in Debian's package monero, and at getmonero.org", program)
		}
	}
	return nil
}

// A Server is a process that can be killed, and started again at the same address.
type Server struct {
	Addr string

	args  []string
	log   string
	ready func(context.Context) error
	cmd   *exec.Cmd
	ended chan struct{}
}

// Start returns once the server answers.
func (s *Server) Start(ctx context.Context) error {
	log, err := os.OpenFile(s.log, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	cmd, ended := exec.Command(s.args[0], s.args[1:]...), make(chan struct{})
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = log, log, proc.Attributes()
	if err := errors.Join(cmd.Start(), log.Close()); err != nil {
		return err
	}
	s.cmd, s.ended = cmd, ended
	go func() { _ = cmd.Wait(); close(ended) }() // its log says how it ended
	for {
		err := s.ready(ctx)
		if _, silent := errors.AsType[*monero.Silence](err); !silent {
			return err
		}
		select {
		case <-ended:
			return fmt.Errorf("%s has exited; see %s", s.args[0], s.log)
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(50 * time.Millisecond):
		}
	}
}

// Kill ends the server at once. Both programs recover from that.
func (s *Server) Kill() {
	if s.cmd != nil {
		_ = s.cmd.Process.Kill() // it may have ended
		<-s.ended
	}
}

// A Chain is a daemon, and the wallets that have been started on it.
type Chain struct {
	Server
	Daemon monero.Daemon
	// Miner has every block's reward.
	Miner *Wallet
	// LoginFile is that of all wallets.
	LoginFile string

	dir, login string
	mu         sync.Mutex
	ports      loopback.Ports
	wallets    []*Wallet
}

func (c *Chain) reserve() (addr, port string, err error) {
	reserved, err := loopback.Reserve(1, 0)
	if err != nil {
		return "", "", err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ports, addr = append(c.ports, reserved...), reserved.Addrs()[0]
	_, port, err = net.SplitHostPort(addr)
	return addr, port, err
}

// Start runs the chain in dir, or goes on with the one there. Stop it, even after an error.
func Start(ctx context.Context, dir string) (*Chain, error) {
	c := &Chain{dir: dir, LoginFile: filepath.Join(dir, "login"), login: "assay:" + rand.Text()}
	_, p2p, p2pErr := c.reserve()
	addr, port, portErr := c.reserve()
	if err := errors.Join(Installed(), p2pErr, portErr, os.MkdirAll(dir, 0o700), disk.WriteFile(c.LoginFile, []byte(c.login), 0o600)); err != nil {
		return c, err
	}
	// By default it would listen on every interface, and use DNS, UPnP and update checks.
	c.Server = Server{Addr: addr, log: filepath.Join(dir, "monerod.log"), args: []string{
		"monerod", "--regtest", "--offline", "--fixed-difficulty", "1", "--keep-fakechain", "--data-dir", filepath.Join(dir, "chain"),
		"--no-igd", "--no-zmq", "--disable-dns-checkpoints", "--check-updates", "disabled", "--non-interactive",
		"--p2p-bind-ip", "127.0.0.1", "--p2p-bind-port", p2p, "--rpc-bind-ip", "127.0.0.1", "--rpc-bind-port", port, "--rpc-ssl", "disabled", "--disable-rpc-ban",
	}}
	c.ready = func(ctx context.Context) error { _, err := c.Daemon.Tip(ctx); return err }
	var err error
	if c.Daemon.Endpoint, err = monero.NewEndpoint("the daemon", addr, ""); err != nil {
		return c, err
	} else if err := c.Start(ctx); err != nil {
		return c, err
	} else if c.Miner, err = c.NewWallet(ctx, "miner", ""); err != nil {
		return c, err
	}
	// A reward is locked for 60 blocks, and a transaction needs 15 others as decoys.
	const usableHeight = 80
	tip, err := c.Daemon.Tip(ctx)
	if err == nil && tip.Height < usableHeight {
		err = c.Mine(ctx, int(usableHeight-tip.Height))
	}
	return c, err
}

// Stop ends every process.
func (c *Chain) Stop() {
	for _, w := range c.wallets {
		w.Kill()
		w.Close()
	}
	if c.Kill(); c.Daemon.Endpoint != nil {
		c.Daemon.Close()
	}
	c.ports.Release()
}

// Mine adds blocks, which take in what is in the pool.
func (c *Chain) Mine(ctx context.Context, blocks int) error {
	return c.Daemon.Call(ctx, "generateblocks", monero.Params{"amount_of_blocks": blocks, "wallet_address": c.Miner.Primary}, nil)
}

// MineEvery adds a block at each interval, until ctx ends. A daemon that is down gets none.
func (c *Chain) MineEvery(ctx context.Context, interval time.Duration) {
	for wait.For(ctx, interval) == nil {
		_ = c.Mine(ctx, 1)
	}
}

// A Wallet is a monero-wallet-rpc with a wallet of its own.
type Wallet struct {
	Server
	monero.Wallet
	// Primary is its standard address.
	Primary string
}

// NewWallet opens the wallet of this name. If there is none it makes one: from the seed, unless
// that is empty. It is safe for concurrent use.
func (c *Chain) NewWallet(ctx context.Context, name, seed string) (*Wallet, error) {
	dir := filepath.Join(c.dir, name)
	addr, port, err := c.reserve()
	if err = errors.Join(err, os.MkdirAll(dir, 0o700)); err != nil {
		return nil, err
	}
	w := &Wallet{Server: Server{Addr: addr, log: dir + ".log", args: []string{
		"monero-wallet-rpc", "--wallet-dir", dir, "--shared-ringdb-dir", filepath.Join(dir, "rings"), "--log-file", filepath.Join(dir, "log"),
		"--rpc-bind-ip", "127.0.0.1", "--rpc-bind-port", port, "--rpc-login", c.login, "--rpc-ssl", "disabled", "--no-dns", "--non-interactive",
		"--daemon-address", c.Addr, "--trusted-daemon", "--daemon-ssl", "disabled",
	}}}
	if w.Endpoint, err = monero.NewEndpoint("the wallet", addr, c.LoginFile); err != nil {
		return nil, err
	}
	w.ready = func(ctx context.Context) (err error) {
		method := "open_wallet"
		if _, err := os.Stat(filepath.Join(dir, "wallet.keys")); errors.Is(err, fs.ErrNotExist) {
			if method = "create_wallet"; seed != "" {
				method = "restore_deterministic_wallet"
			}
		}
		if err = w.Call(ctx, method, monero.Params{"filename": "wallet", "language": "English", "seed": seed}, nil); err == nil {
			w.Primary, err = w.Address(ctx, 0)
		}
		return err
	}
	c.mu.Lock()
	c.wallets = append(c.wallets, w)
	c.mu.Unlock()
	return w, w.Start(ctx)
}

// Seed returns the words from which the wallet can be restored.
func (w *Wallet) Seed(ctx context.Context) (string, error) {
	var r struct{ Key string }
	err := w.Call(ctx, "query_key", monero.Params{"key_type": "mnemonic"}, &r)
	return r.Key, err
}

// Pay sends a transaction, as a user would. Unless unlockTime is 0, it is a height.
func (w *Wallet) Pay(ctx context.Context, unlockTime uint64, to ...monero.Destination) (txid string, err error) {
	var r struct {
		ID string `json:"tx_hash"`
	}
	if _, err = w.Refresh(ctx); err == nil {
		err = w.Call(ctx, "transfer", monero.Params{"destinations": to, "unlock_time": unlockTime}, &r)
	}
	return r.ID, err
}
