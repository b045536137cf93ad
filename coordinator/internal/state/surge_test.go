package state

import (
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/internal/testkit/jobtest"
)

func TestASurgeIsBoundedAndOutlivesNoFastClock(t *testing.T) {
	store, err := Open(filepath.Join(t.TempDir(), "state.db"))
	jobtest.Check(t, err)
	defer func() { jobtest.Check(t, store.Close()) }()
	now, index := time.Unix(1e9, 0), uint64(0)
	apply := func(when time.Time, c *replicapb.Command) {
		index++
		c.Time = timestamppb.New(when)
		_, err := store.Apply(index, c)
		jobtest.Check(t, err)
	}
	register := func(when time.Time) {
		peer := &replicapb.Register{Peer: fmt.Sprint(index)}
		apply(when, &replicapb.Command{Kind: &replicapb.Command_Register{Register: peer}})
	}
	wantSurge := func(when time.Time, want int) {
		t.Helper()
		jobtest.Check(t, store.View(func(tx *Tx) {
			if got := tx.Surge(when); got != want {
				t.Errorf("the surge is %d, want %d", got, want)
			}
		}))
	}

	register(now.Add(8 * time.Hour))
	wantSurge(now, MaxSurge) // version 1 cannot tell a fast clock from a flood
	raise := &replicapb.RaiseVersion{Version: 2}
	apply(now, &replicapb.Command{Kind: &replicapb.Command_RaiseVersion{RaiseVersion: raise}})
	wantSurge(now, 0)
	register(now)
	wantSurge(now, 1)

	for range 3 * MaxSurge {
		register(now)
	}
	wantSurge(now, MaxSurge)
	wantSurge(now.Add((MaxSurge+1)*registrationCost), 0)
}
