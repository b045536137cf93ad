// Package tokenizer turns text into token ids and back, as the tokenizer.json of a pretrained model describes. It gives
// what Hugging Face's tokenizers library gives, and refuses by name any part of the file that it does not implement.
//
// Text passes through four stages. Added tokens, such as <|im_end|>, are cut out first. The rest is normalized, and is
// split into words by the pre-tokenizer. The model, which is BPE or WordPiece, then spells each word in tokens.
//
// A tokenizer runs once, as a dataset is read, so it is no part of a job's arithmetic.
package tokenizer

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// maxID is the highest token id that a file may have.
const maxID = 1<<24 - 1

// A Tokenizer turns text into token ids. It is not safe for concurrent use.
type Tokenizer struct {
	// Prefix and Suffix are the special tokens that the model expects around a text, such as [CLS] and [SEP].
	Prefix, Suffix []int32

	rawTokens        addedTokens // the added tokens that are looked for before normalization
	normalizedTokens addedTokens // the added tokens that are looked for after it
	normalize        normalizer
	preTokenize      preTokenizer
	model            wordModel
	byteLevel        bool // whether the vocabulary is written in the alphabet of byteSymbols
	decoder          *decoderSpec

	tokens []string // the text of each id
	added  map[int32]addedToken

	recent      map[stretch][]int32
	recentBytes int
}

// A wordModel spells one word in tokens.
type wordModel interface {
	appendWord(ids []int32, word string) []int32
	// piece returns the text that a token of the vocabulary stands for.
	piece(token string) string
}

// Parse reads the contents of a tokenizer.json. The file's settings for truncation and padding are not applied, since
// the job's context decides both.
func Parse(data []byte) (*Tokenizer, error) {
	var file struct {
		AddedTokens   []addedToken       `json:"added_tokens"`
		Normalizer    *normalizerSpec    `json:"normalizer"`
		PreTokenizer  *preTokenizerSpec  `json:"pre_tokenizer"`
		PostProcessor *postProcessorSpec `json:"post_processor"`
		Decoder       *decoderSpec       `json:"decoder"`
		Model         json.RawMessage    `json:"model"`
	}
	if err := json.Unmarshal(data, &file); err != nil {
		return nil, fmt.Errorf("the file is not a tokenizer's JSON: %w", err)
	}
	t := &Tokenizer{added: map[int32]addedToken{}, decoder: file.Decoder}
	vocabulary, err := t.parseModel(file.Model)
	if err != nil {
		return nil, err
	}
	var normalizerErr, preTokenizerErr error
	t.normalize, normalizerErr = file.Normalizer.build()
	t.preTokenize, preTokenizerErr = file.PreTokenizer.build()
	t.byteLevel = file.PreTokenizer.isByteLevel()
	if err := errors.Join(normalizerErr, preTokenizerErr, file.PostProcessor.apply(t)); err != nil {
		return nil, err
	}
	return t, t.index(vocabulary, file.AddedTokens)
}

// parseModel sets the tokenizer's model from the "model" section of a tokenizer.json, and returns its vocabulary.
func (t *Tokenizer) parseModel(section json.RawMessage) (vocabulary map[string]int32, err error) {
	var kind struct {
		Type          string          `json:"type"`
		Merges        json.RawMessage `json:"merges"`
		MaxWordLength *int            `json:"max_input_chars_per_word"`
		UnknownID     *int            `json:"unk_id"`
	}
	if err := json.Unmarshal(section, &kind); err != nil {
		return nil, errors.New("the file has no model section, so it is not a tokenizer.json")
	}
	// Old files do not name their model's type.
	switch unnamed := kind.Type == ""; {
	case kind.Type == "BPE", unnamed && kind.Merges != nil:
		model, err := parseBPE(section)
		if err != nil {
			return nil, err
		}
		t.model = model
		return model.Vocabulary, nil
	case kind.Type == "WordPiece", unnamed && kind.MaxWordLength != nil:
		model, err := parseWordPiece(section)
		if err != nil {
			return nil, err
		}
		t.model = model
		return model.Vocabulary, nil
	case unnamed && kind.UnknownID != nil:
		kind.Type = "Unigram"
	}
	return nil, fmt.Errorf("the tokenizer's model is %q, and only BPE and WordPiece are supported", kind.Type)
}

