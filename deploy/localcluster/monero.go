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

// A local cluster's chain mines a block every blockTime, and its job owner starts with firstDeposit.
const (
	blockTime    = time.Second
	firstDeposit = 10 * xmr.One
)

// localTerms are the coordinators' flags for fees and payouts, chosen so that a person who watches sees money move.
var localTerms = []string{
	"--fee", "2", "--payout-interval", "10s", "--min-payout", "0.002", "--daily-cap", "1000", "--unbonding-time", "30s",
}

// A Chain says how to reach a local cluster's regtest chain.
type Chain struct {
	// Daemon is the address of monerod. OwnerWallet and PayeeWallet are addresses of monero-wallet-rpc. The owner's
	// wallet has mined every block, and the payees' wallet has an address for each worker and verifier.
	Daemon, OwnerWallet, PayeeWallet string
	// LoginFile holds the USER:PASSWORD that every wallet's RPC server accepts.
	LoginFile    string
	OwnerAddress string
}

// A settlement holds the regtest chain and the wallets through which a local cluster pays in Monero.
type settlement struct {
	chain        *regtest.Chain
	payees       *regtest.Wallet
	coordinators []*regtest.Wallet // The coordinators' wallets all have the same seed.
}

// startChain starts monerod on a regtest chain, with a wallet for the payees and a wallet for each coordinator.
func (l *Cluster) startChain(ctx context.Context) error {
	chain, err := regtest.Start(ctx, filepath.Join(l.config.Dir, "monero"))
	s := &settlement{chain: chain, coordinators: make([]*regtest.Wallet, l.config.Coordinators)}
	l.settlement = s
	if err != nil {
		return err
	}
	var starting errgroup.Group
	starting.Go(func() (err error) {
		s.payees, err = chain.NewWallet(ctx, "payees", "")
		return err
	})
	starting.Go(func() (err error) {
		seed := "" // The first wallet makes the seed, and the others are restored from it.
		for i := 0; err == nil && i < len(s.coordinators); i++ {
			s.coordinators[i], err = chain.NewWallet(ctx, fmt.Sprint("coordinator-", i+1), seed)
			if err == nil {
				seed, err = s.coordinators[i].Seed(ctx)
			}
		}
		return err
	})
	if err := starting.Wait(); err != nil {
		return err
	}
	l.Chain = &Chain{
		Daemon: chain.Addr, OwnerWallet: chain.Miner.Addr, PayeeWallet: s.payees.Addr,
		LoginFile: chain.LoginFile, OwnerAddress: chain.Miner.Primary,
	}
	return nil
}

// coordinatorFlags returns the flags that connect coordinator i to the chain. A nil settlement gives no flags.
func (s *settlement) coordinatorFlags(i int) []string {
	if s == nil {
		return nil
	}
	return append([]string{
		"--monero-network", "regtest", "--monero-daemon", s.chain.Addr,
		"--monero-wallet", s.coordinators[i].Addr, "--monero-wallet-login", s.chain.LoginFile,
	}, localTerms...)
}

// payeeIndex returns the index of the subaddress in the payees' wallet that belongs to peer i of a role. The index does
// not depend on the cluster's size, so a peer keeps its address when the cluster is resumed.
func payeeIndex(role string, i int) uint32 {
	if role == "verifier" {
		return uint32(2*i + 2)
	}
	return uint32(2*i + 1)
}

// fund makes a deposit from the owner's wallet, and waits until the cluster has credited the deposit. It does nothing
// if the owner's account already has money.
func (s *settlement) fund(ctx context.Context, cluster *client.Cluster) error {
	const confirmations = 10
	for sent := false; ; {
		wallet, err := client.Call(ctx, cluster, assayv1.NewWalletServiceClient, assayv1.WalletServiceClient.GetWallet,
			&assayv1.GetWalletRequest{})
		if err != nil || wallet.GetBalance() > 0 {
			return err
		}
		if sent {
			err = s.chain.Mine(ctx, 1)
		} else if wallet.GetDepositAddress() != "" {
			deposit := monero.Destination{Address: wallet.GetDepositAddress(), Amount: firstDeposit}
			if _, err := s.chain.Miner.Pay(ctx, 0, deposit); err != nil {
				return err
			}
			sent = true
			err = s.chain.Mine(ctx, confirmations)
		}
		if err != nil {
			return err
		}
		if err := wait.For(ctx, 250*time.Millisecond); err != nil {
			return err
		}
	}
}

// settle starts two goroutines that run until the cluster stops. One mines blocks, and the other calls Config.Received
// for each payout that arrives in the payees' wallet.
func (l *Cluster) settle() {
	s := l.settlement
	l.children.Go(func() { s.chain.MineEvery(l.alive, blockTime) })
	l.children.Go(func() {
		reportedHeight, err := s.payees.Refresh(l.alive)
		for err == nil && l.config.Received != nil && wait.For(l.alive, blockTime) == nil {
			height, _ := s.payees.Refresh(l.alive) // A failure gives height 0, so nothing is reported.
			transfers, _ := s.payees.Incoming(l.alive, reportedHeight-1)
			for _, t := range transfers {
				address, _ := s.payees.Address(l.alive, t.To.Minor)
				for _, p := range slices.Concat(l.Workers, l.Verifiers) {
					if p.Payout == address && t.Height >= reportedHeight && t.Height < height {
						l.config.Received(p, t.Amount, t.TxID)
					}
				}
			}
			reportedHeight = max(reportedHeight, height)
		}
	})
}
