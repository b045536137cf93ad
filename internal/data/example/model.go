package example

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/assay/assay/internal/data/chat"
	"github.com/assay/assay/internal/data/hub"
	"github.com/assay/assay/internal/data/tokenizer"
	"github.com/assay/assay/internal/sys/charset"
)

// maxFileBytes is the size of the largest tokenizer or configuration file that is read.
const maxFileBytes = 256 << 20

// A Model is what a pretrained model expects of its text.
type Model struct {
	Tokenizer *tokenizer.Tokenizer
	// Template is the model's chat template, or nil if the model has none.
	Template *chat.Template
	// EOS is the token that ends a text. It is "" for an encoder such as BERT, which generates no text.
	EOS string
	// Positions is the most tokens that the model can read at once, or 0 if its config.json does not say.
	Positions int
}

// modelConfig holds the members of config.json that concern text.
type modelConfig struct {
	EOS          json.RawMessage `json:"eos_token_id"` // an id, or a list of ids
	Positions    int             `json:"max_position_embeddings"`
	PositionsGPT int             `json:"n_positions"`
}

// LoadModel reads a model's tokenizer, special tokens and chat template. It downloads none of the model's weights.
func LoadModel(ctx context.Context, files *hub.Model) (*Model, error) {
	var config modelConfig
	settings := map[string]json.RawMessage{} // The later file overrides the members of the earlier one.
	for _, file := range []struct {
		name string
		into any
	}{{"config.json", &config}, {"special_tokens_map.json", &settings}, {"tokenizer_config.json", &settings}} {
		if err := readOptionalJSON(ctx, files, file.name, file.into); err != nil {
			return nil, err
		}
	}
	source, err := templateSource(ctx, files, settings["chat_template"])
	if err != nil {
		return nil, fmt.Errorf("%s: %w", files.Source, err)
	}
	// The one required file comes last. So a run that is cut off leaves no cache that opens without its template.
	data, err := readFile(ctx, files, "tokenizer.json")
	if errors.Is(err, fs.ErrNotExist) && !errors.Is(err, hub.ErrNotCached) {
		return nil, fmt.Errorf("%w; write one with AutoTokenizer.from_pretrained(...).save_pretrained(...)", err)
	} else if err != nil {
		return nil, err
	}
	m := &Model{Positions: max(config.Positions, config.PositionsGPT)}
	m.Tokenizer, err = tokenizer.Parse(data)
	if err != nil {
		return nil, fmt.Errorf("tokenizer.json of %s: %w", files.Source, err)
	}
	named := namedTokens(settings)
	m.EOS, err = m.findEOS(named, config)
	if err == nil && source != "" {
		m.Template, err = chat.Parse(source, named, m.Tokenizer.SpecialTokens())
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", files.Source, err)
	}
	// RoBERTa reserves two of its positions, and only its tokenizer's settings say so.
	var most int
	if json.Unmarshal(settings["model_max_length"], &most) == nil && m.EOS == "" && most > 0 {
		m.Positions = min(cmp.Or(m.Positions, most), most)
	}
	return m, nil
}

// findEOS returns the token that ends a text, or "" for an encoder. If the tokenizer's settings name no such token, it
// takes the one from config.json, and adds it to named.
func (m *Model) findEOS(named map[string]string, config modelConfig) (string, error) {
	t := m.Tokenizer
	// An encoder's tokenizer closes each text with a separator. A few decoders' tokenizers close it with the end token.
	if _, hasCLS := named["cls_token"]; len(t.Suffix) > 0 && (hasCLS || named["eos_token"] == "") {
		return "", nil
	}
	if named["eos_token"] == "" {
		ids := []int32{0}
		isGiven := json.Unmarshal(config.EOS, &ids[0]) == nil || json.Unmarshal(config.EOS, &ids) == nil
		if !isGiven || string(config.EOS) == "null" || len(ids) == 0 || ids[0] < 0 || int(ids[0]) >= t.Size() {
			return "", errors.New("neither tokenizer_config.json nor config.json names the token that ends a text; " +
				"set eos_token in the first of them")
		}
		named["eos_token"] = t.Piece(ids[0])
	}
	eos := named["eos_token"]
	ids, err := t.Encode(eos)
	if err != nil || len(ids) != 1 || t.Token(ids[0]) != eos {
		return "", fmt.Errorf("the eos_token %.40q is not among the added_tokens of tokenizer.json", eos)
	}
	return eos, nil
}

// namedTokens returns the special tokens in a tokenizer's settings, by names such as bos_token.
func namedTokens(settings map[string]json.RawMessage) map[string]string {
	named := map[string]string{}
	for _, kind := range []string{"bos", "eos", "unk", "sep", "pad", "cls", "mask"} {
		var token struct{ Content string } // A file gives either this object or just its text.
		value := settings[kind+"_token"]
		if json.Unmarshal(value, &token.Content) != nil {
			_ = json.Unmarshal(value, &token) // A value of neither form names no token.
		}
		if token.Content != "" {
			named[kind+"_token"] = token.Content
		}
	}
	return named
}

// templateSource returns the text of a model's chat template, or "" if the model has none. setting is the member
// chat_template of tokenizer_config.json, which the file chat_template.jinja overrides.
func templateSource(ctx context.Context, files *hub.Model, setting json.RawMessage) (source string, _ error) {
	data, err := readFile(ctx, files, "chat_template.jinja")
	if !errors.Is(err, fs.ErrNotExist) {
		return string(data), err
	}
	if setting == nil || json.Unmarshal(setting, &source) == nil {
		return source, nil
	}
	var choices []struct{ Name, Template string }
	_ = json.Unmarshal(setting, &choices) // A value of any other form has no default either.
	for _, choice := range choices {
		if choice.Name == "default" {
			return choice.Template, nil
		}
	}
	return "", errors.New(`the chat_template of tokenizer_config.json is neither a text nor a list with a "default"`)
}

// readFile returns the text of one of a model's files.
func readFile(ctx context.Context, files *hub.Model, name string) ([]byte, error) {
	path, err := files.Path(ctx, name)
	if err != nil {
		return nil, err
	}
	if info, err := os.Stat(path); err == nil && info.Size() > maxFileBytes {
		return nil, fmt.Errorf("%s has %d bytes, and the limit is %d", path, info.Size(), maxFileBytes)
	}
	data, err := os.ReadFile(path)
	return []byte(charset.Text(data)), err
}

// readOptionalJSON decodes one of a model's files, and does nothing if the model has no such file.
func readOptionalJSON(ctx context.Context, files *hub.Model, name string, into any) error {
	data, err := readFile(ctx, files, name)
	// Nearly every model has a tokenizer_config.json, and going on without it could silently lose the chat template.
	isNeeded := name == "tokenizer_config.json" && errors.Is(err, hub.ErrNotCached)
	if errors.Is(err, fs.ErrNotExist) && !isNeeded {
		return nil
	} else if err != nil {
		return err
	} else if err := json.Unmarshal(data, into); err != nil {
		return fmt.Errorf("%s of %s is malformed: %w", name, files.Source, err)
	}
	return nil
}
