package treasury

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/money/xmr"
)

// The chain does not say whom a transaction paid, so a ledger that has lost a payout needs a record from outside the
// state. That record is the payout journal. Each coordinator keeps it twice, in its data directory and in its wallet,
// since either copy may be lost with the ledger. A leader writes both copies before it sends a payout.
const (
	// journalFile is the payout journal in the data directory. Each line is one JournalEntry, as JSON.
	journalFile = "payouts.journal"
	// journalNote, followed by a txid, is the name of the note in the wallet that holds that transaction's journal
	// entry.
	journalNote = "assay.payout."
)

func (t *Treasury) journalPath() string { return filepath.Join(t.State.Dir(), journalFile) }

// readJournalFile returns the entries of the journal's file by their txids. It skips any line that a crash has cut
// short.
func (t *Treasury) readJournalFile() (map[string]*replicapb.JournalEntry, error) {
	text, err := os.ReadFile(t.journalPath())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	entries := map[string]*replicapb.JournalEntry{}
	for line := range bytes.Lines(text) {
		entry := new(replicapb.JournalEntry)
		if parseEntry(line, entry) == nil {
			entries[entry.GetBatch().GetTxid()] = entry
		}
	}
	return entries, nil
}

func parseEntry(line []byte, entry *replicapb.JournalEntry) error {
	return protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(line, entry)
}

// journalEntry returns the entry for a transaction from either copy of this coordinator's journal, or nil if neither
// has it.
func (t *Treasury) journalEntry(ctx context.Context, txid string) (*replicapb.JournalEntry, error) {
	line, err := t.Wallet.Note(ctx, journalNote+txid)
	if err != nil {
		return nil, err
	}
	entry := new(replicapb.JournalEntry)
	if parseEntry([]byte(line), entry) == nil {
		return entry, nil
	}
	entries, err := t.readJournalFile()
	return entries[txid], err
}

// missingEntries returns, the oldest first, the entries that a copy of the journal lacks: those of the batches after
// the newest batch for which has reports true.
func (t *Treasury) missingEntries(has func(txid string) (bool, error)) (missing []*replicapb.JournalEntry, _ error) {
	record, err := read(t.State, (*state.Tx).Treasury)
	if err != nil {
		return nil, err
	}
	for number := record.GetBatches(); number > 0; number-- {
		entry, err := read(t.State, func(tx *state.Tx) *replicapb.JournalEntry {
			return tx.JournalEntry(tx.Batch(number))
		})
		if err != nil {
			return nil, err
		}
		found, err := has(entry.GetBatch().GetTxid())
		if err != nil {
			return nil, err
		}
		if found {
			break
		}
		missing = append(missing, entry)
	}
	slices.Reverse(missing)
	return missing, nil
}

// keepJournalFile brings the journal in the data directory up to date. Its caller holds inUse.
func (t *Treasury) keepJournalFile() error {
	record, err := read(t.State, (*state.Tx).Treasury)
	if err != nil || record.GetBatches() == t.batchesInFile {
		return err
	}
	entries, err := t.readJournalFile()
	if err != nil {
		return fmt.Errorf("the journal of payouts: %w", err)
	}
	missing, err := t.missingEntries(func(txid string) (bool, error) { return entries[txid] != nil, nil })
	if err != nil {
		return err
	}
	if err := t.appendToJournalFile(missing); err != nil {
		return fmt.Errorf("the journal of payouts: %w", err)
	}
	t.batchesInFile = record.GetBatches()
	return nil
}

// appendToJournalFile appends entries to the journal's file, and syncs the file to disk.
func (t *Treasury) appendToJournalFile(entries []*replicapb.JournalEntry) error {
	var text []byte
	for _, entry := range entries {
		line, err := protojson.Marshal(entry)
		if err != nil {
			return err
		}
		text = append(append(text, line...), '\n')
	}
	file, err := os.OpenFile(t.journalPath(), os.O_CREATE|os.O_APPEND|os.O_RDWR, 0o600)
	if err != nil {
		return err
	}
	if endsTorn(file) {
		text = append([]byte{'\n'}, text...)
	}
	_, err = file.Write(text)
	return errors.Join(err, file.Sync(), file.Close())
}

// endsTorn reports whether a file may end in the middle of a line.
func endsTorn(file *os.File) bool {
	info, err := file.Stat()
	if err != nil || info.Size() == 0 {
		return err != nil
	}
	last := make([]byte, 1)
	_, err = file.ReadAt(last, info.Size()-1)
	return err != nil || last[0] != '\n'
}

// keepJournalInWallet brings the journal in the wallet up to date. Its caller holds inUse.
func (t *Treasury) keepJournalInWallet(ctx context.Context) error {
	record, err := read(t.State, (*state.Tx).Treasury)
	if err != nil {
		return err
	}
	missing, err := t.missingEntries(func(txid string) (bool, error) {
		line, err := t.Wallet.Note(ctx, journalNote+txid)
		return line != "", err
	})
	if err != nil || len(missing) == 0 && record.GetBatches() == t.batchesInWallet {
		return err
	}
	for _, entry := range missing {
		line, err := protojson.Marshal(entry)
		if err != nil {
			return err
		}
		if err := t.Wallet.SetNote(ctx, journalNote+entry.GetBatch().GetTxid(), string(line)); err != nil {
			return err
		}
	}
	if err := t.Wallet.Save(ctx); err != nil {
		return err
	}
	t.batchesInWallet = record.GetBatches()
	return nil
}

// charges formats a batch's payments as the --charges flag of assay payouts book takes them, sorted by account.
func charges(b *replicapb.Batch) string {
	var parts []string
	for _, p := range b.GetPayments() {
		parts = append(parts, p.GetAccount()+"="+xmr.Format(p.GetAmount()+p.GetFee()))
	}
	slices.Sort(parts)
	return strings.Join(parts, ",")
}
