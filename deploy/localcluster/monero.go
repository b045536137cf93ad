package localcluster

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/assay/assay/internal/money/monero"
	"github.com/assay/assay/internal/money/monero/regtest"
	"github.com/assay/assay/internal/money/xmr"
	"github.com/assay/assay/internal/sys/wait"
	"github.com/assay/assay/internal/wire/client"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// The chain of a local cluster is quick, and its terms suit one who is watching.
const (
	blockTime    = time.Second
	firstDeposit = 10 * xmr.One
)

var localTerms = []string{"--fee", "2", "--payout-interval", "10s", "--min-payout", "0.002", "--daily-cap", "1000", "--unbonding-time", "30s"}

// A Chain says how to reach a local cluster's regtest chain.
type Chain struct {
	// Daemon is monerod's address. The other two are those of monero-wallet-rpc: the owner's wallet
	// has mined every block, and the payees' has an address for each worker and verifier.
	Daemon, OwnerWallet, PayeeWallet string
	// LoginFile holds USER:PASSWORD for every wallet.
	LoginFile    string
	OwnerAddress string
}

type settlement struct {
	chain        *regtest.Chain
	payees       *regtest.Wallet
	coordinators []*regtest.Wallet // all from one seed
}

func (l *Cluster) startChain(ctx context.Context) (err error) {
	s := &settlement{coordinators: make([]*regtest.Wallet, l.config.Coordinators)}
	l.settlement = s
	if s.chain, err = regtest.Start(ctx, filepath.Join(l.config.Dir, "monero")); err != nil {
		return err
	}
	var starting errgroup.Group
	starting.Go(func() (err error) { s.payees, err = s.chain.NewWallet(ctx, "payees", ""); return err })
	starting.Go(func() (err error) {
		seed := ""
		for i := 0; err == nil && i < len(s.coordinators); i++ {
			if s.coordinators[i], err = s.chain.NewWallet(ctx, fmt.Sprint("coordinator-", i+1), seed); err == nil {
				seed, err = s.coordinators[i].Seed(ctx)
			}
		}
		return err
	})
	if err := starting.Wait(); err != nil {
		return err
	}
	l.Chain = &Chain{s.chain.Addr, s.chain.Miner.Addr, s.payees.Addr, s.chain.LoginFile, s.chain.Miner.Primary}
	return nil
}

func (s *settlement) coordinatorFlags(i int) []string {
	if s == nil {
		return nil
	}
	return append([]string{
		"--monero-network", "regtest", "--monero-daemon", s.chain.Addr, "--monero-wallet", s.coordinators[i].Addr, "--monero-wallet-login", s.chain.LoginFile,
	}, localTerms...)
}

// payeeIndex is the same each time that a cluster is resumed.
func payeeIndex(role string, i int) uint32 {
	if role == "verifier" {
		return uint32(2*i + 2)
	}
	return uint32(2*i + 1)
}

// fund has the owner's wallet make a deposit, unless the account has money, and waits until it is credited.
func (s *settlement) fund(ctx context.Context, cluster *client.Cluster) error {
	const confirmations = 10
	for sent := false; ; {
		w, err := client.Call(ctx, cluster, assayv1.NewWalletServiceClient, assayv1.WalletServiceClient.GetWallet, &assayv1.GetWalletRequest{})
		if err != nil || w.GetBalance() > 0 {
			return err
		}
		if !sent && w.GetDepositAddress() != "" {
			if _, err := s.chain.Miner.Pay(ctx, 0, monero.Destination{Address: w.GetDepositAddress(), Amount: firstDeposit}); err != nil {
				return err
			}
			sent, err = true, s.chain.Mine(ctx, confirmations)
		} else if sent {
			err = s.chain.Mine(ctx, 1)
		}
		if err != nil {
			return err
		} else if err := wait.For(ctx, 250*time.Millisecond); err != nil {
			return err
		}
	}
}

// settle mines, and tells of what arrives in the payees' wallet, until the cluster stops.
func (l *Cluster) settle() {
	s := l.settlement
	l.children.Go(func() { s.chain.MineEvery(l.alive, blockTime) })
	l.children.Go(func() {
		told, err := s.payees.Refresh(l.alive)
		for err == nil && l.config.Received != nil && wait.For(l.alive, blockTime) == nil {
			height, _ := s.payees.Refresh(l.alive) // after a failure there is nothing new
			transfers, _ := s.payees.Incoming(l.alive, told-1)
			for _, t := range transfers {
				address, _ := s.payees.Address(l.alive, t.To.Minor)
				for _, p := range slices.Concat(l.Workers, l.Verifiers) {
					if p.Payout == address && t.Height >= told && t.Height < height {
						l.config.Received(p, t.Amount, t.TxID)
					}
				}
			}
			told = max(told, height)
		}
	})
}
