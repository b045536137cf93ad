package app

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
)

// An Event is one line of JSON on standard error, under --events. That flag is for a program that runs this one, as the
// Python package does.
type Event struct {
	// Kind is note, settings, progress, question, job or error.
	Kind string `json:"event"`
	// Text is what a person would have been shown.
	Text string `json:"text,omitempty"`
	// Done and Total measure progress. Total is 0 for work whose size is not known.
	Done  int64 `json:"done,omitempty"`
	Total int64 `json:"total,omitempty"`
	// Job is the new state of a job that is being followed.
	Job any `json:"job,omitempty"`
}

// Emit writes an event if --events is given, and reports whether that is so.
func (p *Progress) Emit(event Event) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.emit(event)
}

func (p *Progress) emit(event Event) bool {
	if p.Events {
		_ = json.NewEncoder(p.w).Encode(event)
	}
	return p.Events
}

// followInput starts to read standard input under --events. The context that it returns ends at the line "interrupt",
// and at the end of the input, so that a command never outlives the program that runs it. The other lines go to Ask and
// ReadInput.
func (a *App) followInput(ctx context.Context) (context.Context, context.CancelFunc) {
	const mostUnreadLines = 16
	ctx, interrupt := context.WithCancel(ctx)
	if !a.Progress.Events {
		return ctx, interrupt
	}
	signal.Ignore(syscall.SIGPIPE) // A command must be able to tidy up after its reader has died.
	a.input = make(chan string, mostUnreadLines)
	reader := bufio.NewReader(os.Stdin)
	go func() {
		defer interrupt()
		for {
			line, err := reader.ReadString('\n')
			line = strings.TrimSpace(line)
			if err != nil || line == "interrupt" {
				return
			}
			a.input <- line
		}
	}()
	return ctx, interrupt
}

// nextLine returns the next line that followInput has read.
func (a *App) nextLine(ctx context.Context) (string, error) {
	select {
	case <-ctx.Done():
		return "", ctx.Err()
	case line := <-a.input:
		return line, nil
	}
}

// ReadInput returns the file that a command is given as "-". That is all of standard input, or under --events its next
// line.
func (a *App) ReadInput(ctx context.Context) (io.Reader, error) {
	if !a.Progress.Events {
		return os.Stdin, nil
	}
	line, err := a.nextLine(ctx)
	return strings.NewReader(line), err
}
