// Package monerotest gives tests a real regtest chain, the payee's view of it, and a way to break
// the calls to it. It is for tests only.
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

var shared struct {
	sync.Once
	dir   string
	chain *regtest.Chain
	err   error
}

func startShared() {
	if shared.dir, shared.err = os.MkdirTemp("", "assay-regtest-*"); shared.err == nil {
		shared.chain, shared.err = regtest.Start(context.Background(), shared.dir)
	}
}

// A Chain is the one that a package's tests share, one at a time. A failure ends the test.
type Chain struct {
	*regtest.Chain
	t *testing.T
}

// Start returns the chain, or skips the test. Have TestMain call Stop.
func Start(t *testing.T) Chain {
	t.Helper()
	if testing.Short() {
		t.Skip("it runs a Monero chain")
	} else if regtest.Installed() != nil {
		jobtest.Lacking(t, "monerod, with monero-wallet-rpc,")
	}
	shared.Do(startShared)
	jobtest.Check(t, shared.err)
	return Chain{shared.chain, t}
}

// Stop ends the chain, if one was started.
func Stop() {
	if shared.chain != nil {
		shared.chain.Stop()
		_ = os.RemoveAll(shared.dir)
	}
}

// Blocks mines so many, of which the first takes in all that has been sent.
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

// Reorganize drops the last blocks, and all that was in them or in the pool.
func (c Chain) Reorganize(blocks int) {
	c.t.Helper()
	jobtest.Check(c.t, c.Daemon.Post(c.t.Context(), "pop_blocks", monero.Params{"nblocks": blocks}, new(any)))
	jobtest.Check(c.t, c.Daemon.Call(c.t.Context(), "flush_txpool", nil, nil))
}

// catchUp tries again, since a wallet fails once when its daemon has been restarted.
func catchUp(t *testing.T, w *regtest.Wallet) {
	t.Helper()
	jobtest.Eventually(t, "a wallet's refresh", func() bool { _, err := w.Refresh(t.Context()); return err == nil })
}

// Send pays from the miner's wallet.
func (c Chain) Send(to ...monero.Destination) {
	c.t.Helper()
	catchUp(c.t, c.Miner)
	_, err := c.Miner.Pay(c.t.Context(), 0, to...)
	jobtest.Check(c.t, err)
}

// A Wallet lasts as long as its test.
type Wallet struct {
	*regtest.Wallet
	t *testing.T
}

// Wallets makes so many, each from the seed unless that is empty.
func (c Chain) Wallets(n int, seed string) []Wallet {
	c.t.Helper()
	wallets, errs := make([]Wallet, n), make([]error, n)
	var making sync.WaitGroup
	for i := range wallets {
		making.Go(func() {
			wallets[i].t = c.t
			if wallets[i].Wallet, errs[i] = c.NewWallet(c.t.Context(), rand.Text(), seed); wallets[i].Wallet != nil {
				c.t.Cleanup(wallets[i].Kill)
			}
		})
	}
	making.Wait()
	jobtest.Check(c.t, errors.Join(errs...))
	return wallets
}

// Words returns the wallet's seed.
func (w Wallet) Words() string {
	w.t.Helper()
	seed, err := w.Seed(w.t.Context())
	jobtest.Check(w.t, err)
	return seed
}

// At returns the address with this index.
func (w Wallet) At(index int) string {
	w.t.Helper()
	address, err := w.Address(w.t.Context(), uint32(index))
	jobtest.Check(w.t, err)
	return address
}

// Received returns what each transaction, in a block or in the pool, has sent to each address.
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

// Proved returns what a proof of payment shows. The wallet need not be the payee's.
func (w Wallet) Proved(txid, key, address string) uint64 {
	w.t.Helper()
	var r struct{ Received uint64 }
	jobtest.Check(w.t, w.Call(w.t.Context(), "check_tx_key", monero.Params{"txid": txid, "tx_key": key, "address": address}, &r))
	return r.Received
}

// Proxy returns the address of a server that passes calls on, and needs no login. It asks lose
// before each call goes on, and again when it has been answered. If that reports true, it hangs up.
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
		if call := cmp.Or(method, path); err != nil || lose(call, false) || to.Post(context.WithoutCancel(r.Context()), path, params, &reply) != nil || lose(call, true) {
			panic(http.ErrAbortHandler)
		}
		_, _ = w.Write(reply) // the caller may be dead
	}))
	t.Cleanup(server.Close)
	return server.URL
}
