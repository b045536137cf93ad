package fleet

import (
	"slices"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/training"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A trail is the latest changes that led to a model: as many as are together smaller than it.
type trail struct {
	round   int         // those that the model has behind it
	from    []blob.Hash // by change
	changes []training.Change
	rooted  bool // they go back to the job's first weights
}

// trailAfter returns that of the model which a change makes of w.
func (w *Weights) trailAfter(c training.Change) trail {
	stale := max(len(w.changes)+1-(w.size-1)/len(c), 0)
	return trail{
		round: w.round + 1, rooted: w.rooted && stale == 0,
		from: slices.Concat(w.from, []blob.Hash{w.Hash})[stale:], changes: slices.Concat(w.changes, []training.Change{c})[stale:],
	}
}

// A shipment is what takes a peer to a model.
type shipment struct {
	*Weights
	form    assayv1.ModelForm
	changes []training.Change
}

func (w *Weights) whole() shipment { return shipment{w, assayv1.ModelForm_MODEL_FORM_WHOLE, nil} }

// shipmentFrom returns the smallest for a peer that has the model with this hash, or none.
func (w *Weights) shipmentFrom(held blob.Hash) shipment {
	if i := slices.Index(w.from, held); i >= 0 {
		return shipment{w, assayv1.ModelForm_MODEL_FORM_CHANGES_TO_LAST, w.changes[i:]}
	} else if w.rooted {
		return shipment{w, assayv1.ModelForm_MODEL_FORM_CHANGES_TO_FIRST, w.changes}
	}
	return w.whole()
}

// size is in bytes.
func (s shipment) size() (size uint64) {
	if s.form == assayv1.ModelForm_MODEL_FORM_WHOLE {
		return 4 * uint64(s.Weights.size)
	}
	for _, c := range s.changes {
		size += 4 * uint64(len(c))
	}
	return size
}

// bytes never change.
func (s shipment) bytes() ([]byte, error) {
	if s.form == assayv1.ModelForm_MODEL_FORM_WHOLE {
		values, err := s.Values()
		return codec.Bytes(values), err
	} else if len(s.changes) == 1 {
		return codec.Bytes(s.changes[0]), nil
	}
	return codec.Bytes(slices.Concat(s.changes...)), nil
}
