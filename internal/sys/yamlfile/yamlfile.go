// Package yamlfile parses the YAML and JSON files that people write, such as job files and settings. The parsed nodes
// keep the line of every key, for error messages. The callers decide what the keys mean.
package yamlfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/assay/assay/internal/sys/charset"
	"github.com/assay/assay/internal/sys/disk"
)

// maxBytes is the size of the largest file that is parsed.
const maxBytes = 1 << 20

// Read parses a file that holds one mapping, and returns that mapping. An empty file gives an empty mapping.
func Read(path string) (*yaml.Node, error) { return read(path, false) }

// ReadMappingOrList is like Read, but also accepts a file that holds a list.
func ReadMappingOrList(path string) (*yaml.Node, error) { return read(path, true) }

func read(path string, orList bool) (*yaml.Node, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }() // the file is only read
	return parse(path, file, orList)
}

// Parse is like Read, for a text that is in no file. Its errors call the text by the given name.
func Parse(name string, text io.Reader) (*yaml.Node, error) { return parse(name, text, false) }

func parse(path string, file io.Reader, orList bool) (*yaml.Node, error) {
	text, err := io.ReadAll(io.LimitReader(file, maxBytes+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxBytes {
		return nil, fmt.Errorf("%s is over %d bytes; is it the right file?", path, maxBytes)
	}
	text = []byte(charset.Text(text))
	root := &yaml.Node{Kind: yaml.MappingNode}
	decoder := yaml.NewDecoder(bytes.NewReader(respellJSON(text)))
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return root, nil
		} else if err != nil {
			return nil, fmt.Errorf("%s: %s%s", path, strings.TrimPrefix(err.Error(), "yaml: "), hint(text))
		}
		switch node := document.Content[0]; {
		case node.Tag == "!!null":
		case len(root.Content) > 0:
			return nil, fmt.Errorf("%s:%d: a second document starts here; keep one in a file", path, node.Line)
		case node.Kind != yaml.MappingNode && (!orList || node.Kind != yaml.SequenceNode):
			return nil, fmt.Errorf("%s:%d: expected lines of the form key: value", path, node.Line)
		default:
			root = node
		}
	}
}

// Update rewrites the YAML file at path so that the keys of changes, a struct or a map, have their new values. All
// other keys, and the comments, are kept.
func Update(path string, changes any) error {
	root, err := Read(path)
	var changed yaml.Node
	err = errors.Join(err, changed.Encode(changes))
	if err != nil {
		return err
	}
	for key, value := range Entries(&changed) {
		at := 0
		for at < len(root.Content) && root.Content[at].Value != key.Value {
			at += 2
		}
		if at < len(root.Content) {
			root.Content[at+1] = value
		} else {
			root.Content = append(root.Content, key, value)
		}
	}
	text, err := yaml.Marshal(root)
	if err != nil {
		return err
	}
	return disk.WriteFile(path, text, 0o644)
}

var jsonString = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)

// respellJSON rewrites the string escapes that JSON has and YAML lacks, such as the surrogate pairs that Python
// writes. Text that is not valid JSON is returned unchanged, and line numbers are always preserved.
func respellJSON(text []byte) []byte {
	if !json.Valid(text) {
		return text
	}
	return jsonString.ReplaceAllFunc(text, func(quoted []byte) []byte {
		var s string
		_ = json.Unmarshal(quoted, &s) // This cannot fail, because the whole text is valid JSON.
		return strconv.AppendQuote(nil, s)
	})
}

var slashComment = regexp.MustCompile(`(?m)(^|\s)//`)

// hint returns advice to append to a YAML syntax error if the text has one of the usual mistakes, and otherwise "".
func hint(text []byte) string {
	switch {
	case bytes.IndexByte(text, 0) >= 0:
		return "; the file holds NUL bytes, as UTF-16 without a byte-order mark does, so save it as UTF-8"
	case !utf8.Valid(text):
		return "; save the file as UTF-8"
	case bytes.Contains(text, []byte("```")):
		return "; remove the ``` lines of the Markdown fence"
	case bytes.Contains(text, []byte("\u00a0")):
		return "; the file has non-breaking spaces, as from a web page, so retype them"
	case slashComment.Match(text):
		return "; start a comment with #, not //"
	case bytes.Contains(text, []byte("\n\t")):
		return "; indent with spaces, not tabs"
	}
	return ""
}

// Follow returns the node that an alias refers to. A node that is not an alias is returned unchanged.
func Follow(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

// Entries yields the keys and values of a mapping in file order, with aliases among the values resolved.
func Entries(mapping *yaml.Node) iter.Seq2[*yaml.Node, *yaml.Node] {
	return func(yield func(key, value *yaml.Node) bool) {
		for i := 0; i+1 < len(mapping.Content); i += 2 {
			if !yield(mapping.Content[i], Follow(mapping.Content[i+1])) {
				return
			}
		}
	}
}