// index builds the table of tokens by id, and the matchers of the added tokens.
func (t *Tokenizer) index(vocabulary map[string]int32, added []addedToken) error {
	enter := func(token string, id int32) error {
		if id < 0 || id > maxID {
			return fmt.Errorf("the token %.40q has the id %d, and ids go from 0 to %d", token, id, maxID)
		}
		if missing := int(id) + 1 - len(t.tokens); missing > 0 {
			t.tokens = append(t.tokens, make([]string, missing)...)
		}
		t.tokens[id] = token
		return nil
	}
	for token, id := range vocabulary {
		if err := enter(token, id); err != nil {
			return err
		}
	}
	for _, token := range added {
		if err := enter(token.Content, token.ID); err != nil {
			return err
		}
		t.added[token.ID] = token
		if token.Normalized {
			t.normalizedTokens.add(t.normalize(token.Content), token)
		} else {
			t.rawTokens.add(token.Content, token)
		}
	}
	for _, id := range slices.Concat(t.Prefix, t.Suffix) {
		if id < 0 || int(id) >= t.Size() {
			return fmt.Errorf("the post_processor adds the id %d, which is not in the vocabulary", id)
		}
	}
	return nil
}

// Encode returns the tokens of a text, without Prefix and Suffix. The text must be valid UTF-8.
func (t *Tokenizer) Encode(text string) ([]int32, error) {
	var ids []int32
	for i, raw := range t.rawTokens.split(text) {
		if raw.isToken {
			ids = append(ids, raw.id)
			continue
		}
		tokens, err := t.encodeStretch(stretch{raw.text, i == 0})
		if err != nil {
			return nil, err
		}
		ids = append(ids, tokens...)
	}
	return ids, nil
}

// A stretch is the text between two added tokens, before normalization.
type stretch struct {
	text       string
	startsText bool
}

// encodeStretch returns the tokens of a stretch, which the caller must not change. Recent stretches are remembered,
// since chats repeat their system prompts, and finding a chat's turns encodes its start once for each turn.
func (t *Tokenizer) encodeStretch(s stretch) (ids []int32, _ error) {
	const mostBytes, bytesPerEntry = 4 << 20, 64
	if ids, known := t.recent[s]; known {
		return ids, nil
	}
	for i, part := range t.normalizedTokens.split(t.normalize(s.text)) {
		if part.isToken {
			ids = append(ids, part.id)
			continue
		}
		words, err := t.preTokenize([]string{part.text}, s.startsText && i == 0)
		if err != nil {
			return nil, err
		}
		for _, word := range words {
			ids = t.model.appendWord(ids, word)
		}
	}
	if t.recent == nil || t.recentBytes > mostBytes {
		t.recent, t.recentBytes = map[stretch][]int32{}, 0
	}
	s.text = strings.Clone(s.text) // Otherwise the entry would keep the whole text alive.
	t.recent[s], t.recentBytes = ids, t.recentBytes+len(s.text)+bytesPerEntry
	return ids, nil
}

// Size returns one more than the highest token id.
func (t *Tokenizer) Size() int { return len(t.tokens) }

// Token returns a token as tokenizer.json writes it, such as "<|im_end|>". The id must be below Size.
func (t *Tokenizer) Token(id int32) string { return t.tokens[id] }

// Piece returns the bytes of text that a token stands for, which may be only part of a character. The id must be below
// Size. The pieces of a text's tokens spell the normalized text, sometimes with a space in front of it.
func (t *Tokenizer) Piece(id int32) string {
	if token, isAdded := t.added[id]; isAdded {
		return token.Content
	} else if t.byteLevel {
		return fromByteSymbols(t.tokens[id])
	}
	return t.model.piece(t.tokens[id])
}

// SpecialTokens returns the texts of the added tokens that the file marks as special, in sorted order.
func (t *Tokenizer) SpecialTokens() (texts []string) {
	for _, token := range t.added {
		if token.Special && token.Content != "" {
			texts = append(texts, token.Content)
		}
	}
	slices.Sort(texts)
	return texts
}
