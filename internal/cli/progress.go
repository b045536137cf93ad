package cli

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"
)

// progress writes notes and a job's progress to standard error: a bar on a terminal,
// and elsewhere a line every few seconds. It is safe for concurrent use.
type progress struct {
	mu      sync.Mutex
	w       io.Writer
	width   int // of the terminal, or 0
	shownAt time.Time
	drawn   bool // a bar is on the last line
}

func newProgress(w io.Writer) *progress {
	p := &progress{w: w, shownAt: time.Now()}
	if file, ok := w.(*os.File); ok && os.Getenv("TERM") != "dumb" {
		p.width, _, _ = term.GetSize(int(file.Fd())) // fails, with no width, for all but a terminal
	}
	return p
}

// write replaces the bar, if there is one, with text.
func (p *progress) write(text string, isBar bool) {
	if p.drawn {
		text = "\r\x1b[K" + text
	}
	p.drawn = isBar
	_, _ = io.WriteString(p.w, text) // there is nowhere to report a failure to report
}

func (p *progress) clear() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.write("", false)
}

// note writes a line that stays.
func (p *progress) note(format string, args ...any) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.write(fmt.Sprintf(format+"\n", args...), false)
}

// status shows a line that the next replaces. It is cheap enough to call often.
func (p *progress) status(line string) {
	const barInterval, lineInterval = 50 * time.Millisecond, 5 * time.Second
	p.mu.Lock()
	defer p.mu.Unlock()
	if since := time.Since(p.shownAt); since < barInterval || p.width <= 0 && since < lineInterval {
		return
	}
	if p.shownAt = time.Now(); p.width <= 0 {
		p.write(line+"\n", false)
	} else {
		p.write(line[:min(len(line), p.width-1)], true)
	}
}

// show is status for a job.
func (p *progress) show(round, rounds int, loss float64) {
	const barCells = 30
	if round == 0 {
		return
	}
	line := fmt.Sprintf("round %d of %d, loss %.5g", round, rounds, loss)
	if full := barCells * round / rounds; p.width > 0 {
		line = "[" + strings.Repeat("=", full) + strings.Repeat(" ", barCells-full) + "] " + line
	}
	p.status(line)
}
