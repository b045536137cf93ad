package tokenizer

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/assay/assay/internal/testkit/jobtest"
)

// A fixture is a small tokenizer, with the tokenizers library's ids for some texts. write_fixtures.py writes them.
type fixture struct {
	Tokenizer json.RawMessage
	Cases     []struct {
		Text string
		IDs  []int32
	}
}

// fixtures returns every fixture, by the name of its family of models.
func fixtures(t testing.TB) map[string]fixture {
	paths, err := filepath.Glob("testdata/*.json")
	jobtest.Check(t, err)
	all := map[string]fixture{}
	for _, path := range paths {
		var f fixture
		data, err := os.ReadFile(path)
		jobtest.Check(t, err)
		jobtest.Check(t, json.Unmarshal(data, &f))
		all[strings.TrimSuffix(filepath.Base(path), ".json")] = f
	}
	if len(all) == 0 {
		t.Fatal("there is no fixture")
	}
	return all
}

func parse(t testing.TB, data []byte) *Tokenizer {
	tokenizer, err := Parse(data)
	jobtest.Check(t, err)
	return tokenizer
}

// encodeWhole returns a text's ids with the tokenizer's prefix and suffix, as the tokenizers library does.
func encodeWhole(t testing.TB, tokenizer *Tokenizer, text string) []int32 {
	ids, err := tokenizer.Encode(text)
	jobtest.Check(t, err)
	return slices.Concat(tokenizer.Prefix, ids, tokenizer.Suffix)
}

func TestEveryFamilyGivesTheLibrarysIDs(t *testing.T) {
	for name, f := range fixtures(t) {
		tokenizer := parse(t, f.Tokenizer)
		for _, c := range f.Cases {
			if got := encodeWhole(t, tokenizer, c.Text); !slices.Equal(got, c.IDs) {
				t.Errorf("%s, %+q:\ngot  %v\nwant %v", name, c.Text, got, c.IDs)
			}
		}
	}
}

func TestPiecesSpellTheText(t *testing.T) {
	const text = "The caf\u00e9 \u4f60\u597d</s>12"
	all := fixtures(t)
	for name, want := range map[string]string{
		"smollm2": text, "mistral": " " + text, "bert-uncased": " the cafe \u4f60 \u597d</s> 12",
	} {
		tokenizer, got := parse(t, all[name].Tokenizer), ""
		ids, err := tokenizer.Encode(text)
		jobtest.Check(t, err)
		for _, id := range ids {
			got += tokenizer.Piece(id)
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
}

func TestUnknownPartsAreRefusedByName(t *testing.T) {
	const model = `"model": {"type": "BPE", "vocab": {"a": 0}, "merges": []}`
	for file, says := range map[string]string{
		`version https://git-lfs`:               "not a tokenizer's JSON",
		`{}`:                                    "no model section",
		`{"model": {"unk_id": 2, "vocab": []}}`: `"Unigram"`,
		`{"model": {"type": "BPE", "dropout": 0.1}}`:                       "dropout",
		`{"model": {"type": "BPE", "end_of_word_suffix": "</w>"}}`:         "end_of_word_suffix",
		`{"model": {"type": "BPE", "vocab": {"a": -1}}}`:                   "has the id -1",
		`{"model": {"type": "BPE", "vocab": {"a": 0}, "merges": ["a a"]}}`: "not in the vocabulary",
		`{"model": {"type": "WordPiece", "unk_token": "?"}}`:               `unk_token "?"`,
		`{"normalizer": {"type": "Precompiled"}, ` + model + `}`:           `"Precompiled"`,
		`{"post_processor": {"type": "New"}, ` + model + `}`:               `"New"`,

		`{"pre_tokenizer": {"type": "Split", "behavior": "Removed"}, ` + model +
			`}`: `"Removed"`,
		`{"pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "Whitespace"}]}, ` + model +
			`}`: "Whitespace",
	} {
		if _, err := Parse([]byte(file)); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%s: got %v, want %s", file, err, says)
		}
	}
}

func FuzzParseAndEncode(f *testing.F) {
	f.Add(`{"model": {"vocab": {"a": 0, "aa": 1}, "merges": ["a a"]}, "added_tokens": [{"id": 2, "content": "b"}]}`,
		"aab")
	f.Fuzz(func(t *testing.T, file, text string) {
		tokenizer, err := Parse([]byte(file))
		if err != nil {
			return
		}
		ids, _ := tokenizer.Encode(strings.ToValidUTF8(text, ""))
		if slices.ContainsFunc(ids, func(id int32) bool { return id < 0 || int(id) >= tokenizer.Size() }) {
			t.Errorf("%v has an id that the tokenizer lacks", ids)
		}
	})
}
