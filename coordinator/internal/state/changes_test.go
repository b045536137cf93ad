package state

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/testkit/jobtest"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

func TestAConvictionReadsOnlyTheJobsThatItChanges(t *testing.T) {
	m := newMachine(t)
	for id, worker := range map[string]string{"others": "honest", "ended": "cheat"} {
		m.submit(id, 10, 100)
		m.seal(id, unchecked(worker, 1))
	}
	m.submit("running", 100, 100)
	m.seal("running", unchecked("cheat", 1))
	// Reading this record would fail the command.
	jobtest.Check(t, m.advance(uint64(len(m.log)+1), func(tx *Tx) {
		tx.check(tx.bucket(jobsBucket).Put([]byte("others"), []byte("\xff")))
	}))
	m.log = append(m.log, nil)
	m.convict("cheat")
	ended, running := m.job("ended").GetStatus(), m.job("running").GetStatus()
	if ended.GetSuspectTasks() != 1 || len(ended.GetConvicted()) != 1 || running.GetRewinds() != 1 {
		t.Errorf("the ended job is %v, and the running job %v", ended, running)
	}
}

func TestATrackerNamesOnlyWhatHasChanged(t *testing.T) {
	m, data := newMachine(t), blob.Sum([]byte("data"))
	tracker, records := m.Track(), map[Record]Named{}
	// follow reads the changed records as a quota does, checks them against a full count, and returns their number.
	follow := func() int {
		t.Helper()
		changed, all := tracker.Take("ann")
		jobtest.Check(t, m.View(func(tx *Tx) {
			if all {
				changed = tx.RecordsOf("ann")
			}
			for _, r := range changed {
				records[r] = tx.BlobsIn("ann", r)
			}
			got, want := newNamed(), tx.NamedBlobs()
			for _, n := range records {
				maps.Copy(got.Others, n.Others)
				maps.Copy(got.Manifests, n.Manifests)
			}
			if !maps.Equal(got.Others, want.Others) || !maps.Equal(got.Manifests, want.Manifests) {
				t.Errorf("the changes give %v, want %v", got, want)
			}
		}))
		return len(changed)
	}
	spec, err := proto.Marshal(&assayv1.JobSpec{
		Length: &assayv1.JobSpec_Rounds{Rounds: 1000}, HealWindow: new(uint32(30)), AuditRate: new(0.1),
		Dataset: &assayv1.DatasetSpec{Hash: new(data.String())},
	})
	jobtest.Check(t, err)
	follow()
	submit := &replicapb.Submit{JobId: "job", Spec: spec, Budget: budget}
	m.do(&replicapb.Command{Account: "ann", Kind: &replicapb.Command_Submit{Submit: submit}})
	var counts []int
	for i := 0; m.job("job").GetStatus().GetEndTime() == nil; i++ {
		worker := "honest"
		if i == 50 {
			worker = "cheat"
		}
		seal := m.nextSeal("job", unchecked(worker, 1))
		segment := seal.GetSeal().GetSegment()
		segment.Checkpoint = blob.Sum([]byte(strings.Repeat("c", i+1))).Bytes()
		segment.Transcript = blob.Sum([]byte(strings.Repeat("t", i+1))).Bytes()
		m.do(seal)
		if i == 51 {
			m.convict("cheat")
		}
		counts = append(counts, follow())
	}
	if most := slices.Max(counts); most > 6 || follow() != 0 {
		t.Errorf("one seal had %d records read again", most)
	}
	m.do(&replicapb.Command{Kind: &replicapb.Command_RemoveJob{RemoveJob: &replicapb.RemoveJob{JobId: "job"}}})
	follow()
}
