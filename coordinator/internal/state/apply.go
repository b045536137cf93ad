package state

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/assay/assay/coordinator/internal/replicapb"
)

// These errors are the kinds of Rejection, for use with errors.Is.
var (
	ErrNotFound = errors.New("not found")
	ErrConflict = errors.New("conflicts with what exists")
	ErrLimit    = errors.New("past a limit")
	ErrDenied   = errors.New("not allowed")
	ErrNotYet   = errors.New("not possible as things stand")
	ErrStale    = errors.New("overtaken by another command")
)

// A Rejection is an error that says why a command had no effect. Every coordinator reaches the same rejection.
type Rejection struct {
	kind    error
	message string
}

func (r *Rejection) Error() string { return r.message }
func (r *Rejection) Unwrap() error { return r.kind }

func (tx *Tx) reject(kind error, format string, args ...any) {
	tx.check(&Rejection{kind, fmt.Sprintf(format, args...)})
}

// apply carries out a command and returns its subject, which Store.Apply describes. A command whose request id has been
// answered before returns the earlier subject and is not carried out again.
func (tx *Tx) apply(c *replicapb.Command) (subject string) {
	if id := c.GetRequestId(); id != "" {
		if earlier := decode[replicapb.Answer](tx, tx.getRaw(answersBucket, id)); earlier != nil {
			if !bytes.Equal(earlier.GetRequestDigest(), c.GetRequestDigest()) {
				tx.reject(ErrConflict, "request_id: it was used for another request")
			}
			return earlier.GetSubject()
		}
		defer func() {
			tx.put(answersBucket, id, &replicapb.Answer{RequestDigest: c.GetRequestDigest(), Subject: subject})
			tx.putRaw(answeredBucket, numberKey(uint64(tx.now.Unix()))+id, nil)
			tx.forgetAnswers()
		}()
	}
	tx.now, tx.account = c.GetTime().AsTime(), cmp.Or(c.GetAccount(), FirstAdmin)
	tx.noteServing(c)
	switch kind := c.GetKind().(type) {
	case *replicapb.Command_RaiseVersion:
		tx.applyRaiseVersion(kind.RaiseVersion)
	case *replicapb.Command_Tick:
	case *replicapb.Command_Retire:
		tx.applyRetire(kind.Retire)
	case *replicapb.Command_SetTerms:
		tx.applySetTerms(kind.SetTerms)
	case *replicapb.Command_Found:
		tx.applyFound(kind.Found)
	case *replicapb.Command_AddDataset:
		tx.applyAddDataset(kind.AddDataset)
	case *replicapb.Command_RemoveDataset:
		tx.applyRemoveDataset(kind.RemoveDataset)
	case *replicapb.Command_AddModel:
		tx.applyAddModel(kind.AddModel)
	case *replicapb.Command_RemoveModel:
		tx.applyRemoveModel(kind.RemoveModel)
	case *replicapb.Command_Submit:
		tx.applySubmit(kind.Submit)
		return kind.Submit.GetJobId()
	case *replicapb.Command_Cancel:
		tx.applyCancel(kind.Cancel)
	case *replicapb.Command_Seal:
		tx.applySeal(kind.Seal)
	case *replicapb.Command_Convict:
		tx.applyConvict(kind.Convict)
	case *replicapb.Command_Dismiss:
		tx.applyDismiss(kind.Dismiss)
	case *replicapb.Command_Rerun:
		tx.applyRerun(kind.Rerun)
	case *replicapb.Command_Pardon:
		return amountText(tx.applyPardon(kind.Pardon))
	case *replicapb.Command_RemoveJob:
		tx.applyRemoveJob(kind.RemoveJob)
	case *replicapb.Command_AddAccount:
		return tx.applyAddAccount(kind.AddAccount)
	case *replicapb.Command_AddSecret:
		return tx.applyAddSecret(kind.AddSecret)
	case *replicapb.Command_Rekey:
		tx.applyRekey(kind.Rekey)
	case *replicapb.Command_Revoke:
		tx.applyRevoke(kind.Revoke)
	case *replicapb.Command_Register:
		tx.applyRegister(kind.Register)
	case *replicapb.Command_Ban:
		tx.applyBan(kind.Ban)
	case *replicapb.Command_Drain:
		tx.applyDrain(kind.Drain)
	case *replicapb.Command_SetPayout:
		tx.applySetPayout(kind.SetPayout)
	case *replicapb.Command_RevokeWatchCodes:
		tx.applyRevokeWatchCodes(kind.RevokeWatchCodes)
	case *replicapb.Command_NoteBackup:
		tx.applyNoteBackup(kind.NoteBackup)
	case *replicapb.Command_SetName:
		set := kind.SetName
		tx.updatePeer(set.GetPeer(), set.GetRole(), func(p *replicapb.Peer) { p.Name = set.GetName() })
	case *replicapb.Command_Pause:
		tx.applyPause(kind.Pause)
	case *replicapb.Command_TopUp:
		tx.applyTopUp(kind.TopUp)
	case *replicapb.Command_AddAddresses:
		tx.applyAddAddresses(kind.AddAddresses)
	case *replicapb.Command_AssignAddress:
		tx.applyAssignAddress(kind.AssignAddress)
	case *replicapb.Command_Deposit:
		tx.applyDeposit(kind.Deposit)
	case *replicapb.Command_Withdraw:
		return amountText(tx.applyWithdraw(kind.Withdraw))
	case *replicapb.Command_CancelWithdrawal:
		return amountText(tx.applyCancelWithdrawal(kind.CancelWithdrawal))
	case *replicapb.Command_Unstake:
		return amountText(tx.applyUnstake(kind.Unstake))
	case *replicapb.Command_Unbond:
		tx.applyUnbond(kind.Unbond)
	case *replicapb.Command_AddBatch:
		tx.applyAddBatch(kind.AddBatch)
	case *replicapb.Command_MarkBatch:
		tx.applyMarkBatch(kind.MarkBatch)
	case *replicapb.Command_PausePayouts:
		tx.applyPausePayouts(kind.PausePayouts)
	case *replicapb.Command_Restored:
		tx.applyRestored()
	case *replicapb.Command_BookPayout:
		return amountText(tx.applyBookPayout(kind.BookPayout))
	case *replicapb.Command_Reconciled:
		tx.applyReconciled()
	case *replicapb.Command_AssignDeposits:
		return amountText(tx.applyAssignDeposits(kind.AssignDeposits))
	case *replicapb.Command_Repay:
		tx.applyRepay(kind.Repay)
	case *replicapb.Command_ReplaceBatch:
		return amountText(tx.applyReplaceBatch(kind.ReplaceBatch))
	case *replicapb.Command_Reverse:
		return amountText(tx.applyReverse(kind.Reverse))
	case *replicapb.Command_Cover:
		return amountText(tx.applyCover(kind.Cover))
	default:
		// Skipping an unknown command would leave this coordinator with a different state from the others.
		tx.check(errNewerVersion)
	}
	return ""
}

// answerLife is for how long a request can be repeated safely. Outages do not count toward this time.
const answerLife = 7 * 24 * time.Hour

// forgetAnswers deletes up to four answers that are older than answerLife. It runs for each new answer, so deletion
// keeps pace.
func (tx *Tx) forgetAnswers() {
	oldest := numberKey(uint64(max(tx.servedBefore(tx.now, answerLife).Unix(), 0)))
	for range 4 {
		if key, _ := tx.bucket(answeredBucket).Cursor().First(); key != nil && string(key) < oldest {
			tx.delete(answersBucket, string(key[len(oldest):]))
			tx.delete(answeredBucket, string(key))
		}
	}
}

func amountText(piconero uint64) string { return strconv.FormatUint(piconero, 10) }

// Answered reports whether a command with this request id has taken effect.
func (tx *Tx) Answered(requestID string) bool { return tx.getRaw(answersBucket, requestID) != nil }
