package jobfile

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/assay/assay/internal/data/ingest"
	"github.com/assay/assay/internal/sys/yamlfile"
)

// An override is one KEY=VALUE that replaces a field of a job file, as the flag --set gives it.
type override struct {
	text  string
	value string
}

// applyOverride changes a parsed job file as one KEY=VALUE says. A key that the spec lacks is still added, so that
// decoding reports it with the usual advice.
func (f *File) applyOverride(root *yaml.Node, text string) error {
	key, value, found := strings.Cut(text, "=")
	keys := strings.Split(strings.TrimSpace(key), ".")
	var err error
	switch {
	case !found || slices.Contains(keys, ""):
		err = errors.New("must have the form KEY=VALUE, as in optimizer.adam.lr=0.01")
	case !utf8.ValidString(text):
		err = errors.New("is not UTF-8")
	case strings.TrimSpace(value) == "": // A script's variable may be unset.
		err = errors.New("has no value; null gives a field its default")
	default:
		err = f.replace(root, f.Spec.ProtoReflect().Descriptor(), "", keys, override{text, value})
	}
	if err != nil {
		return fmt.Errorf("--set %.200q: %w", text, err)
	}
	return nil
}

// replace sets the field that keys lead to, from the mapping at path, which holds a message of the given type.
func (f *File) replace(mapping *yaml.Node, message protoreflect.MessageDescriptor, path string, keys []string,
	o override,
) (err error) {
	name, field := keys[0], fieldNamed(message, keys[0])
	if field != nil {
		name = string(field.Name())
	}
	path = strings.TrimPrefix(path+"."+name, ".")
	removes := strings.TrimSpace(o.value) == "null"
	key, old := takeEntry(mapping, message, field, !removes)
	value := new(yaml.Node)
	switch {
	case field == nil:
		f.overridden[path] = o.text
	case len(keys) == 1 && removes:
		return nil
	case len(keys) == 1:
		f.overridden[path] = o.text
		value, err = parseValue(o.value, field, path)
	case field.Message() == nil:
		return fmt.Errorf("%s has no keys within it; give its whole value", path)
	case old == nil && removes:
		return nil
	default:
		if old == nil {
			f.overridden[path] = o.text
		}
		value = asMapping(old)
		err = f.replace(value, field.Message(), path, keys[1:], o)
	}
	mapping.Content = append(mapping.Content, cmp.Or(key, &yaml.Node{Kind: yaml.ScalarNode, Value: name}), value)
	return err
}

func fieldNamed(message protoreflect.MessageDescriptor, key string) protoreflect.FieldDescriptor {
	if field := message.Fields().ByJSONName(key); field != nil {
		return field
	}
	return message.Fields().ByName(protoreflect.Name(key))
}

// takeEntry removes a field's entry from a mapping, and returns its key and value, or nil. With rivals it also removes
// the fields that cannot stand beside that field, as rounds cannot beside epochs.
func takeEntry(mapping *yaml.Node, message protoreflect.MessageDescriptor, field protoreflect.FieldDescriptor,
	rivals bool,
) (key, value *yaml.Node) {
	var kept []*yaml.Node
	for k, v := range yamlfile.Entries(mapping) {
		switch other := fieldNamed(message, k.Value); {
		case field == nil || other == nil:
			kept = append(kept, k, v)
		case other == field && key == nil:
			key, value = k, v
		case other == field || !rivals || field.ContainingOneof() == nil ||
			other.ContainingOneof() != field.ContainingOneof():
			kept = append(kept, k, v)
		}
	}
	mapping.Content = kept
	return key, value
}

// asMapping returns a mapping that may be changed, with the meaning of a message's node, which may be nil. The node
// itself is not changed, since an alias may share it.
func asMapping(node *yaml.Node) *yaml.Node {
	mapping := &yaml.Node{Kind: yaml.MappingNode}
	switch {
	case node == nil || node.Tag == "!!null":
	case node.Kind == yaml.MappingNode:
		mapping.Content = slices.Clone(node.Content)
	default: // A bare word chooses an alternative. Decoding refuses anything else as an unknown key.
		mapping.Content = []*yaml.Node{node, {Kind: yaml.MappingNode}}
	}
	return mapping
}

// parseValue parses the value of an override. Text is taken as it is, and a list needs no brackets.
func parseValue(text string, field protoreflect.FieldDescriptor, path string) (*yaml.Node, error) {
	isList := strings.HasPrefix(strings.TrimSpace(text), "[")
	switch {
	case field.IsList() && !isList:
		text = "[" + text + "]"
	case field.IsList(), field.Message() != nil, path == "dataset.label" && isList:
	case field.Kind() == protoreflect.StringKind:
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text}, nil
	default:
		return &yaml.Node{Kind: yaml.ScalarNode, Value: strings.TrimSpace(text)}, nil
	}
	var document yaml.Node
	if yaml.Unmarshal([]byte(text), &document) != nil || len(document.Content) == 0 {
		return nil, errors.New("the value is not YAML, such as [64, 32] or {adam: {lr: 0.01}}")
	}
	return document.Content[0], nil
}

// overrideOf returns the override that has given a field, or a mapping around that field, its value. It returns "" if
// the value comes from the file.
func (f *File) overrideOf(field string) string {
	for ; field != ""; field = enclosing(field) {
		if text, found := f.overridden[field]; found {
			return text
		}
	}
	return ""
}

// enclosing returns the path of the mapping that holds a field, which is "" at the top of the file.
func enclosing(field string) string { return field[:max(strings.LastIndex(field, "."), 0)] }

// anchorPaths makes the paths that overrides have given start from the working directory, as any path on a command line
// does, and not from the job file's folder.
func (f *File) anchorPaths() {
	for _, path := range []string{
		"dataset.source", "model.onnx.path", "model.onnx.base.path", "model.init.path", "model.pretrained.source",
		"model.lora.source",
	} {
		m, keys := f.Spec.ProtoReflect(), strings.Split(path, ".")
		for _, key := range keys[:len(keys)-1] {
			m = m.Get(fieldNamed(m.Descriptor(), key)).Message()
		}
		field := fieldNamed(m.Descriptor(), keys[len(keys)-1])
		value := m.Get(field).String()
		if f.overrideOf(path) == "" || value == "" || ingest.IsURL(value) || strings.HasPrefix(value, "~/") {
			continue
		}
		_, err := os.Stat(value)
		mayBeOnHub := err != nil && keys[0] == "model" && field.Name() == "source"
		if whole, err := filepath.Abs(value); err == nil && !mayBeOnHub {
			m.Set(field, protoreflect.ValueOfString(whole))
		}
	}
}
