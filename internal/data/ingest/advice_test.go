package ingest

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// A followedAdvice is an error that a test has provoked, and those of its words that the test has followed.
type followedAdvice struct{ refusal, words string }

var (
	formatVerb = regexp.MustCompile(`%[.\d\[\]]*[a-z]`)
	// Advice follows a semicolon. A text that is put into another message starts with its verb.
	adviceStart = regexp.MustCompile(
		`; |^(add|convert|download|give|if|join|keep|move|remove|rename|save|set|sort) \w+ `)
	// A statement after a semicolon says what was found, and asks for nothing.
	statement = regexp.MustCompile(`^(it holds|it takes|its columns|the source holds|they |the file has|a source may)`)
)

// flagAdvice names a flag of assay eval, which this package does not read. The tests of the command use the flag.
const flagAdvice = "give --split"

// textOf returns the text of a string literal or of a sum that has one. Any other operand becomes %s.
func textOf(node ast.Node) (text string, isText bool) {
	if literal, ok := node.(*ast.BasicLit); ok && literal.Kind == token.STRING {
		return must(strconv.Unquote(literal.Value)), true
	} else if sum, ok := node.(*ast.BinaryExpr); ok && sum.Op == token.ADD {
		left, leftIsText := textOf(sum.X)
		right, rightIsText := textOf(sum.Y)
		return left + right, leftIsText || rightIsText
	}
	return "%s", false
}

// messagesIn returns the texts of a Go file, but for its notes and its lists of words.
func messagesIn(path string) (messages []string) {
	ast.Inspect(must(parser.ParseFile(token.NewFileSet(), path, nil, 0)), func(node ast.Node) bool {
		if call, ok := node.(*ast.CallExpr); ok {
			name, ok := call.Fun.(*ast.SelectorExpr)
			return !ok || name.Sel.Name != "note" && name.Sel.Name != "Fields"
		}
		text, isText := textOf(node)
		if isText {
			messages = append(messages, text)
		}
		return !isText
	})
	return messages
}

// unfollowed returns each piece of a message's advice that has not been followed from an error with that very message.
// The pieces are separated by ", or ".
func (l *adviceLog) unfollowed(message string) (pieces []string) {
	at := adviceStart.FindStringIndex(message)
	if at == nil {
		return nil
	}
	cause, advice := "", message
	if message[at[0]] == ';' {
		cause, advice = message[:at[1]], message[at[1]:]
	}
	if statement.MatchString(advice) {
		return nil
	}
	patternOf := func(format string) string {
		return regexp.QuoteMeta(formatVerb.ReplaceAllString(format, "\x00"))
	}
	all := strings.Split(advice, ", or ")
	pattern := patternOf(cause) + "(" + strings.ReplaceAll(patternOf(advice), ", or ", "), or (") + ")"
	whole := regexp.MustCompile(strings.ReplaceAll(pattern, "\x00", ".*"))
	for i, piece := range all {
		overlaps := func(f followedAdvice) bool {
			spans, start := whole.FindStringSubmatchIndex(f.refusal), strings.LastIndex(f.refusal, f.words)
			return spans != nil && start < spans[2*i+3] && start+len(f.words) > spans[2*i+2]
		}
		if piece != "%s" && piece != flagAdvice && !slices.ContainsFunc(l.followed, overlaps) {
			pieces = append(pieces, piece)
		}
	}
	return pieces
}

func TestEveryPieceOfAdviceOnSourcesWorks(t *testing.T) {
	l := &adviceLog{T: t}
	l.followOnParts()
	l.followOnRecords()
	l.followOnResemblances()
	l.followOnArchives()
	l.followOnFolders()
	l.followOnFoldersOfImages()
	l.followOnFilesOfLabels()
	l.followOnParquetImages()
	l.followOnArrays()
	l.followOnIDXCIFARAndText()
	l.followOnOptions()
	l.followOnLayouts()
	l.followOnChangingFiles()
	l.followOnUsingAModel()
	l.followOnDownloads()
	for _, path := range slices.Concat(must(filepath.Glob("*.go")), must(filepath.Glob("*/*.go"))) {
		// TestEveryPieceOfAdviceOnATableWorks covers package table.
		if strings.HasSuffix(path, "_test.go") || filepath.Dir(path) == "table" {
			continue
		}
		for _, message := range messagesIn(path) {
			if pieces := l.unfollowed(message); pieces != nil {
				t.Errorf("%s: nothing follows %q of %q", path, pieces, message)
			}
		}
	}
}

func TestAdviceThatIsNotFollowedIsFound(t *testing.T) {
	l := &adviceLog{followed: []followedAdvice{{"a.csv is odd; remove it, or set partial", "set partial"}}}
	equal(t, "[remove it]", l.unfollowed("%s is odd; remove it, or set partial"))
	equal(t, "[set partial]", l.unfollowed("%s is empty; set partial"))
	equal(t, "[move them away]", l.unfollowed("move them away"))
	equal(t, "[]", l.unfollowed("%s is odd; it holds %s"))
}
