package dashboard

import (
	"context"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/coordinator/internal/memory"
	"github.com/assay/assay/internal/data/modelindex"
	"github.com/assay/assay/internal/data/tokenizer"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/wire/badfield"
)

// A parsed tokenizer takes up to tokenizerCopies times the memory of its file.
const tokenizerCopies = 12

// baseFiles returns the configuration, the tokenizer and the chat template of a pretrained model that the visitor may
// use, and reserves the memory for parsing them.
func (s *server) baseFiles(ctx context.Context, meter *memory.Meter, hashText string) (map[string][]byte, error) {
	hash, err := blob.ParseHash(hashText)
	if err != nil {
		return nil, badfield.Errorf("base", "%v", err)
	}
	fetch := s.meteredFetch(ctx, meter)
	text, err := fetch(hash)
	if status.Code(err) == codes.NotFound {
		return nil, badfield.Errorf("base", "is not a model of yours, nor one that the cluster offers")
	} else if err != nil {
		return nil, err
	}
	index, err := modelindex.Decode(text)
	if err != nil || len(index.Files) == 0 {
		return nil, badfield.Errorf("base", "is not a pretrained model")
	}
	files, err := index.ReadFiles(fetch)
	if err != nil {
		return nil, err
	}
	return files, meter.Keep(tokenizerCopies * int64(len(files[modelindex.TokenizerFile])))
}

// An example is one stored example of a dataset of tokens, spelled as text. Label is its class, if it has one.
type example struct {
	Spans []span `json:"spans"`
	Label string `json:"label"`
}

// A span is a run of tokens that are all trained on, or of which none is.
type span struct {
	Text    string `json:"text"`
	Trained bool   `json:"trained"`
}

// firstExamples returns the first training examples of a dataset of tokens. It returns none if the visitor no longer
// has the tokenizer that made them.
func (s *server) firstExamples(fetch dataset.Fetch, meter *memory.Meter, m *dataset.Manifest) ([]example, error) {
	const wanted = 4
	list := []example{}
	if m.Tokenized == nil {
		return list, nil
	}
	file, err := fetch(m.Tokenized.Tokenizer)
	if status.Code(err) == codes.NotFound {
		return list, nil
	} else if err != nil {
		return nil, err
	} else if err := meter.Keep(tokenizerCopies * int64(len(file))); err != nil {
		return nil, err
	}
	t, err := tokenizer.Parse(file)
	if err != nil {
		return nil, badfield.Errorf("hash", "the dataset's tokenizer cannot be read: %v", err)
	}
	reader, b := dataset.NewReader(m, fetch, s.engine), dataset.NewTokenBatch(m.Inputs())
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
func spell(t *tokenizer.Tokenizer, ids, targets []float32, classes []string) (e example) {
	const mostBytes = 16 << 10
	if class := int(targets[0]); class >= 0 && class < len(classes) {
		e.Label = classes[class]
	}
	size := 0
	for i := 0; i < len(ids) && size <= mostBytes; i++ {
		trained := len(classes) == 0 && i > 0 && targets[i-1] >= 0
		if i == 0 || e.Spans[len(e.Spans)-1].Trained != trained {
			e.Spans = append(e.Spans, span{Trained: trained})
		}
		piece := "\uFFFD" // A model's vocabulary may be larger than its tokenizer's.
		if int(ids[i]) < t.Size() {
			piece = t.Piece(int32(ids[i]))
		}
		e.Spans[len(e.Spans)-1].Text += piece
		size += len(piece)
	}
	if size > mostBytes {
		e.Spans = append(e.Spans, span{Text: " …"})
	}
	for i := range e.Spans {
		e.Spans[i].Text = strings.ToValidUTF8(e.Spans[i].Text, "\uFFFD")
	}
	return e
}
