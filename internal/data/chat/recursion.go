package chat

import (
	"errors"
	"regexp"
	"runtime"
	"strings"

	"github.com/ardanlabs/jinja"
)

// The library puts no limit on recursion, and Go cannot recover from a stack that has overflowed. So every body that a
// template can call first calls checkDepth.
const (
	checkDepthName = "assay_check_depth"
	// maxFrames leaves room for some hundreds of nested calls of macros, which is more than Python's Jinja allows.
	maxFrames = 4000
)

var (
	errTooDeep = errors.New("the chat template calls its macros too deeply; look for one that calls itself without end")

	// callable matches the statements whose bodies can be called.
	callable = regexp.MustCompile(`^\{%[-+]?\s*(macro|call)\b`)
	// quoted matches a string of Jinja.
	quoted = regexp.MustCompile(`(?s)"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'`)
)

// depthCheck returns what must follow a tag so that recursion is bounded, which for most tags is nothing.
func depthCheck(tag string) (string, error) {
	statement := callable.FindStringSubmatch(tag)
	if statement == nil {
		return "", nil
	}
	// A default value is computed before the body starts, so a call in it would escape the check.
	if statement[1] == "macro" && strings.Count(quoted.ReplaceAllString(tag, ""), "(") > 1 {
		return "", errors.New("a macro has parentheses in the default value of a parameter, which is not supported")
	}
	return "{{ " + checkDepthName + "() }}", nil
}

// checkDepth gives an empty text, or fails if the goroutine's stack has more than maxFrames frames.
func checkDepth([]jinja.Value, map[string]jinja.Value) (jinja.Value, error) {
	if runtime.Callers(maxFrames, make([]uintptr, 1)) > 0 {
		return jinja.Undefined(), errTooDeep
	}
	return jinja.NewString(""), nil
}
