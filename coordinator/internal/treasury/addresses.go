package treasury

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/money/monero"
	"github.com/assay/assay/internal/money/xmr"
)

// The ledger owns the indices of the wallet's addresses, since a wallet that crashes hands the
// same one out again.
const (
	// spareAddresses are kept in the state, so that giving one out needs no wallet.
	spareAddresses = 32
	// lookahead is half of how far past its last address a wallet watches for deposits.
	lookahead = 100
	// watchedCount names, in the wallet's file, how many addresses it has read the chain for.
	watchedCount = "assay.addresses"
	// assignedCount names there how many of them have been given out. Books that count fewer are an old copy.
	assignedCount = "assay.assigned"
)

// learnAddresses makes sure that the wallet is the cluster's, and has seen the deposits to all of
// its addresses. One that was restored from the seed may not have.
func (t *Treasury) learnAddresses(ctx context.Context) (rescanned bool, err error) {
	var (
		record *replicapb.Treasury
		first  *replicapb.Address
	)
	if err := t.State.View(func(tx *state.Tx) { record, first = tx.Treasury(), tx.Address(0) }); err != nil || record == nil {
		return false, err
	}
	own, err := t.Wallet.Address(ctx, 0)
	if err != nil {
		return false, err
	} else if err := xmr.Network(record.GetNetwork()).Check(own); err != nil {
		return false, fmt.Errorf("the wallet's address: %w", err)
	} else if first != nil && first.GetText() != own {
		return false, errors.New("the wallet is not the cluster's; restore it from the same seed as the others")
	}
	if err := t.noteAssigned(ctx, record); err != nil {
		return false, err
	}
	watched, err := t.Wallet.Count(ctx, watchedCount)
	if err != nil || watched >= record.GetAddresses() {
		return false, err
	} else if _, err := t.Wallet.Address(ctx, record.GetAddresses()-1); err != nil {
		return false, err
	}
	if rescanned = record.GetAddresses() > watched+lookahead; rescanned {
		t.Log.Info("the wallet reads the chain again, for addresses that it lacked", "addresses", record.GetAddresses()-watched)
		if err := t.Wallet.Rescan(ctx); err != nil {
			return true, err
		}
	}
	return rescanned, t.Wallet.SetCount(ctx, watchedCount, record.GetAddresses())
}

// noteAssigned keeps assignedCount. Restored books do not until an admin has resumed their payouts, since they may be
// a rehearsal's, and share the wallet with the live cluster.
func (t *Treasury) noteAssigned(ctx context.Context, record *replicapb.Treasury) error {
	if record.GetAwaitsAdmin() {
		return nil
	}
	noted, err := t.Wallet.Count(ctx, assignedCount)
	if err != nil || noted >= record.GetAssigned() {
		return err
	}
	return t.Wallet.SetCount(ctx, assignedCount, record.GetAssigned())
}

func (t *Treasurer) stockAddresses(ctx context.Context) error {
	rescanned, err := t.learnAddresses(ctx)
	if rescanned {
		t.scanned, t.matched = 0, 0
	}
	record, readErr := read(t.State, (*state.Tx).Treasury)
	if err = cmp.Or(err, readErr); err != nil || record.GetAddresses() >= record.GetAssigned()+spareAddresses {
		return err
	}
	if record.GetAddresses() == 0 {
		if err := t.checkUnused(ctx); err != nil {
			return err
		}
	}
	return t.addAddresses(ctx, record.GetAddresses(), 2*spareAddresses)
}

// checkUnused keeps new books from giving out another cluster's addresses again, with all that was ever sent to them.
func (t *Treasurer) checkUnused(ctx context.Context) error {
	if _, err := t.Wallet.Refresh(ctx); err != nil {
		return err
	}
	watched, countErr := t.Wallet.Count(ctx, watchedCount)
	deposits, err := t.Wallet.Incoming(ctx, 0)
	if err = cmp.Or(countErr, err); err == nil && (watched > 0 || slices.ContainsFunc(deposits, func(d monero.Transfer) bool { return d.To.Minor > 0 })) {
		return errors.New("these books are new, and the wallet has served another cluster; restore that one from its backup, or make a new wallet")
	}
	return err
}

func (t *Treasurer) addAddresses(ctx context.Context, first, count uint32) error {
	c := &replicapb.AddAddresses{First: first}
	for i := range count {
		address, err := t.Wallet.Address(ctx, c.GetFirst()+i)
		if err != nil {
			return err
		}
		c.Addresses = append(c.Addresses, address)
	}
	return t.apply(&replicapb.Command{Kind: &replicapb.Command_AddAddresses{AddAddresses: c}})
}
