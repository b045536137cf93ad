package state

import (
	"fmt"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/ledger"
)

// This file is the chart of the ledger's accounts. docs/money.md draws how money moves among them.

// Operator is the ledger account that holds the operator's fees.
const Operator ledger.Account = "operator"

const (
	earnedPrefix     = "earned/"
	unbondingPrefix  = "unbonding/"
	withdrawalPrefix = "withdrawal/"
)

// Funds returns the ledger account that holds the money which a user's account can spend.
func Funds(account string) ledger.Account {
	if account == FirstAdmin {
		return "owner"
	}
	return ledger.Account("owner/" + account)
}

// Withdrawal returns the ledger account that holds the money set aside for a payout from Funds or from Operator.
func Withdrawal(holder ledger.Account) ledger.Account { return withdrawalPrefix + holder }

// Earned returns the ledger account that holds a peer's vested pay until it is paid out.
func Earned(peer string) ledger.Account { return ledger.Account(earnedPrefix + peer) }

// Stake returns the ledger account that holds a peer's deposits.
func Stake(peer string) ledger.Account { return ledger.Account("stake/" + peer) }

// Unbonding returns the ledger account that holds the money which a peer has unstaked and can still lose.
func Unbonding(peer string) ledger.Account { return ledger.Account(unbondingPrefix + peer) }

// forfeited returns the ledger account that holds what convictions took from a peer and no running job has a claim on.
func forfeited(peer string) ledger.Account { return ledger.Account("forfeited/" + peer) }

// escrow returns the ledger account that holds the unspent part of a job's budget.
func escrow(job *replicapb.Job) ledger.Account {
	return ledger.Account("escrow/" + job.GetStatus().GetId())
}

// fees returns the ledger account that holds the operator's fees from a job until the job ends.
func fees(job *replicapb.Job) ledger.Account {
	return ledger.Account("fees/" + job.GetStatus().GetId())
}

// pending returns the ledger account that holds a peer's pay for a job until the pay vests.
func pending(job *replicapb.Job, peer string) ledger.Account {
	return ledger.Account("pending/" + peer + "/" + job.GetStatus().GetId())
}

// forfeit returns the ledger account that holds a convicted peer's money until the job ends and compensates others from
// it.
func forfeit(job *replicapb.Job, peer string) ledger.Account {
	return ledger.Account("forfeit/" + peer + "/" + job.GetStatus().GetId())
}

// inFlight returns the ledger account that holds a batch's money until the batch is confirmed or void.
func inFlight(batch uint64) ledger.Account { return ledger.Account(fmt.Sprint("payout/", batch)) }

// LedgerAccounts returns the ledger accounts that hold the money of a user's account.
func (tx *Tx) LedgerAccounts(account string) (own []ledger.Account) {
	for _, job := range tx.ActiveJobsOf(account) {
		own = append(own, escrow(job))
	}
	return append(own, Funds(account), Withdrawal(Funds(account)))
}
