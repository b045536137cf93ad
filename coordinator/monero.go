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

// Monero describes a coordinator's wallet, and the terms on which the cluster pays. Amounts are piconero, and a
// field that is zero takes its default.
type Monero struct {
	// Wallet is the URL of this coordinator's own monero-wallet-rpc, which has the cluster's wallet open. Daemon is the
	// URL of a monerod that the operator runs.
	Wallet, Daemon string
	// DaemonTrusted declares that a daemon beyond loopback, and the network path to it, are the operator's own. On
	// mainnet any other remote daemon is refused, since a daemon that lies can have a payout made twice.
	DaemonTrusted bool
	// WalletLoginFile and DaemonLoginFile, unless empty, name files that hold USER:PASSWORD for the two servers.
	WalletLoginFile, DaemonLoginFile string
	// Network is mainnet, which is the default, stagenet, testnet or regtest. A cluster cannot change its network.
	Network string
	// Confirmations is how many blocks make a deposit or a payout final. The least is 10. The default is 30 on
	// mainnet, and 10 elsewhere.
	Confirmations int
	// PayoutInterval is the time between payouts. The default is an hour.
	PayoutInterval time.Duration
	// MinPayout is the smallest payout, by default 0.01 XMR. DailyCap is the most that is paid out in 24 hours, by
	// default 10 XMR.
	MinPayout, DailyCap uint64
	// MinStake is what a worker must have staked to get tasks. The default is nothing.
	MinStake uint64
	// UnbondingTime is the least time for which a stake stays at risk after it is unstaked. The default is a day.
	UnbondingTime time.Duration
}

// network returns the Monero network of the wallet, or "" if there is no wallet.
func (m Monero) network() xmr.Network {
	if m.Wallet == "" {
		return ""
	}
	return cmp.Or(xmr.Network(m.Network), xmr.Mainnet)
}

// payoutTerms returns those of the cluster's terms that the treasury needs.
func payoutTerms(t *assayv1.Terms) treasury.Terms {
	return treasury.Terms{
		Confirmations:  uint64(t.GetConfirmations()),
		PayoutInterval: t.GetPayoutInterval().AsDuration(),
		UnbondingTime:  t.GetUnbondingTime().AsDuration(),
		MinPayout:      t.GetMinPayout(),
		DailyCap:       t.GetDailyCap(),
		MinStake:       t.GetMinStake(),
	}
}

// check returns an error if the wallet's settings are incomplete, or unsafe for real money. secured says whether the
// cluster has TLS.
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

// open returns the coordinator's treasury, after checking that the wallet suits the money in the ledger. It does not
// connect to the wallet, because a coordinator trains whether its wallet is up or not.
func (m Monero) open(
	s *state.Store, inForce func(*state.Tx) *assayv1.Terms, log *slog.Logger,
) (_ *treasury.Treasury, err error) {
	terms := func(tx *state.Tx) treasury.Terms { return payoutTerms(inForce(tx)) }
	t := &treasury.Treasury{Config: treasury.Config{Terms: terms, State: s, Poll: 10 * time.Second, Log: log}}
	if m.Wallet == "" {
		return t, nil
	}
	if m.network() == xmr.Regtest { // on regtest, blocks are mined on demand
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
			err = errors.New("this cluster's ledger holds play money, which a wallet would pay out; " +
				"real money takes a new cluster")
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
