// Package tokenrows turns a user's text into the shards that a pretrained model trains on. It encodes each row as an
// example, shuffles the examples, holds some out, and packs them into rows of one length.
//
// The examples wait in a temporary file, so memory holds only a few bytes for each of them.
package tokenrows

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/assay/assay/internal/data/example"
	"github.com/assay/assay/internal/data/ingest"
	"github.com/assay/assay/internal/data/ingest/record"
	"github.com/assay/assay/internal/data/ingest/table"
	"github.com/assay/assay/internal/data/ingest/unpack"
	"github.com/assay/assay/internal/data/modelindex"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/pretrained"
	"github.com/assay/assay/internal/engine/random"
)

const (
	// maxExamples is the most examples that a source may have.
	maxExamples = 1 << 25
	// A source that has only training rows gives up a tenth of them for testing, and at most mostTestExamples. A source
	// of under leastForTest examples gives up none, since it needs them all and so few would measure nothing.
	leastForTest, mostTestExamples = 200, 1000
)

// A reading holds the state of one call of Read.
type reading struct {
	ingest.Config
	encoder    *example.Encoder
	summary    *example.Summary
	vocabulary int
	spool      *spool
	// splits lists the numbers in spool of each split's examples.
	splits [dataset.Test + 1][]int32
	// classes numbers the classes in the order in which they first appear, as spool does.
	classes map[string]int
	// isTrained says that classes holds those of a trained model from the start, and that a row may have no other.
	isTrained bool
}

// Read reads the source that c names for the model that has these files, and stores its shards and its manifest.
func Read(ctx context.Context, c ingest.Config, files map[string][]byte) (*dataset.Manifest, error) {
	r, err := newReading(c, files)
	if err != nil {
		return nil, err
	}
	done, err := r.encodeAll(ctx)
	defer done()
	if err != nil {
		return nil, err
	} else if err := cmp.Or(r.summary.Check(), r.holdOut()); err != nil {
		return nil, err
	}
	m := &dataset.Manifest{Format: dataset.Format, Tokenized: r.origin(files)}
	m.Layout = dataset.TokenLayout(r.context(), r.vocabulary, r.summary.Classes())
	if err := m.Validate(); err != nil {
		return nil, err
	}
	for split := range dataset.Test + 1 {
		if err := r.store(ctx, m, split); err != nil {
			return nil, err
		}
	}
	_, err = r.Put(m.Encode())
	return m, err
}

func newReading(c ingest.Config, files map[string][]byte) (*reading, error) {
	if c.Progress == nil {
		c.Progress = func(string, int64, int64) {}
	}
	if c.Note == nil {
		c.Note = func(string) {}
	}
	c.MaxBytes = cmp.Or(c.MaxBytes, unpack.MaxBytes)
	config, err := pretrained.ParseConfig(files[modelindex.ConfigFile])
	if err != nil {
		return nil, err
	}
	text, err := example.ParseModel("the model", files)
	if err != nil {
		return nil, err
	}
	text.Positions = min(cmp.Or(text.Positions, config.Positions), config.Positions, dataset.MaxContext)
	encoder, err := example.NewEncoder(text, c.Spec)
	if err != nil {
		return nil, err
	}
	if encoder.Classifies() != config.Encoder {
		return nil, fmt.Errorf("the model's tokenizer does not suit a %s model; "+
			"only an encoder's tokenizer closes each text with a separator", config.Family)
	}
	return &reading{
		Config: c, encoder: encoder, summary: example.NewSummary(encoder), vocabulary: config.Vocabulary,
		classes: map[string]int{},
	}, nil
}

// encodeAll encodes the source's rows into a temporary file. The caller must call done, even after an error.
func (r *reading) encodeAll(ctx context.Context) (done func(), _ error) {
	temporary := unpack.New(ctx, r.Progress)
	file, err := temporary.Temp()
	if err != nil {
		return temporary.Close, err
	}
	r.spool = newSpool(file)
	if err := ingest.ReadRecords(ctx, r.Config, r.add); err != nil {
		return temporary.Close, err
	}
	for _, note := range r.summary.Notes() {
		r.Note(note)
	}
	return temporary.Close, r.spool.flush()
}

// add encodes one row of the source, and keeps its example unless that has lost all its trained tokens.
func (r *reading) add(split dataset.Split, row record.Record) error {
	e, kept, err := r.summary.Add(split, row)
	if err != nil || !kept {
		return err
	}
	if highest := slices.Max(slices.Concat(e.IDs, e.Labels)); int(highest) >= r.vocabulary {
		return fmt.Errorf("%s: the row has the token %d, and the model's vocab_size is only %d",
			row.Place, highest, r.vocabulary)
	}
	if _, isKnown := r.classes[e.Class]; !isKnown {
		if r.isTrained && r.encoder.Classifies() {
			return fmt.Errorf("%s: %w", row.Place, table.UnknownClass(e.Class, slices.Sorted(maps.Keys(r.classes))))
		} else if split != dataset.Train && r.encoder.Classifies() && !r.Spec.GetUnseenClasses() {
			return fmt.Errorf("%s: no training row has the class %.80q; correct it, or set unseen_classes to true",
				row.Place, e.Class)
		}
		r.classes[e.Class] = len(r.classes)
	}
	if r.spool.count() == maxExamples || r.spool.bytes() > r.MaxBytes {
		return fmt.Errorf("the source comes to more than %d rows or %d bytes of tokens, which are the limits",
			maxExamples, r.MaxBytes)
	}
	r.splits[split] = append(r.splits[split], int32(r.spool.count()))
	return r.spool.add(dataset.Example{IDs: e.IDs, Labels: e.Labels, Class: r.classes[e.Class]})
}

