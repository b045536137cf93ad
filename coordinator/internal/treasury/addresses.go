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

// The replicated state decides the indices of the deposit addresses, since a wallet that crashes would hand out the
// same index again.
const (
	// spareAddresses is how many unassigned deposit addresses the state keeps, so that giving one out needs no wallet.
	spareAddresses = 32
	// lookahead is half the number of addresses past its last known address that a wallet watches for deposits.
	lookahead = 100
	// watchedCount is the name of a counter in the wallet's file: for how many addresses the wallet has scanned the
	// chain.
	watchedCount = "assay.addresses"
	// assignedCount is the name of a counter in the wallet's file: how many addresses have been given out. A ledger
	// that counts fewer is an old copy.
	assignedCount = "assay.assigned"
)

// learnAddresses checks that the wallet is the cluster's, and makes sure that the wallet has seen the deposits to all
// of the cluster's addresses. A wallet that was restored from its seed may have to rescan the chain for that.
func (t *Treasury) learnAddresses(ctx context.Context) (rescanned bool, err error) {
	var (
		record *replicapb.Treasury
		first  *replicapb.Address
	)
	err = t.State.View(func(tx *state.Tx) { record, first = tx.Treasury(), tx.Address(0) })
	if err != nil || record == nil {
		return false, err
	}
	own, err := t.Wallet.Address(ctx, 0)
	if err != nil {
		return false, err
	} else if err := xmr.Network(record.GetNetwork()).Check(own); err != nil {
		return false, fmt.Errorf("the wallet's own address does not fit this cluster: %w", err)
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
	rescanned = record.GetAddresses() > watched+lookahead
	if rescanned {
		t.Log.Info("the wallet reads the chain again, for addresses that it lacked",
			"addresses", record.GetAddresses()-watched)
		if err := t.Wallet.Rescan(ctx); err != nil {
			return true, err
		}
	}
	return rescanned, t.Wallet.SetCount(ctx, watchedCount, record.GetAddresses())
}

// noteAssigned brings the wallet's assignedCount up to date. A restored cluster leaves the counter alone until an admin
// has resumed payouts, since it may be a rehearsal that shares the wallet with the live cluster.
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

// stockAddresses adds more deposit addresses to the state when it runs short of spare addresses.
func (t *Treasurer) stockAddresses(ctx context.Context) error {
	rescanned, err := t.learnAddresses(ctx)
	if rescanned {
		t.scanned, t.matched = 0, 0
	}
	record, readErr := read(t.State, (*state.Tx).Treasury)
	err = cmp.Or(err, readErr)
	if err != nil || record.GetAddresses() >= record.GetAssigned()+spareAddresses {
		return err
	}
	if record.GetAddresses() == 0 {
		if err := t.checkUnused(ctx); err != nil {
			return err
		}
	}
	return t.addAddresses(ctx, record.GetAddresses(), 2*spareAddresses)
}

// checkUnused fails if the wallet has served another cluster. A new ledger would give out that cluster's addresses
// again, and credit all that was ever sent to them.
func (t *Treasurer) checkUnused(ctx context.Context) error {
	if _, err := t.Wallet.Refresh(ctx); err != nil {
		return err
	}
	watched, countErr := t.Wallet.Count(ctx, watchedCount)
	deposits, err := t.Wallet.Incoming(ctx, 0)
	err = cmp.Or(countErr, err)
	toSubaddress := func(d monero.Transfer) bool { return d.To.Minor > 0 }
	if err == nil && (watched > 0 || slices.ContainsFunc(deposits, toSubaddress)) {
		return errors.New("these books are new, and the wallet has served another cluster; " +
			"restore that one from its backup, or make a new wallet")
	}
	return err
}

// addAddresses commits count of the wallet's addresses to the state, beginning with the index first.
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
