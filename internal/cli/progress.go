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

// show is cheap enough to call after every round.
func (p *progress) show(round, rounds int, loss float64) {
	const barCells, barInterval, lineInterval = 30, 50 * time.Millisecond, 5 * time.Second
	p.mu.Lock()
	defer p.mu.Unlock()
	if since := time.Since(p.shownAt); round == 0 || since < barInterval || p.width <= 0 && since < lineInterval {
		return
	}
	p.shownAt = time.Now()
	line := fmt.Sprintf("round %d of %d, loss %.4f", round, rounds, loss)
	if p.width <= 0 {
		p.write(line+"\n", false)
		return
	}
	full := barCells * round / rounds
	line = "[" + strings.Repeat("=", full) + strings.Repeat(" ", barCells-full) + "] " + line
	p.write(line[:min(len(line), p.width-1)], true)
}
