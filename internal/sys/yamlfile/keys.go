package yamlfile

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/assay/assay/internal/sys/spelling"
)

// An Entry is one key of a mapping, with its value.
type Entry struct {
	Name  string // the key in its standard spelling
	Key   string // the key as the file spells it
	Line  int    // the line of the key
	Value *yaml.Node
}

// A KeyError reports a key that does not belong in its mapping.
type KeyError struct {
	Entry
	Problem string
}

func (e *KeyError) Error() string { return e.Key + ": " + e.Problem }

// KnownEntries returns the entries of a mapping in file order. It returns a *KeyError for a key that is repeated, or
// that is not among the known names. standard converts a key to the spelling that the known names have.
//
// The YAML library's own strict decoding does not fit. It reports a fault only as text, which names Go types, suggests
// no spelling, and quotes values that may be passwords.
func KnownEntries(mapping *yaml.Node, known []string, standard func(key string) string) ([]Entry, error) {
	var entries []Entry
	for key, value := range Entries(mapping) {
		entry := Entry{Name: standard(key.Value), Key: key.Value, Line: key.Line, Value: value}
		switch {
		case key.Tag == "!!merge":
			return nil, &KeyError{entry, "merging is not supported; write the keys out"}
		case !slices.Contains(known, entry.Name):
			return nil, &KeyError{entry, "unknown key; " + suggest(entry.Name, known)}
		case slices.ContainsFunc(entries, func(earlier Entry) bool { return earlier.Name == entry.Name }):
			return nil, &KeyError{entry, "is given twice; keep one"}
		}
		entries = append(entries, entry)
	}
	return entries, nil
}

// suggest returns advice for an unknown key: the known key that was probably meant, or else the list of known keys.
func suggest(key string, known []string) string {
	if len(known) == 0 {
		return "no key belongs here"
	}
	nearest, found := spelling.Nearest(key, known)
	if found {
		return fmt.Sprintf("did you mean %q?", nearest)
	}
	return "the keys here are " + strings.Join(known, ", ")
}
