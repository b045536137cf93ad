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

// walk calls visit with each entry of the transcript file at path, and returns the transcript's last link.
func walk(path string, visit func(*assayv1.TranscriptEntry) error) (blob.Hash, error) {
	file, err := os.Open(path)
	if err != nil {
		return blob.Hash{}, err
	}
	defer func() { _ = file.Close() }() // The file was only read.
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

// An outline summarises a transcript. A replay gets it from a first pass over the file, before anything is recomputed.
type outline struct {
	start       *assayv1.JobStart
	outcome     *assayv1.Outcome // nil if the job had not ended
	records     int              // the number of round records, including that of the final evaluation
	modelHash   []byte           // the hash of the weights after the last round
	losses      []float32        // the training loss of each round
	checkpoints []checkpoint
	head        blob.Hash // the transcript's last link
}

type checkpoint struct {
	records int // the number of round records before the checkpoint
	hash    blob.Hash
}

// readOutline summarises the transcript file at path. It checks every link, and that the entries are in order.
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
			inOrder = inOrder && err == nil
			o.checkpoints = append(o.checkpoints, checkpoint{records: o.records, hash: hash})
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
		err = fmt.Errorf("the transcript %s records no round", path)
	}
	return o, err
}

// An End describes how far a downloaded job has trained, according to its transcript.
type End struct {
	JobID      string
	Spec       *assayv1.JobSpec
	Checkpoint blob.Hash // the hash of the last checkpoint
	Losses     []float32 // the training loss of each round
}

// ReadEnd reads the transcript of the downloaded job in dir. It checks the links, but recomputes nothing.
func ReadEnd(dir string) (*End, error) {
	path := filepath.Join(dir, TranscriptFile)
	o, err := readOutline(path)
	if err != nil {
		return nil, err
	}
	end := &End{JobID: o.start.GetJobId(), Spec: new(assayv1.JobSpec), Losses: o.losses}
	if len(o.checkpoints) == 0 || proto.Unmarshal(o.start.GetSpec(), end.Spec) != nil {
		return nil, fmt.Errorf("the transcript %s lacks a readable job spec or a checkpoint", path)
	}
	end.Checkpoint = o.checkpoints[len(o.checkpoints)-1].hash
	return end, nil
}
