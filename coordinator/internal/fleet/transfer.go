package fleet

import (
	"slices"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/training"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A deltaLog is the latest model deltas that led to some weights, the oldest first. It keeps only as many deltas as are
// together smaller than the weights.
type deltaLog struct {
	round   int         // how many rounds the weights have been trained for
	from    []blob.Hash // the hash of the weights to which each delta applies
	changes []training.Change
	rooted  bool // whether the deltas go back to the job's initial weights
}

// deltaLogAfter returns the log of the weights that result from applying the model delta c to w.
func (w *Weights) deltaLogAfter(c training.Change) deltaLog {
	stale := max(len(w.changes)+1-(w.size-1)/len(c), 0)
	return deltaLog{
		round: w.round + 1, rooted: w.rooted && stale == 0,
		from:    slices.Concat(w.from, []blob.Hash{w.Hash})[stale:],
		changes: slices.Concat(w.changes, []training.Change{c})[stale:],
	}
}

// A modelTransfer is what a peer is sent so that it has some weights: either the whole weights, or model deltas.
type modelTransfer struct {
	*Weights
	form    assayv1.ModelForm
	changes []training.Change
}

// whole returns the transfer that sends all of the weights.
func (w *Weights) whole() modelTransfer {
	return modelTransfer{Weights: w, form: assayv1.ModelForm_MODEL_FORM_WHOLE}
}

// transferFrom returns the smallest transfer that brings w to a peer which holds the weights with the hash held. A zero
// hash stands for a peer that holds no weights.
func (w *Weights) transferFrom(held blob.Hash) modelTransfer {
	if i := slices.Index(w.from, held); i >= 0 {
		return modelTransfer{Weights: w, form: assayv1.ModelForm_MODEL_FORM_CHANGES_TO_LAST, changes: w.changes[i:]}
	} else if w.rooted {
		return modelTransfer{Weights: w, form: assayv1.ModelForm_MODEL_FORM_CHANGES_TO_FIRST, changes: w.changes}
	}
	return w.whole()
}

// size returns the length of the transfer in bytes.
func (s modelTransfer) size() (size uint64) {
	if s.form == assayv1.ModelForm_MODEL_FORM_WHOLE {
		return 4 * uint64(s.Weights.size)
	}
	for _, c := range s.changes {
		size += 4 * uint64(len(c))
	}
	return size
}

// bytes returns the content of the transfer, which the caller must not change.
func (s modelTransfer) bytes() ([]byte, error) {
	if s.form == assayv1.ModelForm_MODEL_FORM_WHOLE {
		values, err := s.Values()
		return codec.Bytes(values), err
	} else if len(s.changes) == 1 {
		return codec.Bytes(s.changes[0]), nil
	}
	return codec.Bytes(slices.Concat(s.changes...)), nil
}
