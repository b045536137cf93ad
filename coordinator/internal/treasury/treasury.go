// Package treasury keeps the ledger in step with a Monero wallet: it credits deposits, and makes each payout exactly
// once.
//
// A payout is built and signed, then committed through Raft, and only then sent. So whichever coordinator leads next
// sends the very same transaction, which the chain accepts only once. Nothing may be sent that was not read from the
// replicated state, and only the Monero daemon may be believed on what has become of a transaction. Nothing is built or
// sent unless the ledger has every transaction that the wallet has sent, and the wallet holds all that is owed.
// Training never waits for this package.
package treasury

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/money/monero"
	"github.com/assay/assay/internal/money/xmr"
	"github.com/assay/assay/internal/sys/wait"
)

// Terms are the operator's settings for deposits, payouts and stakes. Amounts are in piconero.
type Terms struct {
	Confirmations                 uint64
	PayoutInterval, UnbondingTime time.Duration
	MinPayout, DailyCap, MinStake uint64
}

// Config describes a treasury.
type Config struct {
	// Terms returns the terms that are in force in a view of the state.
	Terms func(*state.Tx) Terms
	// Wallet and Daemon are the clients of the Monero wallet and daemon. They have no endpoints on a coordinator that
	// was started without a wallet.
	Wallet monero.Wallet
	Daemon monero.Daemon
	State  *state.Store
	// Poll is the time between two passes, each of which compares the ledger with the chain.
	Poll time.Duration
	// Spread is how long a transaction may take to reach this coordinator's daemon from another daemon. A new leader
	// builds no payout for that long, since a ledger from an old copy cannot know of a payout that is still spreading.
	Spread time.Duration
	Log    *slog.Logger
}

// A Treasury is one coordinator's access to the cluster's wallet, whether the coordinator leads or follows.
type Treasury struct {
	Config
	// inUse is held while the wallet is in use: by a Treasurer for its whole term, or by Tend for one pass.
	inUse sync.Mutex
	// These count the batches that the payout journal is known to have, in its file and in the wallet. inUse guards
	// them.
	batchesInFile, batchesInWallet uint64
}

// Tend keeps a follower's payout journal up to date, and its wallet ready for a failover, until ctx ends.
func (t *Treasury) Tend(ctx context.Context) {
	for said := ""; wait.For(ctx, t.Poll) == nil; {
		if !t.inUse.TryLock() {
			continue
		}
		err := t.tend(ctx)
		t.inUse.Unlock()
		if now := fmt.Sprint(err); now != said && ctx.Err() == nil {
			said = now
			if err != nil {
				t.Log.Warn("this coordinator could not make payouts if it led", "cause", err)
			}
		}
	}
}

// tend is one pass of Tend.
func (t *Treasury) tend(ctx context.Context) error {
	if err := t.keepJournalFile(); err != nil || t.Wallet.Endpoint == nil {
		return err
	}
	if _, err := t.learnAddresses(ctx); err != nil {
		return err
	}
	return t.keepJournalInWallet(ctx)
}

// A Treasurer credits deposits and makes payouts during one term of leadership. Its methods are safe for concurrent
// use.
type Treasurer struct {
	*Treasury
	apply func(*replicapb.Command) error
	// stakeChanged is called with the id of each peer that has deposited to its stake.
	stakeChanged func(peer string)
	hurry        chan struct{}
	passed       wait.Signal
	termBegan    time.Time

	// Only the goroutine of Run uses these fields.
	terms      Terms                 // as of the start of the pass
	scanned    uint64                // every deposit up to this height is credited
	matched    uint64                // the ledger has all that the wallet sent up to this height
	watchedTip monero.Tip            // the last tip at which the chain had every settled transaction
	poolStays  map[string]poolStay   // by txid
	rivals     map[uint64]monero.Tip // by batch: the tip at which a rival was first seen to spend its inputs
	quietAt    uint64                // the height by which all payouts from before a restore are mined, or 0

	// mu guards the fields below, which report on the passes.
	mu        sync.Mutex
	began     time.Time // when the current pass began, or zero between passes
	last      pass
	incoming  []monero.Transfer
	unbooked  []monero.Spend     // sent by the wallet, but not in the ledger
	reversed  []state.Settlement // settled in the ledger, but not in the chain
	shortfall uint64             // what the wallet lacked when its balance was last read
	run       payoutRun
}

// A pass is the outcome of one round of the treasurer's work, in which it compares the ledger with the chain.
type pass struct {
	began  time.Time
	height uint64
	// trouble is why deposits or payouts wait.
	trouble  error
	holdings *Holdings // nil if the pass failed before it had read the wallet's balance
}

// Lead returns the Treasurer for a new term of leadership, which commits its commands through apply. The caller must
// call Run on the result.
func (t *Treasury) Lead(apply func(*replicapb.Command) error, stakeChanged func(peer string)) *Treasurer {
	return &Treasurer{
		Treasury: t, apply: apply, stakeChanged: stakeChanged, hurry: make(chan struct{}, 1), termBegan: time.Now(),
		rivals: map[uint64]monero.Tip{},
	}
}

// Run makes one pass after another until the term ends. It returns at once if the cluster has only play money.
func (t *Treasurer) Run(term context.Context) {
	if record, err := read(t.State, (*state.Tx).Treasury); record == nil && err == nil {
		return
	}
	t.inUse.Lock()
	defer t.inUse.Unlock()
	for term.Err() == nil {
		t.runPass(term)
		select {
		case <-time.After(t.Poll):
		case <-t.hurry:
		case <-term.Done():
		}
	}
}

