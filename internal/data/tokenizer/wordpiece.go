package tokenizer

import (
	"encoding/json"
	"fmt"
	"strings"
	"unicode/utf8"
)

// A wordPiece is BERT's model. It spells a word from left to right, always with the longest token that fits.
type wordPiece struct {
	Vocabulary    map[string]int32 `json:"vocab"`
	Unknown       string           `json:"unk_token"`
	Continuation  string           `json:"continuing_subword_prefix"` // the mark of a token within a word, such as ##
	MaxWordLength int              `json:"max_input_chars_per_word"`
}

// parseWordPiece reads the "model" section of a tokenizer.json whose model is WordPiece.
func parseWordPiece(section json.RawMessage) (*wordPiece, error) {
	w := new(wordPiece)
	if err := json.Unmarshal(section, w); err != nil {
		return nil, fmt.Errorf("the WordPiece model is malformed: %w", err)
	}
	if _, known := w.Vocabulary[w.Unknown]; !known {
		return nil, fmt.Errorf("the unk_token %.40q is not in the vocabulary", w.Unknown)
	}
	return w, nil
}

// appendWord appends a word's tokens. A word that is too long, or cannot be spelled whole, is one unknown token.
func (w *wordPiece) appendWord(ids []int32, word string) []int32 {
	before := len(ids)
	if utf8.RuneCountInString(word) > w.MaxWordLength {
		return append(ids, w.Vocabulary[w.Unknown])
	}
	for mark := ""; word != ""; mark = w.Continuation {
		id, length := w.longestPrefix(mark, word)
		if length == 0 {
			return append(ids[:before], w.Vocabulary[w.Unknown])
		}
		ids, word = append(ids, id), word[length:]
	}
	return ids
}

// longestPrefix finds the longest start of text that is a token when mark is put before it. length is that start's
// number of bytes, or 0 if there is no such token.
func (w *wordPiece) longestPrefix(mark, text string) (id int32, length int) {
	marked := mark + text
	for length = len(text); length > 0; length-- {
		if id, known := w.Vocabulary[marked[:len(mark)+length]]; known {
			return id, length
		}
	}
	return 0, 0
}

func (w *wordPiece) piece(token string) string {
	if rest, continues := strings.CutPrefix(token, w.Continuation); continues {
		return rest
	}
	return " " + token
}
