// Package monerotest gives tests a real Monero chain in regtest mode, wallets on that chain, and a proxy that can drop
// RPC calls.
package monerotest

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/assay/assay/internal/money/monero"
	"github.com/assay/assay/internal/money/monero/regtest"
	"github.com/assay/assay/internal/testkit/jobtest"
)

// shared holds the one regtest chain that all tests in a process use.
var shared struct {
	once  sync.Once
	dir   string
	chain *regtest.Chain
	err   error
}

func startShared() {
	shared.dir, shared.err = os.MkdirTemp("", "assay-regtest-*")
	if shared.err == nil {
		shared.chain, shared.err = regtest.Start(context.Background(), shared.dir)
	}
}

// A Chain is one test's handle on the regtest chain that the package's tests share, one test at a time. An error in any
// of its methods fails the test.
type Chain struct {
	*regtest.Chain
	t *testing.T
}

// Start returns the shared regtest chain, and starts it on the first call. Without Monero's programs, or under -short,
// Start skips the test. The package's TestMain must call Stop.
func Start(t *testing.T) Chain {
	t.Helper()
	if testing.Short() {
		t.Skip("it runs a Monero chain")
	} else if regtest.Installed() != nil {
		jobtest.Lacking(t, "monerod, with monero-wallet-rpc,")
	}
	shared.once.Do(startShared)
	jobtest.Check(t, shared.err)
	return Chain{shared.chain, t}
}

// Stop shuts down the shared regtest chain, if a test started it, and deletes its files.
func Stop() {
	if shared.chain != nil {
		shared.chain.Stop()
		_ = os.RemoveAll(shared.dir)
	}
}

// Blocks mines n blocks. The first block includes every transaction that has been sent so far.
func (c Chain) Blocks(n int) {
	c.t.Helper()
	// The daemon mines no transaction before it has relayed it, which it does after answering the sender.
	jobtest.Eventually(c.t, "the relaying of the pool", func() bool {
		var r struct {
			Stats struct {
				NotRelayed int `json:"num_not_relayed"`
			} `json:"pool_stats"`
		}
		jobtest.Check(c.t, c.Daemon.Post(c.t.Context(), "get_transaction_pool_stats", monero.Params{}, &r))
		return r.Stats.NotRelayed == 0
	})
	jobtest.Check(c.t, c.Mine(c.t.Context(), n))
}

// Reorganize drops the given number of blocks from the end of the chain. The transactions in those blocks and in the
// pool are dropped too.
func (c Chain) Reorganize(blocks int) {
	c.t.Helper()
	jobtest.Check(c.t, c.Daemon.Post(c.t.Context(), "pop_blocks", monero.Params{"nblocks": blocks}, new(any)))
	jobtest.Check(c.t, c.Daemon.Call(c.t.Context(), "flush_txpool", nil, nil))
}

// catchUp refreshes a wallet from the chain. It retries, because a wallet's first refresh fails after its daemon has
// been restarted.
func catchUp(t *testing.T, w *regtest.Wallet) {
	t.Helper()
	jobtest.Eventually(t, "a wallet's refresh", func() bool { _, err := w.Refresh(t.Context()); return err == nil })
}

// Send pays the destinations from the miner's wallet, in one transaction.
func (c Chain) Send(to ...monero.Destination) {
	c.t.Helper()
	catchUp(c.t, c.Miner)
	_, err := c.Miner.Pay(c.t.Context(), 0, to...)
	jobtest.Check(c.t, err)
}

// A Wallet is a Monero wallet on the regtest chain. Its process is killed when the test ends.
type Wallet struct {
	*regtest.Wallet
	t *testing.T
}

// Wallets creates n wallets. Each is restored from the mnemonic seed, or gets new keys if seed is empty.
func (c Chain) Wallets(n int, seed string) []Wallet {
	c.t.Helper()
	wallets, errs := make([]Wallet, n), make([]error, n)
	var making sync.WaitGroup
	for i := range wallets {
		making.Go(func() {
			wallets[i].t = c.t
			wallets[i].Wallet, errs[i] = c.NewWallet(c.t.Context(), rand.Text(), seed)
			if wallets[i].Wallet != nil {
				c.t.Cleanup(wallets[i].Kill)
			}
		})
	}
	making.Wait()
	jobtest.Check(c.t, errors.Join(errs...))
	return wallets
}

// Words returns the wallet's mnemonic seed.
func (w Wallet) Words() string {
	w.t.Helper()
	seed, err := w.Seed(w.t.Context())
	jobtest.Check(w.t, err)
	return seed
}

// At returns the wallet's subaddress with the given index.
func (w Wallet) At(index int) string {
	w.t.Helper()
	address, err := w.Address(w.t.Context(), uint32(index))
	jobtest.Check(w.t, err)
	return address
}

// Received returns, for each of the wallet's addresses, the amount of every transfer to it. Transfers that are still in
// the pool are included.
func (w Wallet) Received() map[string][]uint64 {
	w.t.Helper()
	catchUp(w.t, w.Wallet)
	transfers, err := w.Incoming(w.t.Context(), 0)
	jobtest.Check(w.t, err)
	received := map[string][]uint64{}
	for _, t := range transfers {
		address := w.At(int(t.To.Minor))
		received[address] = append(received[address], t.Amount)
	}
	return received
}

// Proved returns the amount that a transaction paid to an address, as proved by the transaction's key. The wallet need
// not own the address.
func (w Wallet) Proved(txid, key, address string) uint64 {
	w.t.Helper()
	var r struct{ Received uint64 }
	params := monero.Params{"txid": txid, "tx_key": key, "address": address}
	jobtest.Check(w.t, w.Call(w.t.Context(), "check_tx_key", params, &r))
	return r.Received
}

// Proxy starts a server that needs no login and forwards RPC calls to a Monero endpoint, and returns the server's URL.
// The server calls lose before it forwards a call, and again once the call has been answered. If lose reports true, the
// server drops the connection.
func Proxy(t *testing.T, to *monero.Endpoint, lose func(call string, answered bool) bool) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var (
			params monero.Params
			reply  json.RawMessage
		)
		path, body := strings.TrimPrefix(r.URL.Path, "/"), json.NewDecoder(r.Body)
		body.UseNumber()
		err := body.Decode(&params)
		method, _ := params["method"].(string)
		call := cmp.Or(method, path)
		if err != nil || lose(call, false) {
			panic(http.ErrAbortHandler)
		}
		err = to.Post(context.WithoutCancel(r.Context()), path, params, &reply)
		if err != nil || lose(call, true) {
			panic(http.ErrAbortHandler)
		}
		_, _ = w.Write(reply) // The test may have killed the caller.
	}))
	t.Cleanup(server.Close)
	return server.URL
}
