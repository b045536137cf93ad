package replay

import (
	"bytes"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/job/transcript"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/wire/identity"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// testdata is what a real cluster wrote in format 1: a job of 110 rounds and 2 slots, with
// checkpoints after 100 and 110, and the evidence against a worker that cheated in it.
// Every later version must read these very files, so they are never written again.

func copyOf(t *testing.T, name string) string {
	dir := t.TempDir()
	jobtest.Check(t, os.CopyFS(dir, os.DirFS(filepath.Join("testdata", name))))
	return dir
}

func run(t *testing.T, dir string, first, last int) (*Report, error) {
	return Job(t.Context(), Config{
		Dir: dir, First: first, Last: last, Machine: jobtest.CPU(t), Progress: func(int, int, float64) {},
		Data: func(blob.Hash, map[string][]byte) (dataset.Fetch, error) {
			return Blobs(filepath.Join(dir, DataDir)), nil
		},
	})
}

func wantFailure(t *testing.T, what, dir, says string) {
	t.Helper()
	if _, err := run(t, dir, 0, math.MaxInt); err == nil || !strings.Contains(err.Error(), says) {
		t.Fatalf("%s: got %v, want %q", what, err, says)
	}
}

type entries []*assayv1.TranscriptEntry

func readEntries(t *testing.T) (all entries) {
	_, err := walk(filepath.Join("testdata", "job", TranscriptFile), func(e *assayv1.TranscriptEntry) error {
		all = append(all, e)
		return nil
	})
	jobtest.Check(t, err)
	return all
}

// write stores the entries as a transcript with valid links, as a dishonest coordinator would.
func (all entries) write(t *testing.T, dir string) {
	piece := transcript.After(nil)
	for _, e := range all {
		piece.Add(e)
	}
	jobtest.Check(t, os.WriteFile(filepath.Join(dir, TranscriptFile), piece.Bytes, 0o644))
}

func TestAGoodJobReplays(t *testing.T) {
	dir := copyOf(t, "job")
	for _, c := range []struct{ first, last, wantFirst, wantLast int }{
		{0, math.MaxInt, 0, 109}, {99, 99, 0, 99}, {100, 104, 100, 104}, {109, 500, 100, 109},
	} {
		r, err := run(t, dir, c.first, c.last)
		jobtest.Check(t, err)
		if r.First != c.wantFirst || r.Last != c.wantLast || r.Signatures != 252 || r.Audits != 31 ||
			r.TranscriptHash.String() != "51d0d51e8b4efb78a2c0300db88c285ebbd39f8953402eaca84bc2062f73c3b9" {
			t.Errorf("%+v: %+v", c, r)
		}
	}
	if _, err := run(t, dir, 110, 120); err == nil {
		t.Error("rounds that the job lacks were replayed")
	}
}

// eachByteChanged calls check with one bit flipped in each stride-th byte of a file.
func eachByteChanged(t *testing.T, path string, stride int, check func(at int)) {
	data, err := os.ReadFile(path)
	jobtest.Check(t, err)
	for at := 0; at < len(data); at += stride {
		changed := slices.Clone(data)
		changed[at] ^= 1 << (at % 8)
		jobtest.Check(t, os.WriteFile(path, changed, 0o644))
		check(at)
	}
	jobtest.Check(t, os.WriteFile(path, data, 0o644))
}

func TestAChangedByteOfTheTranscriptNamesItsRound(t *testing.T) {
	var places []string // by byte
	piece, rounds := transcript.After(nil), 0
	for _, e := range readEntries(t) {
		place := fmt.Sprintf("at round %d:", rounds)
		if e.GetStart() != nil {
			place = "at its start:"
		} else if e.GetRound() != nil {
			rounds++
		}
		piece.Add(e)
		places = append(places, slices.Repeat([]string{place}, len(piece.Bytes)-len(places))...)
	}
	dir := copyOf(t, "job")
	eachByteChanged(t, filepath.Join(dir, TranscriptFile), jobtest.Size(23, 1), func(at int) {
		wantFailure(t, fmt.Sprint("byte ", at), dir, TranscriptFile+", "+places[at])
	})
}

func TestAChangedByteOfAnyOtherFileNamesIt(t *testing.T) {
	dir := copyOf(t, "job")
	blobs, err := filepath.Glob(filepath.Join(dir, "*", "*"))
	jobtest.Check(t, err)
	if len(blobs) != 5 {
		t.Fatalf("found %v", blobs)
	}
	for _, path := range append(blobs, filepath.Join(dir, ModelFile), filepath.Join(dir, ONNXFile)) {
		eachByteChanged(t, path, 1, func(at int) { wantFailure(t, fmt.Sprint("byte ", at), dir, path) })
	}
	path := filepath.Join(dir, SpecFile)
	text, err := os.ReadFile(path)
	jobtest.Check(t, err)
	jobtest.Check(t, os.WriteFile(path, bytes.Replace(text, []byte("0.001"), []byte("0.002"), 1), 0o644))
	wantFailure(t, "another rate", dir, path)
}

func TestAWellLinkedLieIsFound(t *testing.T) {
	// task returns the first task from this round on that was audited for this cause.
	task := func(all entries, round int, cause assayv1.AuditCause) *assayv1.TaskRecord {
		for _, e := range all[1+round:] {
			for _, record := range e.GetRound().GetTasks() {
				if record.GetAuditCause() == cause {
					return record
				}
			}
		}
		panic("the job has no such task")
	}
	const none, drawn = assayv1.AuditCause_AUDIT_CAUSE_UNSPECIFIED, assayv1.AuditCause_AUDIT_CAUSE_DRAW
	unaudit := func(r *assayv1.TaskRecord) { r.AuditCause, r.Confirmations, r.Refereed = none, nil, false }
	outcome := func(all entries) *assayv1.Outcome { return all[len(all)-1].GetOutcome() }
	for says, lie := range map[string]func(all entries){
		"round 5: task 1: the signature": func(all entries) {
			all[6].GetRound().GetTasks()[1].GetReceipt().Signature[0]++
		},
		"round 0: task 0: the signature":         func(all entries) { all[0].GetStart().ClusterId += "x" },
		"round 5: the round has 2 tasks":         func(all entries) { all[6].GetRound().Tasks = nil },
		"round 5: the recomputed loss":           func(all entries) { all[6].GetRound().Loss++ },
		"round 5: the aggregation rule keeps":    func(all entries) { all[6].GetRound().Kept = []uint32{0} },
		"round 5: the recomputed updates do not": func(all entries) { all[6].GetRound().ModelHash[0]++ },
		"at round 5: an entry":                   func(all entries) { all[6], all[7] = all[7], all[6] },
		"round 99: the checkpoint":               func(all entries) { all[101].GetCheckpoint()[0]++ },
		"gives another draw":                     func(all entries) { unaudit(task(all, 30, drawn)) },
		"had to be at least": func(all entries) {
			r := task(all, 30, drawn)
			unaudit(r)
			r.AuditRate = 0
		},
		"lacks a cause, or a result": func(all entries) { task(all, 30, none).AuditCause = drawn },
		"confirms nothing": func(all entries) {
			r := task(all, 30, drawn)
			r.Confirmations[0] = r.GetReceipt()
		},
		"round 109: task 0: the last task": func(all entries) {
			for _, r := range all[111].GetRound().GetTasks() {
				r.Refereed = false
			}
		},
		"the job committed to": func(all entries) { outcome(all).AuditKey[0]++ },
		"its metrics":          func(all entries) { outcome(all).TestAccuracy = 1 },
		"the outcome or":       func(all entries) { outcome(all).State = assayv1.JobState_JOB_STATE_FAILED },
		"cut off before":       func(all entries) { all[len(all)-1] = all[len(all)-2] },
	} {
		dir, all := copyOf(t, "job"), readEntries(t)
		lie(all)
		all.write(t, dir)
		wantFailure(t, says, dir, says)
	}
}

func TestACheatThatNoAuditCaughtIsNamed(t *testing.T) {
	dir, all, key := copyOf(t, "job"), readEntries(t), identity.NewKey()
	start := all[0].GetStart()
	job, err := jobspec.Open(start.GetJobId(), start.GetSpec(), Blobs(filepath.Join(dir, DataDir)))
	jobtest.Check(t, err)
	round := 40
	for all[1+round].GetRound().GetTasks()[0].GetAuditCause() != assayv1.AuditCause_AUDIT_CAUSE_UNSPECIFIED {
		round++
	}
	id := training.Task{Round: round}.ID(job.Key, blob.Hash(all[round].GetRound().GetModelHash()))
	wrong := blob.Hash{1}
	all[1+round].GetRound().GetTasks()[0].Receipt = &assayv1.Receipt{
		PublicKey: key.Public(), UpdateHash: wrong[:],
		Signature: key.Sign(identity.Receipt(start.GetClusterId(), id, wrong)),
	}
	all.write(t, dir)
	wantFailure(t, "a cheat", dir,
		fmt.Sprintf("round %d: task 0: worker %s signed a wrong update", round, key.Public().ID()))
}

func TestEvidence(t *testing.T) {
	dir, sound := copyOf(t, "evidence"), new(assayv1.Evidence)
	text, err := os.ReadFile(filepath.Join(dir, EvidenceFile))
	jobtest.Check(t, err)
	jobtest.Check(t, protojson.Unmarshal(text, sound))
	check := func(e *assayv1.Evidence) error {
		return Evidence(e, jobtest.CPU(t), Blobs(filepath.Join(dir, InputDir)))
	}
	jobtest.Check(t, check(sound))

	for says, frame := range map[string]func(e *assayv1.Evidence){
		"signed the right hash":  func(e *assayv1.Evidence) { e.Wrong = e.GetWitnesses()[0] },
		"the signature":          func(e *assayv1.Evidence) { e.Wrong.PublicKey = e.GetWitnesses()[0].GetPublicKey() },
		"is not for this task":   func(e *assayv1.Evidence) { e.Task.Round++ },
		"neither the peer nor":   func(e *assayv1.Evidence) { e.TrueHash[0]++ },
		"the witness":            func(e *assayv1.Evidence) { e.Witnesses[0] = e.GetWrong() },
		"the task is not of the": func(e *assayv1.Evidence) { e.Task = nil },
	} {
		framed := proto.CloneOf(sound)
		frame(framed)
		if err := check(framed); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("got %v, want %q", err, says)
		}
	}
}
