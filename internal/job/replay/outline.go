package replay

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/job/transcript"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// walk visits a transcript's entries, and returns its last link.
func walk(path string, visit func(*assayv1.TranscriptEntry) error) (blob.Hash, error) {
	file, err := os.Open(path)
	if err != nil {
		return blob.Hash{}, err
	}
	defer func() { _ = file.Close() }() // it was only read
	reader, place := transcript.NewReader(file), "at its start"
	for records := 0; ; {
		entry, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return reader.Head, nil
		} else if err != nil {
			return blob.Hash{}, fmt.Errorf("%s, %s: %w", path, place, err)
		}
		if err := visit(entry); err != nil {
			return blob.Hash{}, err
		}
		if entry.GetRound() != nil {
			records++
		}
		place = fmt.Sprint("at round ", records)
	}
}

// An outline is what a first reading of a transcript gives.
type outline struct {
	start       *assayv1.JobStart
	outcome     *assayv1.Outcome // nil if the job had not ended
	records     int              // its rounds, and its evaluation if it has one
	modelHash   []byte           // after the last
	losses      []float32
	checkpoints []checkpoint
	head        blob.Hash
}

type checkpoint struct {
	records int // those before it
	hash    blob.Hash
}

// readOutline checks every link, and that the entries are in order.
func readOutline(path string) (o outline, err error) {
	o.head, err = walk(path, func(entry *assayv1.TranscriptEntry) error {
		inOrder := o.outcome == nil && (o.start == nil) == (entry.GetStart() != nil)
		switch kind := entry.GetKind().(type) {
		case *assayv1.TranscriptEntry_Start:
			o.start = kind.Start
		case *assayv1.TranscriptEntry_Round:
			inOrder = inOrder && int(kind.Round.GetRound()) == o.records
			if inOrder {
				o.records, o.modelHash = o.records+1, kind.Round.GetModelHash()
				o.losses = append(o.losses, kind.Round.GetLoss())
			}
		case *assayv1.TranscriptEntry_Checkpoint:
			hash, err := blob.HashFrom(kind.Checkpoint)
			inOrder, o.checkpoints = inOrder && err == nil, append(o.checkpoints, checkpoint{o.records, hash})
		case *assayv1.TranscriptEntry_Outcome:
			o.outcome = kind.Outcome
		default:
			inOrder = false
		}
		if !inOrder {
			return fmt.Errorf("%s, at round %d: an entry is unknown, or out of its place", path, o.records)
		}
		return nil
	})
	if err == nil && o.records == 0 {
		err = fmt.Errorf("%s has no round", path)
	}
	return o, err
}

// An End is where a downloaded job stands, by its transcript.
type End struct {
	JobID      string
	Spec       *assayv1.JobSpec
	Checkpoint blob.Hash // the last
	Losses     []float32 // by round
}

// ReadEnd reads the transcript of a downloaded job. It checks the links, and recomputes nothing.
func ReadEnd(dir string) (*End, error) {
	path := filepath.Join(dir, TranscriptFile)
	o, err := readOutline(path)
	if err != nil {
		return nil, err
	}
	end := &End{JobID: o.start.GetJobId(), Spec: new(assayv1.JobSpec), Losses: o.losses}
	if len(o.checkpoints) == 0 || proto.Unmarshal(o.start.GetSpec(), end.Spec) != nil {
		return nil, fmt.Errorf("%s lacks a job or a checkpoint", path)
	}
	end.Checkpoint = o.checkpoints[len(o.checkpoints)-1].hash
	return end, nil
}
