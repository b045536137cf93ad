package sshdeploy

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"
	"unicode"

	"golang.org/x/crypto/ssh"
)

// execute runs a command on a host, and returns the end of the command's output. Every user of the host can see the
// command's words, so secrets must go in stdin. If the command takes longer than limit, the connection is closed.
func execute(
	ctx context.Context, c *ssh.Client, limit time.Duration, stdin io.Reader, words ...string,
) (string, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("the host did not answer in %v", limit))
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = c.Close() })()
	session, err := c.NewSession()
	if err != nil {
		return "", cmp.Or(context.Cause(ctx), fmt.Errorf("the connection was lost: %w", err))
	}
	defer func() { _ = session.Close() }() // The command has ended by then.
	var stdout, stderr tail
	session.Stdin, session.Stdout, session.Stderr = stdin, &stdout, &stderr
	for i, word := range words {
		words[i] = quote(word)
	}
	if err = session.Run(strings.Join(words, " ")); err != nil {
		if said := strings.TrimSpace(printable(stderr.text)); said != "" {
			err = errors.New(said)
		}
		return "", cmp.Or(context.Cause(ctx), err)
	}
	return printable(stdout.text), nil
}

// quote returns a word in single quotes, so that a POSIX shell takes it literally.
func quote(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }

// A tail is a writer that keeps only the last 16 KiB that were written to it.
type tail struct{ text []byte }

func (t *tail) Write(p []byte) (int, error) {
	const kept = 16 << 10
	t.text = append(t.text, p...)
	t.text = t.text[max(len(t.text)-kept, 0):]
	return len(p), nil
}

// printable removes control characters from a host's output, so that a host cannot drive the operator's terminal.
func printable(text []byte) string {
	return string(bytes.Map(func(r rune) rune {
		if r != '\n' && r != '\t' && unicode.IsControl(r) {
			return -1
		}
		return r
	}, text))
}
