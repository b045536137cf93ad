package state

import "github.com/assay/assay/coordinator/internal/replicapb"

// retiredPrefix, followed by a coordinator's id, is a key in the meta bucket.
const retiredPrefix = "retired/"

func (tx *Tx) applyRetire(c *replicapb.Retire) {
	tx.putRaw(metaBucket, retiredPrefix+c.GetCoordinator(), []byte{1})
}

// Retired reports whether the coordinator with this id has been removed from the group for good.
func (tx *Tx) Retired(coordinator string) bool {
	return tx.getRaw(metaBucket, retiredPrefix+coordinator) != nil
}
