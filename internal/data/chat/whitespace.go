package chat

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode"
)

// insideTag matches the contents of a Jinja tag, whose strings may hold what would otherwise close the tag.
const insideTag = `(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[^"'])*?`

// tag matches an expression, a statement or a comment of Jinja.
var tag = regexp.MustCompile(`(?s)\{\{` + insideTag + `\}\}|\{%` + insideTag + `%\}|\{#.*?#\}`)

// tagOpening matches the start of a tag.
var tagOpening = regexp.MustCompile(`\{[{%#]`)

// extractTexts replaces each text between a template's tags with a variable, and returns the values of those variables.
// It trims the texts as Jinja does under trim_blocks and lstrip_blocks, which transformers sets. It also puts in the
// calls that depthCheck asks for.
//
// The library would trim the texts itself, but it lets a tag trim a text that lies beyond a neighbouring tag. So it
// drops the line break from "{% if x %}{{ role }}\n", which silently changes every chat.
func extractTexts(source string) (rewritten string, texts map[string]string, _ error) {
	// Jinja reads every line ending as a line feed, and drops one from the end of a template.
	source = strings.TrimSuffix(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(source), "\n")
	texts = map[string]string{}
	var out strings.Builder
	start, previous := 0, ""
	for _, at := range append(tag.FindAllStringIndex(source, -1), []int{len(source), len(source)}) {
		next := source[at[0]:at[1]]
		if unclosed := tagOpening.FindString(source[start:at[0]]); unclosed != "" {
			return "", nil, fmt.Errorf("a tag that opens with %s is never closed", unclosed)
		} else if strings.HasPrefix(next, "{%") && strings.Trim(next, "{%-+} \t\n") == "raw" {
			return "", nil, errors.New("the statement raw is not supported")
		}
		if text := trimBetween(previous, source[start:at[0]], next); text != "" {
			name := fmt.Sprint("assay_text_", len(texts))
			texts[name] = text
			out.WriteString("{{ " + name + " }}")
		}
		check, err := depthCheck(next)
		if err != nil {
			return "", nil, err
		}
		if next != "" { // The library does not know the + that keeps white space.
			out.WriteString(next[:2] + strings.Trim(next[2:len(next)-2], "+") + next[len(next)-2:] + check)
		}
		start, previous = at[1], next
	}
	return out.String(), texts, nil
}

// trimBetween removes from a text the white space that the tags on its two sides remove. A tag is "" at either end of
// the template.
func trimBetween(previous, text, next string) string {
	isBlock := func(tag string) bool { return tag != "" && tag[1] != '{' }
	lastLine := strings.LastIndex(text, "\n") + 1
	isIndent := strings.TrimSpace(text[lastLine:]) == "" && (lastLine > 0 || previous == "")
	if next != "" && next[2] == '-' {
		text = strings.TrimRightFunc(text, unicode.IsSpace)
	} else if isBlock(next) && next[2] != '+' && isIndent {
		text = text[:lastLine]
	}
	if previous != "" && previous[len(previous)-3] == '-' {
		text = strings.TrimLeftFunc(text, unicode.IsSpace)
	} else if isBlock(previous) && previous[len(previous)-3] != '+' {
		text = strings.TrimPrefix(text, "\n")
	}
	return text
}
