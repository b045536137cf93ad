package fleet

import (
	"slices"

	"github.com/assay/assay/coordinator/internal/tensors"
	"github.com/assay/assay/internal/engine/blob"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A deltaLog is the latest model deltas that led to some weights, the oldest first. It keeps only as many deltas as are
// together smaller than the weights.
type deltaLog struct {
	round   int         // how many rounds the weights have been trained for
	from    []blob.Hash // the hash of the weights to which each delta applies
	changes []*tensors.Tensor
	rooted  bool // whether the deltas go back to the job's initial weights
}

// deltaLogAfter returns the log of the weights that result from applying the model delta c to w.
func (w *Weights) deltaLogAfter(c *tensors.Tensor) deltaLog {
	stale := max(len(w.changes)+1-(w.Values.Len()-1)/c.Len(), 0)
	return deltaLog{
		round: w.round + 1, rooted: w.rooted && stale == 0,
		from:    slices.Concat(w.from, []blob.Hash{w.Hash})[stale:],
		changes: slices.Concat(w.changes, []*tensors.Tensor{c})[stale:],
	}
}

// A modelTransfer is what a peer is sent so that it has some weights: either the whole weights, or model deltas.
type modelTransfer struct {
	*Weights
	form    assayv1.ModelForm
	changes []*tensors.Tensor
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

// parts returns the tensors that make up the transfer, in order.
func (s modelTransfer) parts() []*tensors.Tensor {
	if s.form == assayv1.ModelForm_MODEL_FORM_WHOLE {
		return []*tensors.Tensor{s.Values}
	}
	return s.changes
}

// size returns the length of the transfer in bytes.
func (s modelTransfer) size() (size uint64) {
	for _, part := range s.parts() {
		size += 4 * uint64(part.Len())
	}
	return size
}
