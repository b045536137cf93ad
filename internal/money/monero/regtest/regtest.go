// Package regtest runs a private Monero chain with wallets, using the real monerod and monero-wallet-rpc. The chain is
// offline and on loopback, and its coins are worth nothing.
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

	"github.com/cenkalti/backoff/v5"

	"github.com/assay/assay/internal/money/monero"
	"github.com/assay/assay/internal/sys/disk"
	"github.com/assay/assay/internal/sys/loopback"
	"github.com/assay/assay/internal/sys/proc"
	"github.com/assay/assay/internal/sys/wait"
)

// Installed returns an error if monerod or monero-wallet-rpc is not on PATH.
func Installed() error {
	for _, program := range []string{"monerod", "monero-wallet-rpc"} {
		if _, err := exec.LookPath(program); err != nil {
			return fmt.Errorf("%s is not on PATH; it is in Debian's package monero, and at getmonero.org", program)
		}
	}
	return nil
}

// A Server is a monerod or monero-wallet-rpc process, which can be killed and then started again at the same address.
type Server struct {
	Addr string

	args  []string
	log   string
	ready func(context.Context) error
	cmd   *exec.Cmd
	ended chan struct{}
}

// Start starts the server's process, and returns once the server answers calls.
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
	go func() {
		_ = cmd.Wait() // The server's log says how it ended.
		close(ended)
	}()
	_, err = backoff.Retry(ctx, func() (any, error) {
		err := s.ready(ctx)
		if _, silent := errors.AsType[*monero.Silence](err); !silent {
			return nil, backoff.Permanent(err) // This is nil if the server is ready.
		}
		select {
		case <-ended:
			return nil, backoff.Permanent(fmt.Errorf("%s has exited; see %s", s.args[0], s.log))
		default:
			return nil, err
		}
	}, backoff.WithBackOff(backoff.NewConstantBackOff(50*time.Millisecond)), backoff.WithMaxElapsedTime(0))
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}

// Kill ends the server's process at once. Both monerod and monero-wallet-rpc recover from being killed.
func (s *Server) Kill() {
	if s.cmd != nil {
		_ = s.cmd.Process.Kill() // The process may have ended already.
		<-s.ended
	}
}

// A Chain is a private chain's daemon, and the wallets that have been started on it.
type Chain struct {
	Server
	Daemon monero.Daemon
	// Miner is the wallet that receives every block's reward.
	Miner *Wallet
	// LoginFile is the path of the file with the USER:PASSWORD that all of the chain's wallets accept.
	LoginFile string

	dir, login string
	mu         sync.Mutex
	ports      loopback.Ports
	wallets    []*Wallet
}

