package state

import (
	"encoding/binary"
	"errors"

	"github.com/assay/assay/coordinator/internal/replicapb"
)

// Version is the highest version of the cluster that this release knows.
//
// Coordinators upgrade one at a time, so a cluster keeps its version until all of them know a higher one. Until then
// every command must write exactly what the older release writes, and a leader must propose nothing that the older
// release would refuse or apply differently.
//
// Version 3 adds pretrained models. An older coordinator would delete their chunks, and could not run their jobs.
// Version 4 adds referees, confirmed tasks and dismissals.
// It also counts each job's recomputed tasks, and pays at least a piconero for each task of a new job.
// It has extensions too, whose first checkpoint an older coordinator would delete.
// Version 5 records the time of the last backup, and revokes watch codes.
const Version = 5

const versionKey = "version"

var errNewerVersion = errors.New("the log has a command from a newer version of Assay; upgrade this coordinator")

// Version returns the version of the cluster. The first release stored none, which stands for 1.
func (tx *Tx) Version() uint32 {
	value := tx.getRaw(metaBucket, versionKey)
	if value == nil {
		return 1
	}
	return binary.BigEndian.Uint32(value)
}

func (tx *Tx) applyRaiseVersion(c *replicapb.RaiseVersion) {
	if c.GetVersion() > Version {
		tx.check(errNewerVersion)
		return
	}
	if c.GetVersion() <= tx.Version() {
		return
	}
	if tx.Version() < coverageVersion && c.GetVersion() >= coverageVersion {
		tx.countEarlierCoverage()
	}
	tx.putRaw(metaBucket, versionKey, binary.BigEndian.AppendUint32(nil, c.GetVersion()))
	tx.startServing()
}
