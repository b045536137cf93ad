// Package treasury keeps the ledger in step with a Monero wallet: it credits deposits, and makes
// payouts exactly once.
//
// A payout is built and signed, then committed through Raft, and only then sent. So whichever
// coordinator leads next sends the very same transaction, and the chain takes that once. Nothing
// may be sent that was not read from the replicated state, and only the daemon may be believed
// on what has become of it. Training never waits for this package.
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
	"github.com/assay/assay/internal/monero"
	"github.com/assay/assay/internal/pause"
	"github.com/assay/assay/internal/xmr"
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
	Log  *slog.Logger
}

// A Treasury is one coordinator's wallet.
type Treasury struct {
	Config
	// inUse is held for a whole term of leadership.
	inUse sync.Mutex
}

// Tend keeps a follower's wallet ready to take over, until ctx ends.
func (t *Treasury) Tend(ctx context.Context) {
	for said := ""; t.Wallet.Endpoint != nil && pause.For(ctx, t.Poll) == nil; {
		if !t.inUse.TryLock() {
			continue
		}
		_, err := t.learnAddresses(ctx)
		t.inUse.Unlock()
		if now := fmt.Sprint(err); now != said && ctx.Err() == nil {
			if said = now; err != nil {
				t.Log.Warn("this coordinator could not make payouts if it led", "cause", err)
			}
		}
	}
}

// A Treasurer is a treasury's work in one term of leadership. Its methods are safe for concurrent use.
type Treasurer struct {
	*Treasury
	apply func(*replicapb.Command) error
	// stakeChanged is told of each peer that has deposited.
	stakeChanged func(peer string)
	hurry        chan struct{}
	passed       pause.Signal

	// Owned by Run.
	terms   Terms                 // as of the start of the pass
	scanned uint64                // every deposit up to this height is credited
	rivals  map[uint64]monero.Tip // by batch: where its inputs were first seen spent by another
	quietAt uint64                // the height by which all that was sent before a restore is in a block, or 0

	mu       sync.Mutex
	began    time.Time // the pass that is under way
	last     pass
	incoming []monero.Transfer
	strays   []monero.Transfer // sent by the wallet, and not in the books
	run      run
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
	return &Treasurer{Treasury: t, apply: apply, stakeChanged: stakeChanged, hurry: make(chan struct{}, 1), rivals: map[uint64]monero.Tip{}}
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

// look makes one pass, and publishes its outcome.
func (t *Treasurer) look(ctx context.Context) {
	p := pass{began: time.Now(), trouble: errMoved}
	t.locked(func() { t.began = p.began })
	for tries := 0; tries < 3 && (errors.Is(p.trouble, errMoved) || errors.Is(p.trouble, state.ErrStale)); tries++ {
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

func (t *Treasurer) work(ctx context.Context, p *pass) error {
	terms, err := read(t.State, t.Terms)
	if err != nil {
		return err
	}
	t.terms = terms
	if err := t.unbond(); err != nil {
		return err
	} else if t.Wallet.Endpoint == nil {
		return errors.New("the coordinator that leads has no wallet; start it with --monero-wallet")
	}
	unready := t.stockAddresses(ctx)
	walletErr := unready
	_, err = t.tip(ctx) // a wallet whose daemon is down is slow to say so
	if err == nil && walletErr == nil {
		p.height, walletErr = t.Wallet.Refresh(ctx)
	}
	var tip monero.Tip
	if err == nil {
		tip, err = t.tip(ctx)
	}
	if err != nil {
		return cmp.Or(unready, err)
	}
	flight, err := t.follow(ctx, tip)
	if err = cmp.Or(walletErr, err); err != nil {
		return err
	} else if p.height != tip.Height { // after a reorg, a wallet keeps the old blocks until the chain has regrown
		return fmt.Errorf("%w: the wallet has %d blocks, and the daemon %d", errMoved, p.height, tip.Height)
	}
	uncredited, err := t.creditDeposits(ctx, tip)
	if err != nil {
		return err
	}
	balance, err := t.weigh(ctx, p, uncredited, flight.spent)
	if err == nil {
		err = t.reconcile(ctx, tip, flight)
	}
	if err = cmp.Or(err, flight.trouble); err != nil || flight.unmined {
		return err
	}
	return t.payOut(ctx, balance)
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
