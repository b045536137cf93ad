package jobfile

import (
	"encoding/csv"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/sys/yamlfile"
)

// decodeMessage fills a protobuf message from a YAML mapping, and records the line of each key in f.lines. path is the
// message's place in the spec, such as optimizer.adam.
//
// The usual libraries do not fit here. protojson knows no YAML line numbers. protoyaml refuses aliases, drops a key
// such as "linear:" that has no value, and gives an error's key and line only as text, which leaves no way to suggest a
// spelling.
func (f *File) decodeMessage(node *yaml.Node, m protoreflect.Message, path string) error {
	fields := m.Descriptor().Fields()
	var names []string
	for i := range fields.Len() {
		names = append(names, string(fields.Get(i).Name()))
	}
	if field := fields.ByName(protoreflect.Name(node.Value)); node.Kind == yaml.ScalarNode && isChoice(field) {
		m.Mutable(field) // A bare word, as in "encoding: int8", means "encoding: {int8: {}}".
		return nil
	} else if node.Kind != yaml.MappingNode {
		return &jobspec.Error{Field: path, Problem: "must be a mapping, " + example(node, names)}
	}
	entries, err := yamlfile.KnownEntries(node, names, func(key string) string {
		if field := fields.ByJSONName(key); field != nil {
			return string(field.Name())
		}
		return key
	})
	if bad, ok := errors.AsType[*yamlfile.KeyError](err); ok {
		at := f.noteLine(path, bad.Entry)
		if advice := adviceOn(bad.Name, at, fields); advice != "" {
			bad.Problem = "unknown key; " + advice
		}
		return &jobspec.Error{Field: at, Problem: bad.Problem}
	}
	for _, entry := range entries {
		field, at := fields.ByName(protoreflect.Name(entry.Name)), f.noteLine(path, entry)
		if oneof := field.ContainingOneof(); oneof != nil && m.WhichOneof(oneof) != nil {
			problem := fmt.Sprintf("cannot stand beside %s; keep one", m.WhichOneof(oneof).Name())
			return &jobspec.Error{Field: at, Problem: problem}
		}
		if err := f.decodeField(entry.Value, m, field, at); err != nil {
			return err
		}
	}
	return nil
}

// isChoice reports whether a field is one of several alternatives that each have a mapping of settings, as the
// encodings are. field may be nil.
func isChoice(field protoreflect.FieldDescriptor) bool {
	return field != nil && field.Message() != nil && field.ContainingOneof() != nil &&
		!field.ContainingOneof().IsSynthetic()
}

// noteLine records the line of an entry of the mapping at path, and returns the entry's own path.
func (f *File) noteLine(path string, entry yamlfile.Entry) string {
	at := strings.TrimPrefix(path+"."+entry.Name, ".")
	f.lines[at] = entry.Line
	return at
}

// example returns the end of an error message, which shows how to write a mapping with the given key names. node is
// what the user wrote in its place.
func example(node *yaml.Node, names []string) string {
	for _, name := range names {
		if node.Value == name {
			return fmt.Sprintf("such as {%s: {}}", name)
		}
	}
	switch {
	case strings.Contains(node.Value, ":\u00a0"):
		return "so put a plain space after each colon, where the file has a no-break space"
	case len(names) == 0:
		return "here the empty one: {}"
	case names[0] == "source" && node.Kind == yaml.ScalarNode:
		return fmt.Sprintf("such as {source: %s}", node.Value)
	}
	return "with keys among " + strings.Join(names, ", ")
}

