package example

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/assay/assay/internal/data/hub"
	"github.com/assay/assay/internal/data/ingest/record"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/testkit/jobtest"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// smallModel loads a model that has the tokenizer of one of package tokenizer's fixtures, and the given other files.
func smallModel(t *testing.T, family string, files map[string]string) (*Model, error) {
	var fixture struct{ Tokenizer json.RawMessage }
	data, err := os.ReadFile("../tokenizer/testdata/" + family + ".json")
	jobtest.Check(t, err)
	jobtest.Check(t, json.Unmarshal(data, &fixture))
	dir := t.TempDir()
	jobtest.Check(t, os.WriteFile(filepath.Join(dir, "tokenizer.json"), fixture.Tokenizer, 0o600))
	for name, text := range files {
		jobtest.Check(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	folder, err := hub.Open(t.Context(), dir, hub.Config{})
	jobtest.Check(t, err)
	return LoadModel(t.Context(), folder)
}

// smallModels returns a base model, a chat model and an encoder. The tokenizers of all three add the BOS <s>.
func smallModels(t *testing.T) (base, instruct, encoder *Model) {
	base, err := smallModel(t, "llama3", map[string]string{"config.json": `{"eos_token_id": [2], "n_positions": 99}`})
	jobtest.Check(t, err)
	instruct, err = smallModel(t, "llama3", map[string]string{
		"tokenizer_config.json": `{"bos_token": {"content": "<s>"}, "eos_token": "</s>", "chat_template": "unused"}`,
		"chat_template.jinja": "{{ bos_token }}{{ tools | tojson if tools }}" +
			"{% for m in messages %}{{ m.role }}\n{{ m.content }}</s>{% endfor %}\r\n",
	})
	jobtest.Check(t, err)
	encoder, err = smallModel(t, "bert-uncased", nil)
	jobtest.Check(t, err)
	return base, instruct, encoder
}

func newEncoder(t *testing.T, m *Model, options string) (*Encoder, error) {
	spec := new(assayv1.DatasetSpec)
	jobtest.Check(t, protojson.Unmarshal([]byte("{"+options+"}"), spec))
	return NewEncoder(m, spec)
}

func recordOf(t *testing.T, members string) record.Record {
	r := record.Record{Place: "rows.jsonl line 7"}
	jobtest.Check(t, json.Unmarshal([]byte("{"+members+"}"), &r.Fields))
	return r
}

// marked encodes a row and spells it again, with ⟦ and ⟧ around the tokens that have labels.
func marked(t *testing.T, m *Model, options, members string) (string, error) {
	encoder, err := newEncoder(t, m, options)
	if err != nil {
		return "", err
	}
	e, err := encoder.Encode(recordOf(t, members))
	text := ""
	for i, id := range e.IDs {
		if e.Labels == nil || e.Labels[i] == Untrained {
			text += m.Tokenizer.Piece(id)
		} else {
			text += "⟦" + m.Tokenizer.Piece(e.Labels[i]) + "⟧"
		}
	}
	return strings.ReplaceAll(text, "⟧⟦", "") + e.Class, err
}

const (
	question = `{"role": "user", "content": "q"}`
	answer   = `{"role": "assistant", "content": "a"}`
	exchange = "<s>user\nq</s>assistant\n⟦a</s>⟧"
)

func TestEveryFormOfRowTrainsOnItsAnswerAndItsEnd(t *testing.T) {
	base, instruct, encoder := smallModels(t)
	for _, c := range []struct {
		model              *Model
		options, row, want string
	}{
		{instruct, "", `"messages": [` + question + `,` + answer + `], "prompt": "q", "text": "x"`, exchange},
		{instruct, "", fmt.Sprintf(`"Messages": %q`, "["+question+","+answer+"]"), exchange},
		{instruct, "", `"conversations": [{"from": "human", "value": "q"}, {"from": "gpt", "value": "a"}]`, exchange},
		{
			instruct, "", `"messages": [{"role": "User", "content": [{"type": "text", "text": "q"}]},` + answer + `]`,
			exchange,
		},
		{instruct, "", `"prompt": "q", "completion": "a"`, exchange},
		{instruct, `"prompt": "mr", "completion": "ref"`, `"mr": "q", "ref": "a", "messages": []`, exchange},
		{instruct, `"ignore": ["input_ids"]`, `"prompt": "q", "completion": "a", "input_ids": [1]`, exchange},
		{instruct, "", fmt.Sprintf(`"prompt": %q, "completion": %q`, "["+question+"]", "["+answer+"]"), exchange},
		{instruct, "", `"instruction": "q", "input": " ", "output": "a", "text": "x"`, exchange},
		{
			instruct, "", `"system": "s", "instruction": "q", "input": "i", "output": 42`,
			"<s>system\ns</s>user\nq\n\ni</s>assistant\n⟦42</s>⟧",
		},
		{
			instruct, "", `"prompt": [` + answer + `,` + question + `], "completion": [` + answer + `]`,
			"<s>assistant\na</s>user\nq</s>assistant\n⟦a</s>⟧",
		},
		{
			instruct, "", `"tools": [{"z": 1, "a": 2}], "messages": [` + answer + `]`,
			`<s>[{"z": 1, "a": 2}]assistant` + "\n⟦a</s>⟧",
		},
		{instruct, `"train_on": "all"`, `"prompt": "q", "completion": "a"`, "⟦<s>user\nq</s>assistant\na</s>⟧"},
		{instruct, `"chat_template": false`, `"prompt": "<s>q:", "completion": " a</s>\n"`, "<s>q:⟦ a</s>⟧"},
		{instruct, "", `"text": "plain"`, "<s>⟦plain</s>⟧"},

		// The prompt's last space and the completion's first word make one token, which the model must write.
		{base, "", `"prompt": "q ", "completion": "the"`, "<s>q⟦ the</s>⟧"},
		{base, "", `"prompt": "q  ", "completion": "the"`, "<s>q ⟦ the</s>⟧"},
		{
			base, "", `"instruction": "q", "input": "i", "output": "a"`,
			"<s>### Instruction:\nq\n\n### Input:\ni\n\n### Response:\n⟦a</s>⟧",
		},
		{base, "", `"system": "s", "prompt": "q", "completion": "?"`, "<s>s\n\nq⟦?</s>⟧"},
		{base, "", `"input_ids": [1, 0, 2], "completion_mask": [0, 0, 1]`, "<s><unk>⟦</s>⟧"},
		{base, "", `"input_ids": [1, 0, 2], "labels": [-100, -100, 1]`, "<s><unk>⟦<s>⟧"},
		{base, "", `"input_ids": [1, 2, 0], "attention_mask": [1, 1, 0]`, "⟦<s></s>⟧"},

		{encoder, "", `"text": "The Update", "label": 3.0`, "<s> the update</s>3"},
		{encoder, `"context": 3, "text": "x", "label": "y"`, `"x": "a a a", "y": " spam "`, "<s> a</s>spam"},
	} {
		if got, err := marked(t, c.model, c.options, c.row); err != nil || got != c.want {
			t.Errorf("%s with {%s}:\ngot  %q, %v\nwant %q", c.row, c.options, got, err, c.want)
		}
	}
}

func TestABadRowIsAnErrorThatNamesItsLine(t *testing.T) {
	_, instruct, _ := smallModels(t)
	for _, c := range [][2]string{
		{`"messages": [` + question + `]`, "nothing to train on"},
		{`"messages": []`, "has no messages"},
		{`"messages": "[{'role': 'user'}]"`, "must be a JSON list of messages"},
		{`"messages": [` + question + `, {"role": "bot", "content": "a"}]`, `message 2: "role" is "bot"`},
		{`"messages": [{"role": "assistant", "content": " "}]`, `message 1: "content" is missing or empty`},
		{`"messages": [{"role": "user", "content": [{"type": "image"}]}]`, `the type "image"`},
		{`"messages": [{"role": "assistant", "content": "a", "weight": 0}]`, "has the weight 0"},
		{`"messages": [{"role": "assistant", "tool_calls": [{}]}]`, "would leave that call out"},
		{`"messages": [{"role": "assistant", "tool_calls": "[{}]"}]`, "would leave that call out"},
		{`"messages": [{"role": "assistant", "content": "a", "function_call": {}}]`, `"function_call"`},
		{`"messages": [{"role": "assistant", "content": "a", "train": false}]`, "has the train false"},
		{`"messages": [{"role": "user", "content": [{"type": "text"}]}]`, `a part without "text"`},
		{`"messages": [null]`, `message 1: "role" is missing`},
		{`"role": "user", "content": "q"`, "write each chat as one row"},
		{`"from": "human", "value": "q"`, "write each chat as one row"},
		{`"Sales report": "q"`, "set skip_lines"},
		{`"messages": [` + answer + `], "input_ids": [1]`, "under ignore"},
		{`"question": "q", "answer": "a"`, `"answer, question"`},
		{`"instruction": "q", "text": "x"`, "needs values for instruction and output"},
		{`"instruction": "q", "output": "a", "history": [["p", "b"]]`, `"history"`},
		{`"prompt": "q", "completion": " "`, `"completion" is empty`},
		{`"prompt": "q", "completion": ["a"]`, "must be text"},
		{`"prompt": "<s>user\nq", "completion": "a"`, "set chat_template to false"},
		{`"input_ids": [1, 9999]`, "place 2 holds the token 9999"},
		{`"input_ids": [1, -100]`, "place 2 holds the token -100"},
		{`"input_ids": [1, null]`, "holds a null"},
		{`"input_ids": [1, 2], "labels": [2]`, "must line up"},
		{`"input_ids": [1, 2], "labels": [1, -100]`, "nothing to train on"},
	} {
		_, err := marked(t, instruct, "", c[0])
		if text := fmt.Sprint(err); !strings.HasPrefix(text, "rows.jsonl line 7: ") || !strings.Contains(text, c[1]) {
			t.Errorf("%s: got %v, want %s", c[0], err, c[1])
		}
	}
}

func TestOptionsMustFitTheModel(t *testing.T) {
	base, _, encoder := smallModels(t)
	for _, c := range []struct {
		model         *Model
		options, says string
	}{
		{base, "", "no chat template is in use"},
		{base, `"context": 100`, "the model reads 2 to 99 tokens"},
		{base, `"label": "y"`, "are for an encoder"},
		{encoder, `"label_kind": "real"`, "trained only on classes"},
		{base, `"text": "x", "prompt": "y"`, "keep one"},
		{base, `"chat_template": true`, "has no chat template"},
		{encoder, `"prompt": "y"`, "the model is an encoder"},
		{encoder, "", "set text to another column"},
	} {
		_, err := marked(t, c.model, c.options, `"messages": [`+answer+`]`)
		if !strings.Contains(fmt.Sprint(err), c.says) {
			t.Errorf("{%s}: got %v, want %s", c.options, err, c.says)
		}
	}
	for settings, says := range map[string]string{
		`{}`: "names the token that ends a text", `{"eos_token": "<none>"}`: "is not among the added_tokens",
		`{"eos_token": "</s>", "chat_template": "{% if %}"}`: "the chat template cannot be read",
	} {
		_, err := smallModel(t, "llama3", map[string]string{"tokenizer_config.json": settings})
		if !strings.Contains(fmt.Sprint(err), says) {
			t.Errorf("%s: got %v, want %s", settings, err, says)
		}
	}
}

// summarize returns the summary of some training rows, whose places are "line 1", "line 2" and so on.
func summarize(t *testing.T, m *Model, options string, rows ...string) *Summary {
	encoder, err := newEncoder(t, m, options)
	jobtest.Check(t, err)
	s := NewSummary(encoder)
	for i, row := range rows {
		r := recordOf(t, row)
		r.Place = fmt.Sprint("line ", i+1)
		_, _, err := s.Add(dataset.Train, r)
		jobtest.Check(t, err)
	}
	return s
}

func pairRow(prompt, completion string) string {
	return fmt.Sprintf(`"prompt": %q, "completion": %q`, prompt, completion)
}

func TestRowsThatTheContextCutsAreNamed(t *testing.T) {
	base, _, _ := smallModels(t)
	rows := []string{pairRow("q?q?q?", "Z"), pairRow("?", "Z?Z?Z"), pairRow("?", "Z")}
	if err := summarize(t, base, `"context": 4`, rows[0]).Check(); !strings.Contains(fmt.Sprint(err), "raise context") {
		t.Errorf("with no trained token left: %v", err)
	}
	s := summarize(t, base, `"context": 4`, rows...)
	jobtest.Check(t, s.Check())
	notes := s.Notes()
	if s.Rows[dataset.Train] != 2 || s.Tokens != 8 || s.Trained != 4 || len(notes) != 2 ||
		!strings.HasSuffix(notes[0], ": 1 (line 1)") || !strings.HasSuffix(notes[1], ": 1 (line 2)") {
		t.Errorf("%+v has the notes %q", s, notes)
	}
}

func TestAPromptThatFusesWithItsCompletionIsNamed(t *testing.T) {
	base, instruct, _ := smallModels(t)
	rows := []string{pairRow("q:", " the"), pairRow("q: ", "the"), pairRow("q th", "e"), `"text": "q: the"`}
	notes := summarize(t, base, "", rows...).Notes()
	if len(notes) != 1 || !strings.Contains(notes[0], ": 2 (line 2, line 3);") {
		t.Errorf("the notes are %q", notes)
	}
	if notes := summarize(t, instruct, "", rows...).Notes(); notes != nil {
		t.Errorf("with a chat template, the notes are %q", notes)
	}
}

func TestClassesThatLookLikeMistakesAreRefusedUnlessTheyAreMeant(t *testing.T) {
	_, _, encoder := smallModels(t)
	labelled := func(options string, classes ...string) *Summary {
		var rows []string
		for _, class := range classes {
			rows = append(rows, `"text": "a", "label": "`+class+`"`)
		}
		return summarize(t, encoder, options, rows...)
	}
	for odd, says := range map[string]string{
		"GOOD": "spell them alike", "good.": "spell them alike", "ｇｏｏｄ": "spell them alike",
		"N/A": "remove those rows", "3.8": "the fraction 3.8",
	} {
		if err := labelled("", "good", odd).Check(); !strings.Contains(fmt.Sprint(err), says) {
			t.Errorf("%s: got %v, want %s", odd, err, says)
		}
		jobtest.Check(t, labelled(`"label_kind": "classes"`, "good", odd).Check())
	}
	s := labelled("", "café noir", "cafe\u0301\u00a0 noir", "2.0", "2")
	if got := strings.Join(s.Classes(), "|"); got != "2|café noir" || s.Check() != nil {
		t.Errorf("the classes are %q, and the error is %v", got, s.Check())
	}
}
