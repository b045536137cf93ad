package dataset

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// These limits apply to a dataset of tokens.
const (
	MaxContext    = 1 << 17
	maxVocabulary = 1 << 24 // ids must be exact in float32
	maxTokenRows  = 1 << 26 // in one split
)

// A row of tokens holds whole examples one after another, and then padding, whose bytes are zero. Each token takes two
// little-endian words. The first word is its id, with one of the marks below. The second word is 0 if the token is not
// trained, and otherwise its target plus 1. A target is the label of the next token, or for an encoder the class of the
// example that the token starts.
const (
	tokenBytes       = 8
	startsExample    = 1 << 31
	continuesExample = 1 << 30
	idBits           = continuesExample - 1
)

// A token is one stored token of a row.
type token struct {
	mark       uint32 // startsExample, continuesExample, or 0 for padding
	id, target int    // the target is -1 if the token is not trained
}

func tokenAt(row []byte, i int) token {
	first, second := binary.LittleEndian.Uint32(row[i*tokenBytes:]), binary.LittleEndian.Uint32(row[i*tokenBytes+4:])
	return token{mark: first &^ idBits, id: int(first & idBits), target: int(second) - 1}
}

// TokenLayout returns the layout of rows of context tokens, whose ids lie below vocabulary. classes is nil unless the
// rows are for an encoder.
func TokenLayout(context, vocabulary int, classes []string) Layout {
	return Layout{Shape: []int{context}, Storage: Tokens, Classes: classes, Targets: context, Vocabulary: vocabulary}
}

func (l *Layout) validateTokens() error {
	switch {
	case l.Storage != Tokens && l.Vocabulary != 0:
		return errors.New("only a dataset of tokens may have a vocabulary")
	case l.Storage != Tokens:
		return nil
	case len(l.Shape) != 1 || l.Targets != l.Shape[0] || l.Columns != nil:
		return errors.New("tokens must have one axis, a target for each token, and no columns")
	case l.Shape[0] > MaxContext:
		return fmt.Errorf("a row has %d tokens, and the limit is %d", l.Shape[0], MaxContext)
	case l.Vocabulary < 1 || l.Vocabulary > maxVocabulary:
		return fmt.Errorf("the vocabulary has %d tokens, and must have 1 to %d", l.Vocabulary, maxVocabulary)
	}
	return nil
}

// An Example is a sequence of tokens that attend only to each other.
type Example struct {
	IDs []int32
	// Labels lines up with IDs, as in transformers: it holds the token that the model must predict in each place, or a
	// negative number where it is not trained. The first label never counts. Labels is nil for an encoder.
	Labels []int32
	// Class is the number of the example's class, for an encoder.
	Class int
}

// target returns the target of the example's ith token, or a negative number if that token is not trained.
func (e Example) target(i int, classified bool) int {
	switch {
	case classified && i == 0:
		return e.Class
	case !classified && i+1 < len(e.Labels):
		return int(e.Labels[i+1])
	}
	return -1
}

// AppendTokenRow appends one padded row, which holds the examples, to a shard.
func (l *Layout) AppendTokenRow(shard []byte, examples []Example) ([]byte, error) {
	start, classified := len(shard), len(l.Classes) > 0
	for _, e := range examples {
		if !classified && len(e.Labels) != len(e.IDs) {
			return nil, fmt.Errorf("an example has %d tokens and %d labels", len(e.IDs), len(e.Labels))
		}
		mark := uint32(startsExample)
		for i, id := range e.IDs {
			if id < 0 || int(id) >= l.Vocabulary {
				return nil, l.unknownToken(int(id))
			}
			shard = binary.LittleEndian.AppendUint32(shard, mark|uint32(id))
			shard = binary.LittleEndian.AppendUint32(shard, uint32(max(e.target(i, classified)+1, 0)))
			mark = continuesExample
		}
	}
	used := len(shard) - start
	if used > l.RowBytes() {
		return nil, fmt.Errorf("the examples of a row have %d tokens, and the context is %d",
			used/tokenBytes, l.Inputs())
	}
	shard = append(shard, make([]byte, l.RowBytes()-used)...)
	_, err := l.countTokens(shard[start:])
	return shard, err
}

func (l *Layout) unknownToken(id int) error {
	return fmt.Errorf("the token %d is not one of the %d in the vocabulary", id, l.Vocabulary)
}

// countTokens checks a row that may come from an untrusted source, and counts what it holds.
func (l *Layout) countTokens(row []byte) (c TokenCounts, err error) {
	for i := range len(row) / tokenBytes {
		t := tokenAt(row, i)
		switch {
		case t == token{target: -1}:
			continue
		case int(c.Tokens) != i:
			return c, fmt.Errorf("token %d comes after padding", i)
		case t.mark != startsExample && (t.mark != continuesExample || i == 0):
			return c, fmt.Errorf("token %d neither starts an example nor continues one", i)
		case t.id >= l.Vocabulary:
			return c, l.unknownToken(t.id)
		case t.target >= l.ClassCount():
			return c, fmt.Errorf("the label %d is not one of the %d that the dataset has", t.target, l.ClassCount())
		case len(l.Classes) > 0 && (t.mark == startsExample) != (t.target >= 0):
			return c, fmt.Errorf("token %d breaks the rule that each example has one class, on its first token", i)
		}
		c.Tokens++
		if t.mark == startsExample {
			c.Examples++
		}
		if t.target >= 0 {
			c.Trained++
		}
	}
	if c.Trained == 0 {
		return c, errors.New("the row has no token that is trained")
	}
	return c, nil
}

// A TokenBatch holds rows of tokens as a model reads them. Each list has one value for each token, and Ranges has two.
type TokenBatch struct {
	// Targets is -1 for a token that is not trained. A position counts from the start of the token's example.
	IDs, Targets, Positions []float32
	// Ranges holds the first token of the row that a token attends to, and the token after the last. A token attends to
	// its own example: to all of it in an encoder, and otherwise up to itself. Padding attends to itself.
	Ranges []float32
}

// NewTokenBatch returns a batch with room for the given number of tokens.
func NewTokenBatch(tokens int) TokenBatch {
	values := func(n int) []float32 { return make([]float32, n*tokens) }
	return TokenBatch{IDs: values(1), Targets: values(1), Positions: values(1), Ranges: values(2)}
}

// ReadTokens decodes the listed rows into a batch, and fills the rest of the batch with padding.
func (r *Reader) ReadTokens(split Split, rows []int, b TokenBatch) error {
	m := r.manifest
	for i := range len(b.IDs) / m.Inputs() {
		if i >= len(rows) {
			m.decodeTokens(make([]byte, m.RowBytes()), b, i*m.Inputs())
			continue
		}
		stored, err := r.row(split, rows[i])
		if err != nil {
			return err
		}
		m.decodeTokens(stored, b, i*m.Inputs())
	}
	return nil
}

// decodeTokens writes a stored row into a batch, from the batch's token number at on.
func (l *Layout) decodeTokens(row []byte, b TokenBatch, at int) {
	context := l.Inputs()
	for first, end := 0, 0; first < context; first = end {
		end++
		for end < context && tokenAt(row, end).mark == continuesExample {
			end++
		}
		for i := first; i < end; i++ {
			t, seen := tokenAt(row, i), i+1
			if len(l.Classes) > 0 {
				seen = end
			}
			b.IDs[at+i], b.Targets[at+i], b.Positions[at+i] = float32(t.id), float32(t.target), float32(i-first)
			b.Ranges[2*(at+i)], b.Ranges[2*(at+i)+1] = float32(first), float32(seen)
		}
	}
}
