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
	for next := uint32(0); ; {
		entry, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return reader.Head, nil
		} else if err != nil {
			return blob.Hash{}, fmt.Errorf("%s, %s: %w", path, place, err)
		}
		if err := visit(entry); err != nil {
			return blob.Hash{}, err
		}
		if record := entry.GetRound(); record != nil {
			next = record.GetRound() + 1
		}
		place = fmt.Sprint("at round ", next)
	}
}

// An outline summarises a transcript. A replay gets it from a first pass over the file, before anything is recomputed.
type outline struct {
	start       *assayv1.JobStart
	spec        *assayv1.JobSpec // the spec in start
	outcome     *assayv1.Outcome // nil if the job had not ended
	rounds      int              // the rounds that were trained, with those of an extension's parent
	evaluations int              // the number of round records that belong to the final evaluation
	modelHash   []byte           // the hash of the weights in the last round record
	losses      []float32        // the training loss of each round in the transcript
	checkpoints []checkpoint
	head        blob.Hash // the transcript's last link
}

type checkpoint struct {
	records int // the value of outline.records at the checkpoint
	hash    blob.Hash
}

// records returns the number of round records so far, as if the transcript also had those of an extension's parent.
func (o *outline) records() int { return o.rounds + o.evaluations }

// add counts a round's record, and reports whether the record is in its place.
func (o *outline) add(record *assayv1.RoundRecord) (inOrder bool) {
	o.modelHash = record.GetModelHash()
	if record.GetRound() == o.spec.GetRounds() {
		o.evaluations++
		return true
	} else if o.evaluations > 0 || int(record.GetRound()) != o.rounds {
		return false
	}
	o.rounds, o.losses = o.rounds+1, append(o.losses, record.GetLoss())
	return true
}

// readOutline summarises the transcript file at path. It checks every link, and that the entries are in order.
func readOutline(path string) (o outline, err error) {
	o.head, err = walk(path, func(entry *assayv1.TranscriptEntry) error {
		inOrder := o.outcome == nil && (o.start == nil) == (entry.GetStart() != nil)
		switch kind := entry.GetKind().(type) {
		case *assayv1.TranscriptEntry_Start:
			o.start, o.spec = kind.Start, new(assayv1.JobSpec)
			if err := proto.Unmarshal(o.start.GetSpec(), o.spec); err != nil {
				return fmt.Errorf("the transcript %s has no readable job spec: %w", path, err)
			}
			o.rounds = int(o.spec.GetExtends().GetRound())
		case *assayv1.TranscriptEntry_Round:
			inOrder = inOrder && o.add(kind.Round)
		case *assayv1.TranscriptEntry_Checkpoint:
			hash, err := blob.HashFrom(kind.Checkpoint)
			inOrder = inOrder && err == nil
			o.checkpoints = append(o.checkpoints, checkpoint{records: o.records(), hash: hash})
		case *assayv1.TranscriptEntry_Outcome:
			o.outcome = kind.Outcome
		default:
			inOrder = false
		}
		if !inOrder {
			return fmt.Errorf("%s, at round %d: an entry is unknown, or out of its place", path, o.records())
		}
		return nil
	})
	if err == nil && len(o.losses) == 0 {
		err = fmt.Errorf("the transcript %s records no round", path)
	}
	return o, err
}

// An End describes how far a downloaded job has trained, according to its transcript.
type End struct {
	JobID      string
	Spec       *assayv1.JobSpec
	Checkpoint blob.Hash // the hash of the last checkpoint
	Losses     []float32 // the training loss of each round, without those of an extension's parent
}

// ReadEnd reads the transcript of the downloaded job in dir. It checks the links, but recomputes nothing.
func ReadEnd(dir string) (*End, error) {
	path := filepath.Join(dir, TranscriptFile)
	o, err := readOutline(path)
	if err != nil {
		return nil, err
	}
	if len(o.checkpoints) == 0 {
		return nil, fmt.Errorf("the transcript %s lacks a checkpoint", path)
	}
	last := o.checkpoints[len(o.checkpoints)-1]
	return &End{JobID: o.start.GetJobId(), Spec: o.spec, Checkpoint: last.hash, Losses: o.losses}, nil
}
