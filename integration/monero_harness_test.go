//go:build unix

package integration

import (
	"encoding/json"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/assay/assay/internal/money/monero"
	"github.com/assay/assay/internal/money/xmr"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/testkit/monerotest"
)

// An amount is a sum in piconero, decoded from the commands' JSON output.
type amount uint64

func (a *amount) UnmarshalText(text []byte) error {
	n, err := strconv.ParseUint(string(text), 10, 64)
	*a = amount(n)
	return err
}

type payout struct {
	State, Account, Address, TxID string
	TxKey                         string `json:"tx_key"`
	Amount, Fee                   amount
}

type treasury struct {
	HoldUp string `json:"hold_up"`
}

type wallet struct {
	Balance, Withdrawing, Stake amount
	DepositAddress              string `json:"deposit_address"`
	WhyUnpaid                   string `json:"why_unpaid"`
}

// A fault is a failure to inject into a wallet's RPC calls. It happens once, at the first call that it matches.
type fault struct {
	call     string
	answered bool
	kill     bool // the coordinator that made the call, and its wallet; or else only the reply is lost
	struck   chan int
}

// A bank is a test cluster that handles Monero: three coordinators, each with its own wallet from one seed.
type bank struct {
	*dev
	monerotest.Chain
	t        *testing.T
	wallets  []monerotest.Wallet
	commands [][]string
	running  [3]atomic.Pointer[exec.Cmd]
	fault    atomic.Pointer[fault]
	hold     sync.RWMutex // keeps all calls to Monero waiting
}

func newBank(t *testing.T, flags ...string) *bank {
	b := &bank{dev: &dev{t: t}, Chain: monerotest.Start(t), t: t}
	b.wallets = b.Wallets(1, "")
	b.wallets = append(b.wallets, b.Wallets(2, b.wallets[0].Words())...)
	addrs, commands := handMade(t, 0, 0)
	for i, command := range commands {
		lose := func(call string, answered bool) bool {
			b.hold.RLock()
			defer b.hold.RUnlock()
			f := b.fault.Load()
			if f == nil || f.call != call || f.answered != answered || !b.fault.CompareAndSwap(f, nil) {
				return false
			} else if f.kill {
				_ = b.running[i].Load().Process.Signal(syscall.SIGKILL)
				b.wallets[i].Kill()
			}
			f.struck <- i
			return true
		}
		b.commands = append(b.commands, slices.Concat(command, flags, []string{
			"--price", "5", "--payout-interval", "1ms", "--monero-network", "regtest",
			"--monero-wallet", monerotest.Proxy(t, b.wallets[i].Endpoint, lose), "--monero-daemon",
			monerotest.Proxy(t, b.Daemon.Endpoint, lose),
		}))
		b.Coordinators = append(b.Coordinators, member{Addr: addrs[i]})
	}
	for i := range commands {
		b.startCoordinator(i)
	}
	jobtest.Eventually(t, "a deposit address", func() bool {
		out, _ := exec.Command(program, b.on("wallet", "--json")...).Output()
		return strings.Contains(string(out), `"deposit_address":"8`)
	})
	return b
}

func (b *bank) startCoordinator(i int) {
	cmd, _ := start(b.t, b.commands[i]...)
	b.running[i].Store(cmd)
}

func (b *bank) do(args ...string) {
	b.t.Helper()
	output(b.t, exec.Command(program, b.on(args...)...))
}

// refused runs a command that must exit with the given status and print the text in want.
func (b *bank) refused(status int, want string, args ...string) {
	b.t.Helper()
	cmd := exec.Command(program, b.on(args...)...)
	if out, _ := cmd.CombinedOutput(); cmd.ProcessState.ExitCode() != status || !strings.Contains(string(out), want) {
		b.t.Errorf("%v: %v: %s, want %s", args, cmd.ProcessState, out, want)
	}
}

func (b *bank) wallet(flags ...string) wallet {
	return assay[wallet](b.t, b.on(append([]string{"wallet"}, flags...)...)...)
}

func (b *bank) payouts() []payout {
	return assay[struct{ Payouts []payout }](b.t, b.on("payouts", "list")...).Payouts
}

// mineUntil mines blocks on the private chain until done returns true.
func (b *bank) mineUntil(what string, done func() bool) {
	b.t.Helper()
	jobtest.Eventually(b.t, what, func() bool {
		if done() {
			return true
		}
		b.Blocks(2)
		_, _ = exec.Command(program, b.on("ledger", "check")...).Output() // it returns once the leader has seen them
		return false
	})
}

// deposit sends two outputs of one XMR to the owner's deposit address, and pays the other destinations in the same
// transaction.
func (b *bank) deposit(others ...monero.Destination) {
	own := monero.Destination{Address: b.wallet().DepositAddress, Amount: xmr.One}
	b.Send(append(others, own, own)...)
	b.Blocks(10)
	b.mineUntil("the deposit", func() bool { return b.wallet().Balance == 2*xmr.One })
}

// settle waits until at least the given number of payouts exist and all are confirmed, and returns the payouts.
func (b *bank) settle(least int) (payouts []payout) {
	b.t.Helper()
	b.mineUntil("the payouts", func() bool {
		payouts = b.payouts()
		return len(payouts) >= least && !slices.ContainsFunc(payouts, func(p payout) bool {
			return p.State != "confirmed"
		})
	})
	return payouts
}

// checkBooks fails the test unless all three replicas have the same ledger, and the wallet holds exactly what the
// ledger owes.
func (b *bank) checkBooks() {
	b.t.Helper()
	var books struct {
		Owed, Held amount
		Balanced   bool
		Problems   []string
		Replicas   int  `json:"agreeing_replicas"`
		Checked    bool `json:"wallet_checked"`
	}
	jobtest.Eventually(b.t, "a whole check", func() bool {
		// The command also exits with status 1 while a wallet that has just started is not ready.
		out, _ := exec.Command(program, b.on("ledger", "check", "--json")...).Output()
		jobtest.Check(b.t, json.Unmarshal(out, &books))
		return books.Checked && books.Replicas == 3
	})
	if !books.Balanced || books.Owed != books.Held {
		b.t.Errorf("%+v", books)
	}
}
