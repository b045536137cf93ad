package state

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/internal/money/xmr"
	"github.com/assay/assay/ledger"
)

// These rejections are exported because a caller can foresee them by reading the state, without proposing a command.
var (
	ErrPlayMoney error = &Rejection{
		kind:    ErrNotYet,
		message: "this cluster has only play money, which cannot be deposited, staked or paid out",
	}
	ErrNoAddress error = &Rejection{
		kind: ErrNotYet,
		message: "the cluster has no deposit address to give until its wallet answers, and agrees with its books; " +
			"try again later",
	}
)

// Treasury returns the record of the cluster's wallet, or nil while the cluster's money is play money.
func (tx *Tx) Treasury() *replicapb.Treasury {
	return decode[replicapb.Treasury](tx, tx.getRaw(metaBucket, treasuryKey))
}

// HasPlayMoney reports whether any play money has been minted. If so, the cluster can never have a wallet, because the
// wallet would pay the play money out as real money.
func (tx *Tx) HasPlayMoney() bool { return tx.Treasury() == nil && tx.Book.Balance(ledger.Outside) > 0 }

func (tx *Tx) updateTreasury(change func(t *replicapb.Treasury)) {
	if t := tx.Treasury(); t == nil {
		tx.check(ErrPlayMoney)
	} else {
		change(t)
		tx.put(metaBucket, treasuryKey, t)
	}
}

func (tx *Tx) address(key string) *replicapb.Address {
	return decode[replicapb.Address](tx, tx.getRaw(addressesBucket, key))
}

// Address returns the wallet's deposit address with this index, or nil if there is none.
func (tx *Tx) Address(index uint32) *replicapb.Address {
	return tx.address(fmt.Sprint("index/", index))
}

// AddressOf returns the address whose deposits go to a ledger account, or nil if there is none.
func (tx *Tx) AddressOf(holder ledger.Account) *replicapb.Address {
	return tx.address("holder/" + string(holder))
}

func (tx *Tx) putAddress(a *replicapb.Address) {
	tx.put(addressesBucket, fmt.Sprint("index/", a.GetIndex()), a)
	tx.put(addressesBucket, "text/"+a.GetText(), a)
	if a.GetHolder() != "" {
		tx.put(addressesBucket, "holder/"+a.GetHolder(), a)
	}
}

// CheckPayee returns an error that says why the cluster cannot pay to an address, or nil if it can.
func (tx *Tx) CheckPayee(address string) error {
	t := tx.Treasury()
	if _, err := xmr.CheckAddress(address); err != nil || t == nil {
		return err
	} else if tx.address("text/"+address) != nil { // the wallet would take the payment for change
		return errors.New("the address is one of the cluster's own deposit addresses; give one of your wallet's")
	}
	return xmr.Network(t.GetNetwork()).Check(address)
}

func (tx *Tx) applyAddAddresses(c *replicapb.AddAddresses) {
	tx.updateTreasury(func(t *replicapb.Treasury) {
		if c.GetFirst() != t.GetAddresses() {
			tx.reject(ErrStale, "the new addresses do not follow the last stored address")
		}
		for _, text := range c.GetAddresses() {
			a := &replicapb.Address{Index: t.GetAddresses(), Text: text}
			t.Addresses++
			if a.GetIndex() == 0 {
				a.Holder, t.Assigned = string(Operator), 1
			}
			tx.putAddress(a)
		}
	})
}

func (tx *Tx) applyAssignAddress(c *replicapb.AssignAddress) {
	tx.updateTreasury(func(t *replicapb.Treasury) {
		switch spare := tx.Address(t.GetAssigned()); {
		case tx.AddressOf(ledger.Account(c.GetHolder())) != nil:
		case spare == nil || t.GetReconciling():
			tx.check(ErrNoAddress)
		default:
			spare.Holder, t.Assigned = c.GetHolder(), t.GetAssigned()+1
			tx.putAddress(spare)
		}
	})
}

func (tx *Tx) depositKey(txid string, index uint32) string {
	return keyAfterReversals(fmt.Sprintf("deposit/%s/%d", txid, index), tx.depositReversals(txid))
}

// Credited reports whether the deposit that this transaction made to this address is in the ledger.
func (tx *Tx) Credited(txid string, index uint32) bool {
	return tx.Book.Posted(tx.depositKey(txid, index))
}

func (tx *Tx) applyDeposit(c *replicapb.Deposit) {
	if tx.Version() > 1 && tx.Treasury().GetReconciling() {
		tx.holdAddress(tx.Address(c.GetIndex()))
	}
	if holder := tx.Address(c.GetIndex()).GetHolder(); holder == "" {
		tx.reject(ErrNotFound, "deposit address %d is not assigned to any account", c.GetIndex())
	} else {
		tx.move(tx.depositKey(c.GetTxid(), c.GetIndex()), ledger.Outside, ledger.Account(holder), c.GetAmount())
	}
}

// availableAmount returns the amount to take from a ledger account, where 0 asks for its whole balance. It rejects the
// command if the account holds too little, or if the money is play money.
func (tx *Tx) availableAmount(of ledger.Account, amount uint64) uint64 {
	has := tx.Book.Balance(of)
	if tx.Treasury() == nil {
		tx.check(ErrPlayMoney)
	} else if has == 0 || amount > has {
		tx.reject(ErrNotYet, "%s holds only %s XMR", of, xmr.Format(has))
	}
	return cmp.Or(amount, has)
}

func (tx *Tx) applyWithdraw(c *replicapb.Withdraw) (amount uint64) {
	holder := ledger.Account(c.GetHolder())
	aside := Withdrawal(holder)
	amount = tx.availableAmount(holder, c.GetAmount())
	if waiting := tx.Book.Balance(aside); waiting > 0 && tx.PayeeAddress(aside) != c.GetAddress() {
		tx.reject(ErrNotYet, "a withdrawal to another address is waiting; let it be paid, or cancel it")
	} else if waiting+amount < c.GetLeast() {
		tx.reject(ErrNotYet, "%s XMR is under the smallest payout, which is %s",
			xmr.Format(amount), xmr.Format(c.GetLeast()))
	}
	tx.putRaw(withdrawalsBucket, string(aside), []byte(c.GetAddress()))
	tx.move(fmt.Sprint("withdrawal/", tx.index), holder, aside, amount)
	return amount
}

func (tx *Tx) applyCancelWithdrawal(c *replicapb.CancelWithdrawal) (amount uint64) {
	holder := ledger.Account(c.GetHolder())
	amount = tx.Book.Balance(Withdrawal(holder))
	if amount == 0 {
		tx.reject(ErrNotYet, "no withdrawal is waiting; one that is in a payout cannot be cancelled")
	}
	tx.move(fmt.Sprint("cancelled-withdrawal/", tx.index), Withdrawal(holder), holder, amount)
	return amount
}
