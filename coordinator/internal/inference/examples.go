package inference

import (
	"strings"

	"github.com/assay/assay/internal/data/tokenizer"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/wire/badfield"
)

// A Preview asks for the first training examples of a dataset of tokens. Its answer is a list of Examples.
type Preview struct{ Dataset blob.Hash }

// An Example is one stored example of a dataset of tokens, spelled as text. Label is its class, if it has one.
type Example struct {
	Spans []Span `json:"spans"`
	Label string `json:"label"`
}

// A Span is a run of tokens that are all trained on, or of which none is.
type Span struct {
	Text    string `json:"text"`
	Trained bool   `json:"trained"`
}

// firstExamples carries out a Preview.
func (s *server) firstExamples(o *Preview) ([]Example, error) {
	const wanted = 4
	list := []Example{}
	m, err := dataset.Load(o.Dataset, s.fetch)
	if err != nil || m.Tokenized == nil {
		return list, err
	}
	file, err := s.fetch(m.Tokenized.Tokenizer)
	if err != nil {
		return nil, err
	} else if err := s.reserve(tokenizerCopies * int64(len(file))); err != nil {
		return nil, err
	}
	t, err := tokenizer.Parse(file)
	if err != nil {
		return nil, badfield.Errorf("hash", "the dataset's tokenizer cannot be read: %v", err)
	}
	reader, b := dataset.NewReader(m, s.fetch, s.machine.Engine), dataset.NewTokenBatch(m.Inputs())
	for row := 0; row < min(m.Train.Rows, wanted); row++ {
		if err := reader.ReadTokens(dataset.Train, []int{row}, b); err != nil {
			return nil, err
		}
		for first, end := 0, 0; first < len(b.IDs) && len(list) < wanted; first = end {
			for end++; end < len(b.IDs) && b.Positions[end] > 0; {
				end++
			}
			if isPadding := end == first+1 && b.Targets[first] < 0; !isPadding {
				list = append(list, spell(t, b.IDs[first:end], b.Targets[first:end], m.Classes))
			}
		}
	}
	return list, nil
}

// spell returns an example as text. A token is trained on if the token before it has a target. In a dataset with
// classes, the first target is the class.
func spell(t *tokenizer.Tokenizer, ids, targets []float32, classes []string) (e Example) {
	const mostBytes = 16 << 10
	if class := int(targets[0]); class >= 0 && class < len(classes) {
		e.Label = classes[class]
	}
	size := 0
	for i := 0; i < len(ids) && size <= mostBytes; i++ {
		trained := len(classes) == 0 && i > 0 && targets[i-1] >= 0
		if i == 0 || e.Spans[len(e.Spans)-1].Trained != trained {
			e.Spans = append(e.Spans, Span{Trained: trained})
		}
		piece := "\uFFFD" // A model's vocabulary may be larger than its tokenizer's.
		if int(ids[i]) < t.Size() {
			piece = t.Piece(int32(ids[i]))
		}
		e.Spans[len(e.Spans)-1].Text += piece
		size += len(piece)
	}
	if size > mostBytes {
		e.Spans = append(e.Spans, Span{Text: " …"})
	}
	for i := range e.Spans {
		e.Spans[i].Text = strings.ToValidUTF8(e.Spans[i].Text, "\uFFFD")
	}
	return e
}
