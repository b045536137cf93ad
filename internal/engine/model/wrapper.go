package model

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// compiledWrapper is what torch.compile adds to the names of a module's tensors. It stands in the middle of a name if
// only a part of the model was compiled.
const compiledWrapper = "_orig_mod."

// unwrapped returns a file's tensors under the model's own names, if the file was saved from a wrapper around the
// model. Wrappers put a prefix before every name, such as "module." for DistributedDataParallel. wanted lists the
// names that the model needs, and a file that has the first of them is returned as it is.
func (s safetensors) unwrapped(wanted []string) (safetensors, error) {
	if len(wanted) == 0 || s.header[wanted[0]] != nil && !s.isCompiled(wanted) {
		return s, nil
	}
	plain := map[string]json.RawMessage{}
	var prefixes []string
	for name, entry := range s.header {
		name = strings.ReplaceAll(name, compiledWrapper, "")
		if plain[name] != nil {
			return s, fmt.Errorf("the file has %.100q both with and without %q; save one copy", name, compiledWrapper)
		}
		plain[name] = entry
		if prefix, ok := strings.CutSuffix(name, wanted[0]); ok && (prefix == "" || strings.HasSuffix(prefix, ".")) {
			prefixes = append(prefixes, prefix)
		}
	}
	slices.Sort(prefixes)
	if len(prefixes) == 0 {
		return s, nil
	} else if len(prefixes) > 1 && prefixes[0] != "" {
		return s, fmt.Errorf("the file has %.100q under both the prefixes %.100q and %.100q; "+
			"save the state_dict of only the module that is meant", wanted[0], prefixes[0], prefixes[1])
	}
	s.header = map[string]json.RawMessage{}
	for name, entry := range plain {
		if name, ok := strings.CutPrefix(name, prefixes[0]); ok {
			s.header[name] = entry
		}
	}
	return s, nil
}

// isCompiled reports whether the file lacks a wanted tensor, and has names that torch.compile has changed.
func (s safetensors) isCompiled(wanted []string) bool {
	if !slices.ContainsFunc(wanted, func(name string) bool { return s.header[name] == nil }) {
		return false
	}
	for name := range s.header {
		if strings.Contains(name, compiledWrapper) {
			return true
		}
	}
	return false
}
