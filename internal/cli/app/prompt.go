package app

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"strings"

	"golang.org/x/term"

	"github.com/assay/assay/internal/sys/charset"
)

// CanAsk reports whether somebody would answer a question: a person at a terminal, or a program that gave --events.
func (a *App) CanAsk() bool { return a.Progress.Events || term.IsTerminal(int(os.Stdin.Fd())) }

// Ask prints a question, and returns the line that answers it.
func (a *App) Ask(ctx context.Context, question string) (string, error) {
	if a.Progress.Emit(Event{Kind: "question", Text: question}) {
		return a.nextLine(ctx)
	}
	_, _ = fmt.Fprint(a.Stderr, question)
	return AwaitLine(ctx, ReadLine)
}

// ReadLine reads one line from standard input. If the input ends before a newline, it returns the text up to that
// point.
func ReadLine() string {
	line, _ := bufio.NewReader(os.Stdin).ReadString('\n')
	return line
}

// AwaitLine calls read to get a line from the user, and returns the line without its surrounding space. It returns
// early, with an error, if the user interrupts the program.
func AwaitLine(ctx context.Context, read func() string) (string, error) {
	typed := make(chan string, 1)
	// The goroutine may stay blocked after an interrupt, but the program then ends soon.
	go func() { typed <- strings.TrimSpace(charset.Text([]byte(read()))) }()
	select {
	case <-ctx.Done():
		return "", ctx.Err()
	case line := <-typed:
		return line, nil
	}
}
