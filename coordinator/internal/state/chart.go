package state

import (
	"fmt"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/ledger"
)

// This is the chart of the ledger's accounts. docs/money.md draws how money moves among them.

// Operator holds the operator's fees.
const Operator ledger.Account = "operator"

const (
	earnedPrefix     = "earned/"
	unbondingPrefix  = "unbonding/"
	withdrawalPrefix = "withdrawal/"
)

// Funds holds what an account can spend.
func Funds(account string) ledger.Account {
	if account == FirstAdmin {
		return "owner"
	}
	return ledger.Account("owner/" + account)
}

// Withdrawal holds what has been set aside from Funds, or from Operator, for a payout.
func Withdrawal(holder ledger.Account) ledger.Account { return withdrawalPrefix + holder }

// Earned holds what is a peer's for good, until it is paid out.
func Earned(peer string) ledger.Account { return ledger.Account(earnedPrefix + peer) }

// Stake holds what a peer has deposited.
func Stake(peer string) ledger.Account { return ledger.Account("stake/" + peer) }

// Unbonding holds what it has unstaked, and can still lose.
func Unbonding(peer string) ledger.Account { return ledger.Account(unbondingPrefix + peer) }

func forfeited(peer string) ledger.Account { return ledger.Account("forfeited/" + peer) }

func escrow(job *replicapb.Job) ledger.Account {
	return ledger.Account("escrow/" + job.GetStatus().GetId())
}

func fees(job *replicapb.Job) ledger.Account {
	return ledger.Account("fees/" + job.GetStatus().GetId())
}

func pending(job *replicapb.Job, peer string) ledger.Account {
	return ledger.Account("pending/" + peer + "/" + job.GetStatus().GetId())
}

func forfeit(job *replicapb.Job, peer string) ledger.Account {
	return ledger.Account("forfeit/" + peer + "/" + job.GetStatus().GetId())
}

func inFlight(batch uint64) ledger.Account { return ledger.Account(fmt.Sprint("payout/", batch)) }

// LedgerAccounts returns those that hold an account's money.
func (tx *Tx) LedgerAccounts(account string) (own []ledger.Account) {
	for _, job := range tx.ActiveJobsOf(account) {
		own = append(own, escrow(job))
	}
	return append(own, Funds(account), Withdrawal(Funds(account)))
}
