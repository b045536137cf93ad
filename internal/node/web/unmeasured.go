package web

import (
	"bytes"
	"encoding/json"
)

// unmeasuredKey names the field in which a message lists its numeric fields that hold no measurement. The list is
// needed because those fields have no presence in protobuf, and would read as zero.
const unmeasuredKey = "unmeasured"

// nullUnmeasured rewrites a message's JSON so that each field that is listed as unmeasured is null, at any depth.
func nullUnmeasured(text []byte) ([]byte, error) {
	if !bytes.Contains(text, []byte(`"`+unmeasuredKey+`"`)) {
		return text, nil
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	var value any
	if err := decoder.Decode(&value); err != nil {
		return nil, err
	}
	setNulls(value)
	return json.Marshal(value)
}

func setNulls(value any) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			setNulls(item)
		}
	case map[string]any:
		for _, field := range value {
			setNulls(field)
		}
		names, _ := value[unmeasuredKey].([]any)
		for _, name := range names {
			if name, isText := name.(string); isText {
				value[name] = nil
			}
		}
	}
}
