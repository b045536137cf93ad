package app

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
type Progress struct {
	mu      sync.Mutex
	w       io.Writer
	width   int // of the terminal, or 0
	shownAt time.Time
	drawn   bool // a bar is on the last line
}

func NewProgress(w io.Writer) *Progress {
	p := &Progress{w: w, shownAt: time.Now()}
	if file, ok := w.(*os.File); ok && os.Getenv("TERM") != "dumb" {
		p.width, _, _ = term.GetSize(int(file.Fd())) // fails, with no width, for all but a terminal
	}
	return p
}

// write replaces the bar, if there is one, with text.
func (p *Progress) write(text string, isBar bool) {
	if p.drawn {
		text = "\r\x1b[K" + text
	}
	p.drawn = isBar
	_, _ = io.WriteString(p.w, text) // there is nowhere to report a failure to report
}

func (p *Progress) Clear() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.write("", false)
}

// note writes a line that stays.
func (p *Progress) Note(format string, args ...any) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.write(fmt.Sprintf(format+"\n", args...), false)
}

// status shows a line that the next replaces. It is cheap enough to call often.
func (p *Progress) Status(line string) {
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
func (p *Progress) Show(round, rounds int, loss float64) {
	const barCells = 30
	if round == 0 {
		return
	}
	line := fmt.Sprintf("round %d of %d, loss %.5g", round, rounds, loss)
	if full := barCells * round / rounds; p.width > 0 {
		line = "[" + strings.Repeat("=", full) + strings.Repeat(" ", barCells-full) + "] " + line
	}
	p.Status(line)
}

// showCount shows how much of a source has been read. total is 0 when it is not known.
func (p *Progress) ShowCount(what string, done, total int64) {
	const barCells, barInterval, lineInterval = 30, 100 * time.Millisecond, 5 * time.Second
	p.mu.Lock()
	defer p.mu.Unlock()
	if since := time.Since(p.shownAt); since < barInterval || p.width <= 0 && since < lineInterval {
		return
	}
	p.shownAt = time.Now()
	line, bar := fmt.Sprintf("%d %s", done, what), ""
	if total > 0 {
		line = fmt.Sprintf("%d of %d %s", done, total, what)
		bar = fmt.Sprintf("[%-*s] ", barCells, strings.Repeat("=", int(barCells*min(done, total)/total)))
	}
	if p.width <= 0 {
		p.write(line+"\n", false)
		return
	}
	p.write((bar + line)[:min(len(bar)+len(line), p.width-1)], true)
}
