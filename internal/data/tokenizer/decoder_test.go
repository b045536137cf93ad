package tokenizer

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/assay/assay/internal/testkit/jobtest"
)

// These are the decoders of GPT-2 and Llama 3, of Llama 2, and of some converted SentencePiece models.
const (
	byteLevelDecoder = `{"type": "ByteLevel", "add_prefix_space": true, "trim_offsets": true, "use_regex": true}`
	fallbackDecoder  = `{"type": "Sequence", "decoders": [
		{"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"}, {"type": "Fuse"},
		{"type": "Strip", "content": " ", "start": 1, "stop": 0}]}`
	metaspaceDecoder = `{"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false}`
)

// withDecoder returns the tokenizer.json of a fixture, with the given decoder.
func withDecoder(t *testing.T, family, decoder string) []byte {
	var sections map[string]json.RawMessage
	jobtest.Check(t, json.Unmarshal(fixtures(t)[family].Tokenizer, &sections))
	sections["decoder"] = json.RawMessage(decoder)
	file, err := json.Marshal(sections)
	jobtest.Check(t, err)
	return file
}

// stream returns what a decoder gives for each token, and then at the end.
func stream(t *testing.T, tokenizer *Tokenizer, ids []int32) (parts []string) {
	decoder, err := tokenizer.NewDecoder()
	jobtest.Check(t, err)
	for _, id := range ids {
		parts = append(parts, decoder.Add(id))
	}
	return append(parts, decoder.End())
}

func TestStreamedTextIsWholeCharactersAndComesAtOnce(t *testing.T) {
	const text = "The caf\u00e9 \u0928\u092e \u4e2d ends"
	for family, decoder := range map[string]string{"smollm2": byteLevelDecoder, "llama2": fallbackDecoder} {
		tokenizer := parse(t, withDecoder(t, family, decoder))
		ids, err := tokenizer.Encode(text)
		jobtest.Check(t, err)
		parts := stream(t, tokenizer, append(ids, int32(tokenizer.Size()))) // A model may have more ids than tokens.
		isBroken := func(part string) bool { return !utf8.ValidString(part) }
		if strings.Join(parts, "") != text || slices.ContainsFunc(parts, isBroken) || parts[len(parts)-1] != "" {
			t.Errorf("%s: got %q", family, parts)
		}
	}
}

func TestAnyTokensGiveTheLibrarysText(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for family, decoder := range map[string]string{
		"smollm2": byteLevelDecoder, "llama2": fallbackDecoder, "mistral": metaspaceDecoder,
	} {
		file := withDecoder(t, family, decoder)
		tokenizer, lists := parse(t, file), make([][]int32, 2000)
		for i := range lists {
			for range 1 + random.IntN(8) {
				lists[i] = append(lists[i], random.Int32N(int32(tokenizer.Size())))
			}
		}
		var want []string
		askLibrary(t, "decode.py", jobtest.File(t, string(file)), lists, &want)
		for i, ids := range lists {
			if got := strings.Join(stream(t, tokenizer, ids), ""); got != want[i] {
				t.Errorf("%s, %v: got %+q, want %+q", family, ids, got, want[i])
				break
			}
		}
	}
}

func TestAnUnknownDecoderIsRefusedByName(t *testing.T) {
	for decoder, says := range map[string]string{`{"type": "CTC"}`: `"CTC"`, "null": "has no decoder"} {
		if _, err := parse(t, withDecoder(t, "gpt2", decoder)).NewDecoder(); !strings.Contains(fmt.Sprint(err), says) {
			t.Errorf("%s: got %v", decoder, err)
		}
	}
}
