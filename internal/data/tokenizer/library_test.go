package tokenizer

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/rangetable"

	"github.com/assay/assay/internal/data/ingest"
	"github.com/assay/assay/internal/data/ingest/record"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/testkit/hubtest"
	"github.com/assay/assay/internal/testkit/jobtest"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// awkwardTexts returns the fixtures' texts, random mixtures of their parts, and a text around each character of
// Unicode. The short form takes only every 37th character.
func awkwardTexts(t *testing.T) (texts []string) {
	var parts []string
	for _, c := range fixtures(t)["gpt2"].Cases {
		texts = append(texts, c.Text)
		parts = slices.Concat(parts, strings.Split(c.Text[:min(len(c.Text), 60)], ""), strings.Fields(c.Text))
	}
	parts = slices.DeleteFunc(parts, func(part string) bool { return !utf8.ValidString(part) })
	parts = append(parts, "<|endoftext|>", "<|im_end|>", "[MASK]", "[SEP]")
	random := rand.New(rand.NewPCG(1, 2))
	for range jobtest.Size(1000, 20000) {
		var text strings.Builder
		for range random.IntN(30) {
			text.WriteString(parts[random.IntN(len(parts))])
		}
		texts = append(texts, text.String())
	}
	texts = append(texts, "a\u166da a\u1734a a\u1885a a\u1886a a\ua9bda a\U000111c9a") // Their classes have changed.
	known := rangetable.Assigned(unicode.Version)
	for r := rune(0); r <= unicode.MaxRune; r += jobtest.Size[rune](37, 1) {
		// The library may know characters that are newer than Go's tables, and private ones are all alike.
		if unicode.Is(known, r) && utf8.ValidRune(r) && (!unicode.Is(unicode.Co, r) || r%256 == 0) {
			texts = append(texts, strings.ReplaceAll("a#1 ##'s e#\u0323#.", "#", string(r)))
		}
	}
	return texts
}

// askLibrary runs a script of testdata on the tokenizer in a file, and decodes the script's answers to the questions.
func askLibrary(t *testing.T, script, path string, questions, answers any) {
	input, err := json.Marshal(questions)
	jobtest.Check(t, err)
	cmd := exec.CommandContext(t.Context(), hubtest.Python(t), "testdata/"+script, path)
	cmd.Stdin, cmd.Stderr = bytes.NewReader(input), t.Output()
	output, err := cmd.Output()
	jobtest.Check(t, err)
	jobtest.Check(t, json.Unmarshal(output, answers))
}

// compareWithLibrary checks that the tokenizer in a file gives the tokenizers library's ids for each text.
func compareWithLibrary(t *testing.T, path string, texts []string) {
	var want [][]int32
	askLibrary(t, "encode.py", path, texts, &want)
	data, err := os.ReadFile(path)
	jobtest.Check(t, err)
	tokenizer, wrong := parse(t, data), 0
	for i, text := range texts {
		if got := encodeWhole(t, tokenizer, text); !slices.Equal(got, want[i]) {
			wrong++
			if wrong <= 20 {
				t.Logf("%+q:\ngot  %v\nwant %v", text, got, want[i])
			}
		}
	}
	if wrong > 0 {
		t.Errorf("%d of %d texts have other ids than the library gives", wrong, len(texts))
	}
}

func TestAwkwardTextsGiveTheLibrarysIDs(t *testing.T) {
	texts := awkwardTexts(t)
	for name, f := range fixtures(t) {
		t.Run(name, func(t *testing.T) { compareWithLibrary(t, jobtest.File(t, string(f.Tokenizer)), texts) })
	}
	compareRealTokenizers(t, texts)
}

func TestEveryRowOfRealTextGivesTheLibrarysIDs(t *testing.T) {
	jobtest.OnlyLong(t)
	paths, err := filepath.Glob(filepath.Join(hubtest.TextSets(t), "*", "*.*"))
	jobtest.Check(t, err)
	var texts []string
	for _, path := range paths {
		source := ingest.Config{Spec: &assayv1.DatasetSpec{Origin: &assayv1.DatasetSpec_Source{Source: path}}}
		jobtest.Check(t, ingest.ReadRecords(t.Context(), source, func(_ dataset.Split, row record.Record) error {
			for _, value := range row.Fields {
				var text string
				if json.Unmarshal(value, &text) == nil {
					texts = append(texts, text)
				}
			}
			return nil
		}))
	}
	if len(texts) == 0 {
		t.Fatal("the folder has no rows of text")
	}
	t.Logf("%d files hold %d texts", len(paths), len(texts))
	slices.Sort(texts)
	compareRealTokenizers(t, slices.Compact(texts))
}

// compareRealTokenizers calls compareWithLibrary for the tokenizer of each real model.
func compareRealTokenizers(t *testing.T, texts []string) {
	for _, name := range hubtest.Models() {
		t.Run(name, func(t *testing.T) {
			path, err := hubtest.Cached(t, name).Path(t.Context(), "tokenizer.json")
			jobtest.Check(t, err)
			compareWithLibrary(t, path, texts)
		})
	}
}
