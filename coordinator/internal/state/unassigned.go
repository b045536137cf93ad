package state

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/ledger"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// After a restore, two kinds of money wait for an admin: deposits to addresses whose holders the books have lost,
// and withdrawals, which a revoked token may have asked for.

const unassignedPrefix = "unassigned/"

var stakeAccount = regexp.MustCompile(`^stake/[0-9a-f]{32}$`)

// Unassigned returns the ledger account that holds the deposits to the address with this index, until an admin says
// whose they are.
func Unassigned(index uint32) ledger.Account {
	return ledger.Account(fmt.Sprint(unassignedPrefix, index))
}

// holdAddress keeps an address that has no holder from being given out.
func (tx *Tx) holdAddress(a *replicapb.Address) {
	if a != nil && a.GetHolder() == "" {
		a.Holder = string(Unassigned(a.GetIndex()))
		tx.putAddress(a)
	}
}

// UnassignedDeposits returns the deposits that wait for an admin, by address.
func (tx *Tx) UnassignedDeposits() (held []*assayv1.HeldMoney) {
	for account, amount := range tx.Book.BalancesUnder(unassignedPrefix) {
		index, err := strconv.ParseUint(string(account[len(unassignedPrefix):]), 10, 32)
		tx.check(err)
		address := tx.Address(uint32(index)).GetText()
		held = append(held, &assayv1.HeldMoney{Account: string(account), Address: address, Amount: amount})
	}
	return held
}

// HeldWithdrawals returns the withdrawals that wait for an admin.
func (tx *Tx) HeldWithdrawals() (held []*assayv1.HeldMoney) {
	if !tx.Treasury().GetAwaitsAdmin() && !tx.Treasury().GetReconciling() {
		return nil
	}
	for account, amount := range tx.Book.BalancesUnder(withdrawalPrefix) {
		address := tx.PayeeAddress(account)
		held = append(held, &assayv1.HeldMoney{Account: string(account), Address: address, Amount: amount})
	}
	return held
}

// takesDeposits reports whether a ledger account can have a deposit address.
func (tx *Tx) takesDeposits(holder ledger.Account) bool {
	if name, isOwner := strings.CutPrefix(string(holder), "owner/"); isOwner {
		return name != FirstAdmin && tx.Account(name) != nil
	}
	return holder == Operator || holder == Funds(FirstAdmin) || stakeAccount.MatchString(string(holder))
}

// applyAssignDeposits gives an unassigned address and its deposits to a holder, and returns the piconero that it has
// credited.
func (tx *Tx) applyAssignDeposits(c *replicapb.AssignDeposits) (amount uint64) {
	a, holder := tx.address("text/"+c.GetAddress()), ledger.Account(c.GetHolder())
	if a == nil || a.GetHolder() != string(Unassigned(a.GetIndex())) {
		tx.reject(ErrNotFound, "that address does not wait to be assigned; assay payouts status lists those that do")
		return 0
	}
	if !tx.takesDeposits(holder) {
		tx.reject(ErrNotFound, "%.64q is not owner, operator, stake/PEER, or owner/ACCOUNT for an account that exists",
			holder)
		return 0
	}
	amount = tx.Book.Balance(Unassigned(a.GetIndex()))
	tx.move(fmt.Sprint("assigned/", tx.index), Unassigned(a.GetIndex()), holder, amount)
	shown := tx.AddressOf(holder)
	tx.delete(addressesBucket, "holder/"+a.GetHolder())
	a.Holder = string(holder)
	tx.putAddress(a)
	if shown != nil {
		tx.putAddress(shown) // this stays the address that the holder is shown
	}
	return amount
}
