package tokenizer

import (
	"cmp"
	"container/heap"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// These bound the cache of words that a BPE model has already spelled.
const maxCachedWords, maxCachedWordBytes = 1 << 16, 64

// A bpe is a byte-pair encoding model. It starts with one token for each character of a word, and repeatedly merges
// the two neighbours whose merge has the lowest rank.
type bpe struct {
	Vocabulary   map[string]int32 `json:"vocab"`
	Merges       []mergeSpec      `json:"merges"`
	Unknown      *string          `json:"unk_token"`
	FuseUnknown  bool             `json:"fuse_unk"`      // whether a run of unknown characters is one token
	ByteFallback bool             `json:"byte_fallback"` // whether an unknown character is spelled as <0xC3><0xA9>
	IgnoreMerges bool             `json:"ignore_merges"` // whether a word that is in the vocabulary is one token
	Dropout      float64          `json:"dropout"`
	WordPrefix   string           `json:"continuing_subword_prefix"`
	WordSuffix   string           `json:"end_of_word_suffix"`

	merges map[[2]int32]merge
	cache  map[string][]int32
}

// A mergeSpec is the two tokens of one merge. A file writes them as ["a", "b"], or in older releases as "a b".
type mergeSpec [2]string

// UnmarshalJSON implements json.Unmarshaler.
func (m *mergeSpec) UnmarshalJSON(data []byte) error {
	if data[0] == '[' {
		return json.Unmarshal(data, (*[2]string)(m))
	}
	var text string
	err := json.Unmarshal(data, &text)
	m[0], m[1], _ = strings.Cut(text, " ")
	return err
}

// A merge replaces two neighbouring tokens with one. Merges of lower rank are applied first.
type merge struct {
	rank   int
	result int32
}

// parseBPE reads the "model" section of a tokenizer.json whose model is BPE.
func parseBPE(section json.RawMessage) (*bpe, error) {
	b := &bpe{merges: map[[2]int32]merge{}, cache: map[string][]int32{}}
	if err := json.Unmarshal(section, b); err != nil {
		return nil, fmt.Errorf("the BPE model is malformed: %w", err)
	}
	if b.Dropout != 0 {
		return nil, errors.New("the BPE model has dropout, which would give a text different tokens each time")
	} else if b.WordPrefix != "" || b.WordSuffix != "" {
		return nil, errors.New("BPE with continuing_subword_prefix or end_of_word_suffix is not supported")
	}
	if b.Unknown != nil {
		if _, known := b.Vocabulary[*b.Unknown]; !known {
			return nil, fmt.Errorf("the unk_token %.40q is not in the vocabulary", *b.Unknown)
		}
	}
	for rank, pair := range b.Merges {
		left, hasLeft := b.Vocabulary[pair[0]]
		right, hasRight := b.Vocabulary[pair[1]]
		result, hasResult := b.Vocabulary[pair[0]+pair[1]]
		if !hasLeft || !hasRight || !hasResult {
			return nil, fmt.Errorf("the merge of %.40q needs a token that is not in the vocabulary", pair)
		}
		b.merges[[2]int32{left, right}] = merge{rank, result}
	}
	b.Merges = nil
	return b, nil
}

func (b *bpe) appendWord(ids []int32, word string) []int32 {
	if id, known := b.Vocabulary[word]; known && b.IgnoreMerges {
		return append(ids, id)
	}
	tokens, cached := b.cache[word]
	if !cached {
		tokens = b.applyMerges(b.characters(word))
		if len(b.cache) < maxCachedWords && len(word) <= maxCachedWordBytes {
			b.cache[strings.Clone(word)] = tokens
		}
	}
	return append(ids, tokens...)
}

// characters returns the tokens of a word's single characters. A character that the vocabulary lacks becomes its
// bytes, or else the unknown token. A model that has neither drops the character, as it did in its own training.
func (b *bpe) characters(word string) (ids []int32) {
	// The tokenizers library writes an unknown token only once a known character follows, even if bytes come between.
	pendingUnknown := false
	flush := func() {
		if pendingUnknown {
			ids, pendingUnknown = append(ids, b.Vocabulary[*b.Unknown]), false
		}
	}
	for at, r := range word {
		character := word[at : at+utf8.RuneLen(r)]
		if id, known := b.Vocabulary[character]; known {
			flush()
			ids = append(ids, id)
		} else if spelled := b.byteTokens(character); spelled != nil {
			ids = append(ids, spelled...)
		} else if b.Unknown != nil {
			if !b.FuseUnknown {
				flush()
			}
			pendingUnknown = true
		}
	}
	flush()
	return ids
}

// byteTokens returns one token for each byte of a character, or nil if the model cannot spell the character that way.
func (b *bpe) byteTokens(character string) (ids []int32) {
	for i := 0; b.ByteFallback && i < len(character); i++ {
		id, known := b.Vocabulary[fmt.Sprintf("<0x%02X>", character[i])]
		if !known {
			return nil
		}
		ids = append(ids, id)
	}
	return ids
}

// applyMerges merges neighbouring tokens until no merge applies. It overwrites ids. A heap keeps this fast even where
// a whole text is one word, as it is for Llama 2 and Mistral.
func (b *bpe) applyMerges(ids []int32) []int32 {
	const absorbed = -1 // the id of a token that has been merged into its left neighbour
	previous, next := make([]int, len(ids)), make([]int, len(ids))
	mergeAt := func(left int) (merge, bool) {
		if left < 0 || next[left] == len(ids) {
			return merge{}, false
		}
		m, exists := b.merges[[2]int32{ids[left], ids[next[left]]}]
		return m, exists
	}
	var queue mergeQueue
	consider := func(left int) {
		if m, exists := mergeAt(left); exists {
			heap.Push(&queue, candidate{m, left})
		}
	}
	for i := range ids {
		previous[i], next[i] = i-1, i+1
		consider(i)
	}
	for len(queue) > 0 {
		c := heap.Pop(&queue).(candidate)
		if current, exists := mergeAt(c.left); !exists || current.result != c.result {
			continue // An earlier merge has changed one of the two tokens.
		}
		right := next[c.left]
		ids[c.left], ids[right], next[c.left] = c.result, absorbed, next[right]
		if next[right] < len(ids) {
			previous[next[right]] = c.left
		}
		consider(previous[c.left])
		consider(c.left)
	}
	return slices.DeleteFunc(ids, func(id int32) bool { return id == absorbed })
}

func (b *bpe) piece(token string) string {
	if digits, isByte := strings.CutPrefix(token, "<0x"); b.ByteFallback && isByte && len(digits) == 3 {
		if value, err := strconv.ParseUint(digits[:2], 16, 8); err == nil {
			return string([]byte{byte(value)})
		}
	}
	return strings.ReplaceAll(token, "▁", " ") // SentencePiece writes a space as this block.
}

// A candidate is a merge that applied, when it was queued, to the token at the position left and its right neighbour.
type candidate struct {
	merge
	left int
}

// A mergeQueue is a heap of candidates, ordered by rank and then from left to right.
type mergeQueue []candidate

func (q mergeQueue) Len() int      { return len(q) }
func (q mergeQueue) Swap(i, j int) { q[i], q[j] = q[j], q[i] }
func (q *mergeQueue) Push(c any)   { *q = append(*q, c.(candidate)) }

func (q mergeQueue) Less(i, j int) bool {
	return cmp.Or(q[i].rank-q[j].rank, q[i].left-q[j].left) < 0
}

func (q *mergeQueue) Pop() any {
	last := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return last
}
