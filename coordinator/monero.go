package coordinator

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/coordinator/internal/treasury"
	"github.com/assay/assay/internal/money/monero"
	"github.com/assay/assay/internal/money/xmr"
	"github.com/assay/assay/internal/sys/usererr"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// Monero is a coordinator's wallet, and the terms of payment.
// Amounts are piconero, and zero stands for a default.
type Monero struct {
	// Wallet is the URL of its own monero-wallet-rpc, with the cluster's wallet open, and Daemon that
	// of a monerod which the operator runs.
	Wallet, Daemon string
	// DaemonTrusted declares a daemon beyond loopback, and the way to it, to be the operator's own. Mainnet
	// refuses any other, since a daemon that lies can have a payout made twice.
	DaemonTrusted bool
	// The login files, unless empty, hold USER:PASSWORD.
	WalletLoginFile, DaemonLoginFile string
	// Network is mainnet, which is the default, stagenet, testnet or regtest. A cluster keeps its first.
	Network string
	// Confirmations makes a deposit or a payout final. The least is 10. The default is 30 on mainnet, and
	// 10 elsewhere.
	Confirmations int
	// PayoutInterval defaults to an hour.
	PayoutInterval time.Duration
	// MinPayout defaults to 0.01 XMR, and DailyCap, the most that is paid in 24 hours, to 10.
	MinPayout, DailyCap uint64
	// MinStake is what a worker must have staked to get tasks. The default is nothing.
	MinStake uint64
	// UnbondingTime is how long an unstaking takes at least. The default is a day.
	UnbondingTime time.Duration
}

// network is empty without a wallet.
func (m Monero) network() xmr.Network {
	if m.Wallet == "" {
		return ""
	}
	return cmp.Or(xmr.Network(m.Network), xmr.Mainnet)
}

func payoutTerms(t *assayv1.Terms) treasury.Terms {
	return treasury.Terms{
		Confirmations:  uint64(t.GetConfirmations()),
		PayoutInterval: t.GetPayoutInterval().AsDuration(), UnbondingTime: t.GetUnbondingTime().AsDuration(),
		MinPayout: t.GetMinPayout(), DailyCap: t.GetDailyCap(), MinStake: t.GetMinStake(),
	}
}

func (m Monero) check(secured bool) error {
	switch {
	case (m.Wallet == "") != (m.Daemon == ""):
		return errors.New("real money takes both a wallet and a daemon")
	case m.Wallet != "" && !m.network().Known():
		return fmt.Errorf("the Monero network is %q, and must be mainnet, stagenet, testnet or regtest", m.Network)
	case m.network() == xmr.Mainnet && !secured:
		return errors.New("without credentials, any program on this machine could withdraw the money; " + initHint)
	case m.network() == xmr.Mainnet && !m.DaemonTrusted && monero.Remote(m.Daemon):
		return errors.New("the Monero daemon is not on loopback, and one that lies can have a payout made twice; " +
			"run monerod on this host, or give --monero-daemon-trusted if that host and the way to it are yours")
	}
	return nil
}

// open does not connect: a coordinator trains whether its wallet is up or not.
func (m Monero) open(s *state.Store, inForce func(*state.Tx) *assayv1.Terms, log *slog.Logger) (_ *treasury.Treasury, err error) {
	terms := func(tx *state.Tx) treasury.Terms { return payoutTerms(inForce(tx)) }
	t := &treasury.Treasury{Config: treasury.Config{Terms: terms, State: s, Poll: 10 * time.Second, Log: log}}
	if m.Wallet == "" {
		return t, nil
	}
	if m.network() == xmr.Regtest { // where blocks come on demand
		t.Poll = 250 * time.Millisecond
	} else {
		t.Spread = 5 * time.Minute
	}
	var walletErr, daemonErr error
	t.Wallet.Endpoint, walletErr = monero.NewEndpoint("the wallet", m.Wallet, m.WalletLoginFile)
	t.Daemon.Endpoint, daemonErr = monero.NewEndpoint("the daemon", m.Daemon, m.DaemonLoginFile)
	failure := s.View(func(tx *state.Tx) {
		if network := xmr.Network(tx.Treasury().GetNetwork()); network != "" && network != m.network() {
			err = fmt.Errorf("this cluster's money is on %s, and cannot move to %s", network, m.network())
		} else if tx.HasPlayMoney() {
			err = errors.New("this cluster's ledger holds play money, which a wallet would pay out; real money takes a new cluster")
		}
	})
	return t, cmp.Or(failure, usererr.Wrap(cmp.Or(walletErr, daemonErr, err)))
}

func closeTreasury(t *treasury.Treasury) {
	if t.Wallet.Endpoint != nil {
		t.Wallet.Close()
		t.Daemon.Close()
	}
}
