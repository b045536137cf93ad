package example

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/assay/assay/internal/data/chat"
	"github.com/assay/assay/internal/data/modelindex"
	"github.com/assay/assay/internal/data/tokenizer"
)

// A Model is what a pretrained model expects of its text.
type Model struct {
	Tokenizer *tokenizer.Tokenizer
	// Template is the model's chat template, or nil if the model has none.
	Template *chat.Template
	// EOS is the token that ends a text. It is "" for an encoder such as BERT, which generates no text.
	EOS string
	// Positions is the most tokens that the model can read at once, or 0 if its config.json does not say.
	Positions int

	configuredStops []int32 // the eos_token_id of generation_config.json, or else of config.json
}

// modelConfig holds the members of config.json that concern text.
type modelConfig struct {
	EOS          json.RawMessage `json:"eos_token_id"` // an id, or a list of ids
	Positions    int             `json:"max_position_embeddings"`
	PositionsGPT int             `json:"n_positions"`
}

// ParseModel reads a model's tokenizer, special tokens and chat template from the files that ReadFiles returns. source
// names the model in errors.
func ParseModel(source string, files map[string][]byte) (_ *Model, err error) {
	var config, generation modelConfig
	settings := map[string]json.RawMessage{} // The later file overrides the members of the earlier one.
	for _, file := range []struct {
		name string
		into any
	}{
		{modelindex.ConfigFile, &config}, {modelindex.GenerationFile, &generation},
		{modelindex.SpecialTokensFile, &settings}, {modelindex.TokenizerConfigFile, &settings},
	} {
		if data, found := files[file.name]; found {
			if err := json.Unmarshal(data, file.into); err != nil {
				return nil, fmt.Errorf("%s of %s is malformed: %w", file.name, source, err)
			}
		}
	}
	m := &Model{Positions: max(config.Positions, config.PositionsGPT), configuredStops: tokenIDs(generation.EOS)}
	if m.configuredStops == nil {
		m.configuredStops = tokenIDs(config.EOS)
	}
	m.Tokenizer, err = tokenizer.Parse(files[modelindex.TokenizerFile])
	if err != nil {
		return nil, fmt.Errorf("tokenizer.json of %s: %w", source, err)
	}
	named := namedTokens(settings)
	m.EOS, err = m.findEOS(named, config)
	if template := files[modelindex.TemplateFile]; err == nil && len(template) > 0 {
		m.Template, err = chat.Parse(string(template), named, m.Tokenizer.SpecialTokens())
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", source, err)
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
		ids := tokenIDs(config.EOS)
		if len(ids) == 0 || ids[0] < 0 || int(ids[0]) >= t.Size() {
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
