package example

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/assay/assay/internal/data/hub"
	"github.com/assay/assay/internal/data/modelindex"
	"github.com/assay/assay/internal/sys/charset"
)

// maxFileBytes is the size of the largest tokenizer or configuration file that is read.
const maxFileBytes = 256 << 20

// LoadModel reads a model's tokenizer, special tokens and chat template. It downloads none of the model's weights.
func LoadModel(ctx context.Context, source *hub.Model) (*Model, error) {
	files, err := ReadFiles(ctx, source)
	if err != nil {
		return nil, err
	}
	return ParseModel(source.Source, files)
}

// ReadFiles returns those of modelindex.FileNames that a model has, by their names. A chat template that the model
// keeps in its tokenizer's settings is returned as modelindex.TemplateFile too.
func ReadFiles(ctx context.Context, source *hub.Model) (map[string][]byte, error) {
	files := map[string][]byte{}
	// The one required file comes last. So a run that is cut off leaves no cache that opens without its template.
	for _, name := range modelindex.FileNames {
		data, err := ReadFile(ctx, source, name)
		isMissing, isUnknown := errors.Is(err, fs.ErrNotExist), errors.Is(err, hub.ErrNotCached)
		switch {
		case err == nil:
			files[name] = data
		case name == modelindex.TokenizerFile && isMissing && !isUnknown:
			return nil, fmt.Errorf("%w; write one with AutoTokenizer.from_pretrained(...).save_pretrained(...)", err)
		// Nearly every model has settings for its tokenizer, and going on without them could lose the chat template.
		case !isMissing, name == modelindex.TokenizerFile, name == modelindex.TokenizerConfigFile && isUnknown:
			return nil, err
		}
	}
	var settings struct {
		Template json.RawMessage `json:"chat_template"`
	}
	_ = json.Unmarshal(files[modelindex.TokenizerConfigFile], &settings) // ParseModel reports a malformed file.
	if _, hasFile := files[modelindex.TemplateFile]; !hasFile {
		template, err := templateIn(settings.Template)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", source.Source, err)
		}
		files[modelindex.TemplateFile] = []byte(template)
	}
	if len(files[modelindex.TemplateFile]) == 0 {
		delete(files, modelindex.TemplateFile)
	}
	return files, nil
}

// templateIn returns the chat template that the member chat_template of tokenizer_config.json holds, or "".
func templateIn(setting json.RawMessage) (source string, _ error) {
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

// ReadFile returns one of a model's small files. A file of text is converted to UTF-8.
func ReadFile(ctx context.Context, source *hub.Model, name string) ([]byte, error) {
	path, err := source.Path(ctx, name)
	if err != nil {
		return nil, err
	}
	if info, err := os.Stat(path); err == nil && info.Size() > maxFileBytes {
		return nil, fmt.Errorf("%s has %d bytes, and the limit is %d", path, info.Size(), maxFileBytes)
	}
	data, err := os.ReadFile(path)
	if name == modelindex.SentencePieceFile {
		return data, err
	}
	return []byte(charset.Text(data)), err
}
