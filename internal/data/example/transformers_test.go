package example

import (
	"encoding/json"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/assay/assay/internal/testkit/hubtest"
	"github.com/assay/assay/internal/testkit/jobtest"
)

func TestARealModelsChatsAreThoseOfTransformers(t *testing.T) {
	const name = "HuggingFaceTB/SmolLM2-135M-Instruct"
	m, err := LoadModel(t.Context(), hubtest.Cached(t, name))
	jobtest.Check(t, err)
	encoder, err := newEncoder(t, m, "")
	jobtest.Check(t, err)
	chats := []string{
		`[` + question + `,` + answer + `]`,
		`[{"role": "system", "content": "Be brief."}, {"role": "user", "content": " 12  345\r\n"},
		  {"role": "assistant", "content": "Caf\u00e9 \ud83d\udd2c {{ x }} "},` + question + `,` + answer + `]`,
	}
	trained := []string{"a<|im_end|>", "Caf\u00e9 \U0001f52c {{ x }} <|im_end|>a<|im_end|>"}

	cmd := exec.CommandContext(t.Context(), hubtest.Python(t), "testdata/apply_template.py", name)
	cmd.Stdin, cmd.Stderr = strings.NewReader("["+strings.Join(chats, ",")+"]"), t.Output()
	output, err := cmd.Output()
	jobtest.Check(t, err)
	var want [][]int32
	jobtest.Check(t, json.Unmarshal(output, &want))
	for i, chat := range chats {
		e, err := encoder.Encode(recordOf(t, `"messages": `+chat))
		jobtest.Check(t, err)
		text := ""
		for _, label := range e.Labels {
			if label != Untrained {
				text += m.Tokenizer.Piece(label)
			}
		}
		if !slices.Equal(e.IDs, want[i]) || text != trained[i] {
			t.Errorf("%s trains on %q:\ngot  %v\nwant %v", chat, text, e.IDs, want[i])
		}
	}
}
