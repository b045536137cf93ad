package quota

import (
	"testing"

	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/engine/blob"
)

func TestABlobCountsOnceAndUntilItsLastReferenceGoes(t *testing.T) {
	const mib = 1 << 20
	a, manifest, shared, own := newHolder(), blob.Hash{1}, blob.Hash{2}, blob.Hash{3}
	want := func(bytes int64) {
		t.Helper()
		if a.bytes != bytes {
			t.Errorf("the account holds %d bytes, want %d", a.bytes, bytes)
		}
	}
	a.noteUpload(shared, mib)
	a.noteUpload(shared, mib)
	named := state.Named{Manifests: map[blob.Hash]bool{manifest: true}}
	a.setRecord(state.Record{}, named)
	a.count(item{datasetManifest, manifest}, map[blob.Hash]int64{manifest: 1, shared: mib, own: mib})
	a.setRecord(state.Record{}, named)
	want(2*mib + leastBytes)
	a.setRecord(state.Record{}, state.Named{})
	want(mib)
	a.forget(item{plainBlob, shared})
	want(0)
	if left := len(a.items) + len(a.blobs) + len(a.records) + len(a.unread); left > 0 {
		t.Errorf("%d entries are left", left)
	}
}