// holdOut shuffles the training examples, and moves some of them to the splits that the source lacks. Files are often
// sorted, so without shuffling each slot would see only one kind of example.
func (r *reading) holdOut() error {
	inOrder := r.splits[dataset.Train]
	train, order := make([]int32, len(inOrder)), random.Stream{Purpose: random.IngestOrder}.Permutation(len(inOrder))
	for i := range train {
		train[i] = inOrder[order.At(i)]
	}
	hasValidation := len(r.splits[dataset.Validation]) > 0
	if !hasValidation && len(r.splits[dataset.Test]) == 0 && len(train) >= leastForTest {
		kept := len(train) - min(len(train)/10, mostTestExamples)
		train, r.splits[dataset.Test] = train[:kept], train[kept:]
		r.Note(fmt.Sprintf("%d of the %d rows are held out for testing, since the source has no test rows",
			len(inOrder)-kept, len(inOrder)))
	}
	if amount := r.Spec.GetValidation(); amount > 0 {
		if hasValidation {
			return errors.New("validation does not apply, since the source has validation rows of its own; remove it")
		}
		held, err := ingest.HeldOut(dataset.Validation, amount, len(train))
		if err != nil {
			return err
		}
		train, r.splits[dataset.Validation] = train[:len(train)-held], train[len(train)-held:]
	}
	r.splits[dataset.Train] = train
	return nil
}

// origin describes how the examples were made, so that a job can check its tokenizer against the data, and can save its
// model with the template that it was trained with.
func (r *reading) origin(files map[string][]byte) *dataset.Tokenized {
	origin := &dataset.Tokenized{Tokenizer: blob.Sum(files[modelindex.TokenizerFile]), Prompts: dataset.PlainPrompts}
	if r.encoder.UsesTemplate() {
		origin.Prompts, origin.Template = dataset.ChatPrompts, blob.Sum(files[modelindex.TemplateFile])
	} else if slices.Equal(r.summary.Forms(), []string{example.AlpacaForm}) {
		origin.Prompts = dataset.AlpacaPrompts
	}
	return origin
}

func (r *reading) packs() bool { return r.Spec.Packing == nil || r.Spec.GetPacking() }

// context returns the number of tokens in a stored row. A row costs the same however much of it is padding, so the
// context is fitted to the examples, unless the user has chosen the length of packed rows.
func (r *reading) context() int {
	const examplesPerRow, multiple = 4, 16
	if r.packs() && r.Spec.Context != nil {
		return r.encoder.Context
	}
	needed := r.spool.longest
	if r.packs() { // Rows with room for several examples of the mean length leave little padding.
		needed = max(needed, int(examplesPerRow*r.spool.tokens/int64(r.spool.count())))
	}
	return min((needed+multiple-1)/multiple*multiple, r.encoder.Context)
}

// store packs the examples of a split into rows, and stores those rows as shards.
func (r *reading) store(ctx context.Context, m *dataset.Manifest, split dataset.Split) error {
	numbers := r.splits[split]
	if len(numbers) == 0 {
		return nil
	}
	classNumbers := make([]int, len(r.classes)) // the final number of each class, by its number in the spool
	for number, class := range m.Classes {
		classNumbers[r.classes[class]] = number
	}
	var (
		done, rows int64
		failure    error
	)
	packed := func(yield func([]dataset.Example) bool) {
		for row := range pack(numbers, r.spool.length, m.Shape[0], r.packs()) {
			examples := make([]dataset.Example, len(row))
			for i := 0; i < len(row) && failure == nil; i++ {
				examples[i], failure = r.spool.read(row[i])
				examples[i].Class = classNumbers[examples[i].Class]
			}
			done, rows, failure = done+int64(len(row)), rows+1, cmp.Or(failure, ctx.Err())
			if rows*int64(m.RowBytes()) > r.MaxBytes {
				failure = fmt.Errorf("the %s rows come to more than %d bytes, which is the limit", split, r.MaxBytes)
			}
			r.Progress("rows stored", done, int64(len(numbers)))
			if failure != nil || !yield(examples) {
				return
			}
		}
	}
	err := m.WriteTokens(split, packed, r.Put)
	return cmp.Or(failure, err)
}