// decodeField sets one field of a protobuf message from a YAML value. The field may be a message, a scalar or a list of
// scalars.
func (f *File) decodeField(node *yaml.Node, m protoreflect.Message, field protoreflect.FieldDescriptor, path string,
) error {
	switch {
	case field.Message() != nil:
		inner := m.Mutable(field).Message()
		if node.Tag == "!!null" { // A key alone, such as "linear:", means "linear: {}".
			return nil
		}
		return f.decodeMessage(node, inner, path)
	case path == "dataset.label" && node.Kind == yaml.SequenceNode:
		return setLabels(node, m, field, path)
	case !field.IsList():
		value, err := parseScalar(node, field.Kind(), path)
		if err == nil {
			m.Set(field, value)
		}
		return err
	case node.Kind != yaml.SequenceNode:
		return &jobspec.Error{Field: path, Problem: fmt.Sprintf("must be a list, such as [%s]", node.Value)}
	}
	for _, item := range node.Content {
		value, err := parseScalar(yamlfile.Follow(item), field.Kind(), path)
		if err != nil {
			return err
		}
		m.Mutable(field).List().Append(value)
	}
	return nil
}

// setLabels sets a dataset's label from a list of columns. The field holds them as one row of CSV.
func setLabels(node *yaml.Node, m protoreflect.Message, field protoreflect.FieldDescriptor, path string) error {
	var names []string
	for _, item := range node.Content {
		value, err := parseScalar(yamlfile.Follow(item), field.Kind(), path)
		if err != nil {
			return err
		}
		names = append(names, value.String())
	}
	var row strings.Builder
	err := csv.NewWriter(&row).WriteAll([][]string{names})
	m.Set(field, protoreflect.ValueOfString(strings.TrimSuffix(row.String(), "\n")))
	return err
}

// parseScalar converts the text of a YAML scalar to a protobuf value of the given kind, and ignores the type that YAML
// would infer. So 010 is ten, 1e-3 is a number, and so are the quoted numbers of protobuf's JSON.
func parseScalar(node *yaml.Node, kind protoreflect.Kind, path string) (protoreflect.Value, error) {
	wrong := func(want string) (protoreflect.Value, error) {
		got := strconv.Quote(node.Value)
		if node.Kind != yaml.ScalarNode {
			got = "a list or a mapping"
		} else if node.Tag == "!!null" {
			got = "empty"
		}
		problem := fmt.Sprintf("is %s, and must be %s", got, want)
		return protoreflect.Value{}, &jobspec.Error{Field: path, Problem: problem}
	}
	text := strings.TrimSpace(node.Value)
	switch kind {
	case protoreflect.StringKind:
		if node.Kind != yaml.ScalarNode || node.Tag == "!!null" {
			return wrong("text")
		}
		return protoreflect.ValueOfString(node.Value), nil
	case protoreflect.BoolKind:
		var b bool
		if text == "" || node.Decode(&b) != nil {
			return wrong("true or false")
		}
		return protoreflect.ValueOfBool(b), nil
	case protoreflect.DoubleKind:
		x, err := strconv.ParseFloat(text, 64)
		if err != nil {
			return wrong("a number, such as 0.25 or 1e-3")
		}
		return protoreflect.ValueOfFloat64(x), nil
	case protoreflect.Uint64Kind:
		n, ok := parseWhole(text)
		if !ok {
			return wrong("a whole number, not negative")
		}
		return protoreflect.ValueOfUint64(n), nil
	default:
		n, ok := parseWhole(text)
		if !ok || n > math.MaxUint32 {
			return wrong(fmt.Sprintf("a whole number from 0 to %d, without separators", uint32(math.MaxUint32)))
		}
		return protoreflect.ValueOfUint32(uint32(n)), nil
	}
}

// parseWhole parses a whole number that is written like 1000, 1_000, 1e3 or 1000.0. It refuses 1.000, which means one
// in some countries and a thousand in others.
func parseWhole(text string) (uint64, bool) {
	text = strings.TrimSuffix(strings.ReplaceAll(text, "_", ""), ".0")
	if n, err := strconv.ParseUint(strings.TrimPrefix(text, "+"), 10, 64); err == nil {
		return n, true
	}
	x, err := strconv.ParseFloat(text, 64)
	if err != nil || !strings.ContainsAny(text, "eE") || x != math.Trunc(x) || x < 0 || x > 1<<53 {
		return 0, false
	}
	return uint64(x), true
}