// reservePort reserves a loopback port until the chain stops, and returns the port's address and its number.
func (c *Chain) reservePort() (addr, port string, err error) {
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

// Start starts a new chain in dir, or resumes the chain that is there. The caller must stop the chain, even after an
// error.
func Start(ctx context.Context, dir string) (*Chain, error) {
	c := &Chain{dir: dir, LoginFile: filepath.Join(dir, "login"), login: "assay:" + rand.Text()}
	_, p2p, p2pErr := c.reservePort()
	addr, port, portErr := c.reservePort()
	dirErr := os.MkdirAll(dir, 0o700)
	loginErr := disk.WriteFile(c.LoginFile, []byte(c.login), 0o600)
	if err := errors.Join(Installed(), p2pErr, portErr, dirErr, loginErr); err != nil {
		return c, err
	}
	// By default monerod would listen on every interface, and use DNS, UPnP and update checks.
	c.Server = Server{Addr: addr, log: filepath.Join(dir, "monerod.log"), args: []string{
		"monerod", "--regtest", "--offline", "--fixed-difficulty", "1", "--keep-fakechain",
		"--data-dir", filepath.Join(dir, "chain"),
		"--no-igd", "--no-zmq", "--disable-dns-checkpoints", "--check-updates", "disabled", "--non-interactive",
		"--p2p-bind-ip", "127.0.0.1", "--p2p-bind-port", p2p,
		"--rpc-bind-ip", "127.0.0.1", "--rpc-bind-port", port, "--rpc-ssl", "disabled", "--disable-rpc-ban",
	}}
	c.ready = func(ctx context.Context) error {
		_, err := c.Daemon.Tip(ctx)
		return err
	}
	var err error
	c.Daemon.Endpoint, err = monero.NewEndpoint("the daemon", addr, "")
	if err != nil {
		return c, err
	}
	if err := c.Start(ctx); err != nil {
		return c, err
	}
	c.Miner, err = c.NewWallet(ctx, "miner", "")
	if err != nil {
		return c, err
	}
	// A block's reward is locked for 60 blocks, and a transaction needs 15 other outputs as decoys.
	const usableHeight = 80
	tip, err := c.Daemon.Tip(ctx)
	if err == nil && tip.Height < usableHeight {
		err = c.Mine(ctx, int(usableHeight-tip.Height))
	}
	return c, err
}

// Stop kills the chain's daemon and all of its wallets.
func (c *Chain) Stop() {
	for _, w := range c.wallets {
		w.Kill()
		w.Close()
	}
	c.Kill()
	if c.Daemon.Endpoint != nil {
		c.Daemon.Close()
	}
	c.ports.Release()
}

// Mine adds blocks to the chain. The new blocks include the transactions that are in the pool.
func (c *Chain) Mine(ctx context.Context, blocks int) error {
	params := monero.Params{"amount_of_blocks": blocks, "wallet_address": c.Miner.Primary}
	return c.Daemon.Call(ctx, "generateblocks", params, nil)
}

// MineEvery adds one block to the chain after each interval, until ctx ends. It skips a block if the daemon is down.
func (c *Chain) MineEvery(ctx context.Context, interval time.Duration) {
	for wait.For(ctx, interval) == nil {
		_ = c.Mine(ctx, 1)
	}
}

// A Wallet is a monero-wallet-rpc process on a private chain, with a wallet of its own.
type Wallet struct {
	Server
	monero.Wallet
	// Primary is the wallet's standard address.
	Primary string
}

// NewWallet starts a monero-wallet-rpc, and opens the wallet with this name. If there is no such wallet, NewWallet
// restores it from seed, or creates it if seed is empty. NewWallet is safe for concurrent use.
func (c *Chain) NewWallet(ctx context.Context, name, seed string) (*Wallet, error) {
	dir := filepath.Join(c.dir, name)
	addr, port, err := c.reservePort()
	if err := errors.Join(err, os.MkdirAll(dir, 0o700)); err != nil {
		return nil, err
	}
	w := &Wallet{Server: Server{Addr: addr, log: dir + ".log", args: []string{
		"monero-wallet-rpc", "--wallet-dir", dir, "--shared-ringdb-dir", filepath.Join(dir, "rings"),
		"--log-file", filepath.Join(dir, "log"),
		"--rpc-bind-ip", "127.0.0.1", "--rpc-bind-port", port, "--rpc-login", c.login, "--rpc-ssl", "disabled",
		"--no-dns", "--non-interactive",
		"--daemon-address", c.Addr, "--trusted-daemon", "--daemon-ssl", "disabled",
	}}}
	w.Endpoint, err = monero.NewEndpoint("the wallet", addr, c.LoginFile)
	if err != nil {
		return nil, err
	}
	w.ready = func(ctx context.Context) (err error) {
		method := "open_wallet"
		if _, err := os.Stat(filepath.Join(dir, "wallet.keys")); errors.Is(err, fs.ErrNotExist) {
			method = "create_wallet"
			if seed != "" {
				method = "restore_deterministic_wallet"
			}
		}
		params := monero.Params{"filename": "wallet", "language": "English", "seed": seed}
		if err := w.Call(ctx, method, params, nil); err != nil {
			return err
		}
		w.Primary, err = w.Address(ctx, 0)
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

// Pay builds and sends a transaction, as a user's wallet would. Unless unlockTime is 0, the money stays locked until
// the chain reaches that height.
func (w *Wallet) Pay(ctx context.Context, unlockTime uint64, to ...monero.Destination) (txid string, err error) {
	var r struct {
		ID string `json:"tx_hash"`
	}
	if _, err = w.Refresh(ctx); err == nil {
		err = w.Call(ctx, "transfer", monero.Params{"destinations": to, "unlock_time": unlockTime}, &r)
	}
	return r.ID, err
}
