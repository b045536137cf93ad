package state

import (
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/assay/assay/coordinator/internal/replicapb"
)

const lastBackupKey = "last-backup"

// LastBackup returns the moment that the newest complete backup holds, or nil if none has been reported.
func (tx *Tx) LastBackup() *timestamppb.Timestamp {
	return decode[timestamppb.Timestamp](tx, tx.getRaw(metaBucket, lastBackupKey))
}

func (tx *Tx) applyNoteBackup(c *replicapb.NoteBackup) {
	// A time that lies ahead was written by a fast clock, and would hide every later backup.
	if last := tx.LastBackup().AsTime(); c.GetTime().AsTime().After(last) || last.After(tx.now) {
		tx.put(metaBucket, lastBackupKey, c.GetTime())
	}
}