// Hurry has the next pass begin without waiting for the poll interval.
func (t *Treasurer) Hurry() {
	select {
	case t.hurry <- struct{}{}:
	default:
	}
}

// read returns the value that get takes from a view of the state.
func read[T any](s *state.Store, get func(*state.Tx) T) (value T, err error) {
	err = s.View(func(tx *state.Tx) { value = get(tx) })
	return value, err
}

// locked calls change while it holds t.mu.
func (t *Treasurer) locked(change func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	change()
}

// errMoved means that a block came, or the state changed, during a pass. The pass must start again.
var errMoved = errors.New("the chain or the books have moved")

// hasMoved reports whether an error only means that the pass must start again.
func hasMoved(err error) bool { return errors.Is(err, errMoved) || errors.Is(err, state.ErrStale) }

// runPass makes one pass, and publishes its outcome.
func (t *Treasurer) runPass(ctx context.Context) {
	p := pass{began: time.Now(), trouble: errMoved}
	t.locked(func() { t.began = p.began })
	for tries := 0; tries < 5 && hasMoved(p.trouble); tries++ {
		p.holdings = nil
		p.trouble = t.work(ctx, &p)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	defer t.passed.Notify()
	switch {
	case ctx.Err() != nil || fmt.Sprint(p.trouble) == fmt.Sprint(t.last.trouble):
	case p.trouble != nil:
		t.Log.Warn("payments wait", "cause", p.trouble)
	default:
		t.Log.Info("payments go on")
	}
	t.last, t.began = p, time.Time{}
}

// work does one pass's work, and returns why deposits or payouts wait.
func (t *Treasurer) work(ctx context.Context, p *pass) error {
	terms, err := read(t.State, t.Terms)
	if err != nil {
		return err
	}
	t.terms = terms
	if err := cmp.Or(t.unbond(), t.repayAdvances(), t.keepJournalFile()); err != nil {
		return err
	}
	if t.Wallet.Endpoint == nil {
		return errors.New("the coordinator that leads has no wallet; start it with --monero-wallet")
	}
	tip, walletErr, err := t.catchUp(ctx, p)
	if err != nil {
		return err
	}
	unsettled, err := t.follow(ctx, tip)
	if err != nil {
		return cmp.Or(walletErr, err)
	}
	reorg := t.watchSettled(ctx, tip)
	if _, reversed := errors.AsType[reversedError](reorg); walletErr != nil || reorg != nil && !reversed {
		return cmp.Or(reorg, walletErr)
	}
	uncredited, err := t.creditDeposits(ctx, tip)
	if err != nil {
		return err
	}
	balance, holdings, err := t.weigh(ctx, p.height, uncredited, unsettled.spent)
	if err != nil {
		return err
	}
	holdings.Mismatch = reorg
	if reorg == nil {
		holdings.Mismatch = t.match(ctx, tip, unsettled)
	}
	if hasMoved(holdings.Mismatch) {
		return holdings.Mismatch
	}
	p.holdings = &holdings
	if err := cmp.Or(holdings.Mismatch, t.checkShortfall(holdings)); err != nil {
		return err
	}
	// A payout that was committed in the last pass is in both copies of the journal before it is sent.
	if err := t.keepJournalInWallet(ctx); err != nil {
		return err
	}
	if err := t.push(ctx, tip, unsettled.unmined); err != nil || len(unsettled.unmined) > 0 {
		return err
	}
	return t.payOut(ctx, balance)
}

// catchUp returns the daemon's tip, and has the wallet read the chain up to that tip. It returns the wallet's error
// separately, since payouts can still be followed through the daemon if only the wallet fails.
func (t *Treasurer) catchUp(ctx context.Context, p *pass) (tip monero.Tip, walletErr, err error) {
	walletErr = t.stockAddresses(ctx)
	tip, err = t.tip(ctx) // a wallet whose daemon is down is slow to say so
	if err != nil {
		return tip, nil, cmp.Or(walletErr, err)
	}
	if walletErr != nil {
		return tip, walletErr, nil
	}
	p.height, walletErr = t.Wallet.Refresh(ctx)
	tip, err = t.tip(ctx)
	// After a reorg, a wallet keeps the old blocks until the chain has regrown.
	if walletErr == nil && p.height != tip.Height {
		walletErr = fmt.Errorf("%w: the wallet has %d blocks, and the daemon %d", errMoved, p.height, tip.Height)
	}
	return tip, walletErr, err
}

// tip returns the daemon's newest block. It fails if the daemon is on another network, or is still synchronising.
func (t *Treasurer) tip(ctx context.Context) (monero.Tip, error) {
	tip, err := t.Daemon.Tip(ctx)
	record, readErr := read(t.State, (*state.Tx).Treasury)
	switch {
	case err != nil || readErr != nil:
		return tip, cmp.Or(err, readErr)
	case tip.Network != xmr.Network(record.GetNetwork()):
		return tip, fmt.Errorf("the daemon is on %s, and this cluster's money on %s", tip.Network, record.GetNetwork())
	case !tip.Synchronized:
		return tip, errors.New("the daemon is catching up with its network")
	}
	return tip, nil
}

// unbond commits an Unbond command for each peer whose unbonding is over.
func (t *Treasurer) unbond() error {
	peers, err := read(t.State, func(tx *state.Tx) []string { return tx.Unbonded(time.Now()) })
	for i := 0; err == nil && i < len(peers); i++ {
		err = t.apply(&replicapb.Command{Kind: &replicapb.Command_Unbond{Unbond: &replicapb.Unbond{Peer: peers[i]}}})
	}
	return err
}
