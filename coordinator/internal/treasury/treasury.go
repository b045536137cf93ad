// Package treasury keeps the ledger in step with a Monero wallet: it credits deposits, and makes
// payouts exactly once.
//
// A payout is built and signed, then committed through Raft, and only then sent. So whichever
// coordinator leads next sends the very same transaction, and the chain takes that once. Nothing
// may be sent that was not read from the replicated state, and only the daemon may be believed
// on what has become of it. Nothing is sent or built unless the books have all that the wallet has
// sent, and the wallet holds all that is owed. Training never waits for this package.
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

// Terms are the operator's. Amounts are piconero.
type Terms struct {
	Confirmations                 uint64
	PayoutInterval, UnbondingTime time.Duration
	MinPayout, DailyCap, MinStake uint64
}

// Config describes a treasury.
type Config struct {
	// Terms returns the terms that are in force in a view of the state.
	Terms func(*state.Tx) Terms
	// Wallet and Daemon have no endpoints on a coordinator that was given none.
	Wallet monero.Wallet
	Daemon monero.Daemon
	State  *state.Store
	// Poll is the time between two looks at the chain.
	Poll time.Duration
	// Spread is how long a transaction may take to reach the daemon from another. A term builds no payout before
	// that has passed, since books from an old copy cannot know of one that is still on its way.
	Spread time.Duration
	Log    *slog.Logger
}

// A Treasury is one coordinator's wallet.
type Treasury struct {
	Config
	// inUse is held for a whole term of leadership.
	inUse sync.Mutex
	// These count the batches that the journal's two copies are known to have. inUse guards them.
	batchesInFile, batchesInWallet uint64
}

// Tend keeps a follower's journal up to date, and its wallet ready to take over, until ctx ends.
func (t *Treasury) Tend(ctx context.Context) {
	for said := ""; wait.For(ctx, t.Poll) == nil; {
		if !t.inUse.TryLock() {
			continue
		}
		err := t.tend(ctx)
		t.inUse.Unlock()
		if now := fmt.Sprint(err); now != said && ctx.Err() == nil {
			if said = now; err != nil {
				t.Log.Warn("this coordinator could not make payouts if it led", "cause", err)
			}
		}
	}
}

func (t *Treasury) tend(ctx context.Context) error {
	if err := t.keepJournalFile(); err != nil || t.Wallet.Endpoint == nil {
		return err
	}
	if _, err := t.learnAddresses(ctx); err != nil {
		return err
	}
	return t.keepJournalInWallet(ctx)
}

// A Treasurer is a treasury's work in one term of leadership. Its methods are safe for concurrent use.
type Treasurer struct {
	*Treasury
	apply func(*replicapb.Command) error
	// stakeChanged is told of each peer that has deposited.
	stakeChanged func(peer string)
	hurry        chan struct{}
	passed       wait.Signal
	termBegan    time.Time

	// Owned by Run.
	terms      Terms                 // as of the start of the pass
	scanned    uint64                // every deposit up to this height is credited
	matched    uint64                // the books have all that the wallet sent up to this height
	watchedTip monero.Tip            // as of which the chain had every settled transaction
	poolStays  map[string]poolStay   // by txid
	rivals     map[uint64]monero.Tip // by batch: where its inputs were first seen spent by another
	quietAt    uint64                // the height by which all that was sent before a restore is in a block, or 0

	mu        sync.Mutex
	began     time.Time // the pass that is under way
	last      pass
	incoming  []monero.Transfer
	strays    []monero.Spend     // sent by the wallet, and not in the books
	reversed  []state.Settlement // settled in the books, and not in the chain
	shortfall uint64             // as of the last pass that weighed the wallet
	run       run
}

// A pass is one look at the chain.
type pass struct {
	began  time.Time
	height uint64
	// trouble is why deposits or payouts wait.
	trouble  error
	holdings *Holdings // nil if it did not get so far
}

// Lead prepares a term, whose commands go through apply. Call Run on the result.
func (t *Treasury) Lead(apply func(*replicapb.Command) error, stakeChanged func(peer string)) *Treasurer {
	return &Treasurer{
		Treasury: t, apply: apply, stakeChanged: stakeChanged, hurry: make(chan struct{}, 1), termBegan: time.Now(),
		rivals: map[uint64]monero.Tip{},
	}
}

// Run works until the term ends.
func (t *Treasurer) Run(term context.Context) {
	if record, err := read(t.State, (*state.Tx).Treasury); record == nil && err == nil {
		return
	}
	t.inUse.Lock()
	defer t.inUse.Unlock()
	for term.Err() == nil {
		t.look(term)
		select {
		case <-time.After(t.Poll):
		case <-t.hurry:
		case <-term.Done():
		}
	}
}

// Hurry has the next pass begin now.
func (t *Treasurer) Hurry() {
	select {
	case t.hurry <- struct{}{}:
	default:
	}
}

func read[T any](s *state.Store, get func(*state.Tx) T) (value T, err error) {
	err = s.View(func(tx *state.Tx) { value = get(tx) })
	return value, err
}

func (t *Treasurer) locked(change func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	change()
}

// errMoved is for a pass in which a block came, or the state changed.
var errMoved = errors.New("the chain or the books have moved")

func hasMoved(err error) bool { return errors.Is(err, errMoved) || errors.Is(err, state.ErrStale) }

// look makes one pass, and publishes its outcome.
func (t *Treasurer) look(ctx context.Context) {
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
	flight, err := t.follow(ctx, tip)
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
	balance, holdings, err := t.weigh(ctx, p.height, uncredited, flight.spent)
	if err != nil {
		return err
	}
	holdings.Mismatch = reorg
	if reorg == nil {
		holdings.Mismatch = t.match(ctx, tip, flight)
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
	if err := t.push(ctx, tip, flight.unmined); err != nil || len(flight.unmined) > 0 {
		return err
	}
	return t.payOut(ctx, balance)
}

// catchUp returns the daemon's tip, and has the wallet read the chain up to there. If only the wallet fails, what
// the daemon says can still be followed.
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

func (t *Treasurer) unbond() error {
	peers, err := read(t.State, func(tx *state.Tx) []string { return tx.Unbonded(time.Now()) })
	for i := 0; err == nil && i < len(peers); i++ {
		err = t.apply(&replicapb.Command{Kind: &replicapb.Command_Unbond{Unbond: &replicapb.Unbond{Peer: peers[i]}}})
	}
	return err
}
