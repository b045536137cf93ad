package app

import (
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// Progress writes notes and the progress of long work to standard error. On a terminal it draws a bar. Elsewhere, as
// in a log file, it writes a line every few seconds. It is safe for concurrent use.
//
// Its methods ignore errors from writing, since there is nowhere left to report them.
type Progress struct {
	// Events is the value of --events, under which notes and progress are written as lines of JSON.
	Events bool

	w       io.Writer
	columns int // the terminal's width, or 0 if w is not a terminal

	mu      sync.Mutex
	shownAt time.Time
	bar     *progressbar.ProgressBar // the bar on the terminal's last line, or nil
	total   int64                    // the total that bar was made for
	// secondsLeft is the time that a job's remaining rounds take, or 0 if that is not known.
	secondsLeft float64
}

// NewProgress returns a Progress that writes to w.
func NewProgress(w io.Writer) *Progress {
	p := &Progress{w: w, shownAt: time.Now()}
	if file, ok := w.(*os.File); ok && os.Getenv("TERM") != "dumb" && enableEscapes(file) {
		p.columns, _, _ = term.GetSize(int(file.Fd())) // This fails, with a width of 0, unless file is a terminal.
	}
	return p
}

// Clear erases the progress bar, so that other output can take its line.
func (p *Progress) Clear() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.eraseBar()
}

func (p *Progress) eraseBar() {
	if p.bar != nil {
		_ = p.bar.Clear()
		p.bar = nil
	}
}

// Note writes a line that stays on the screen, above the progress bar.
func (p *Progress) Note(format string, args ...any) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.eraseBar()
	if text := fmt.Sprintf(format, args...); !p.emit(Event{Kind: "note", Text: text}) {
		_, _ = fmt.Fprintln(p.w, text)
	}
}

// Status says what is being done, for work whose size is not known.
func (p *Progress) Status(line string) { p.show(line, 0, 0) }

// Show reports how many of a job's rounds are done, with the latest training loss.
func (p *Progress) Show(round, rounds int, loss float64) {
	if round > 0 {
		p.showRound(fmt.Sprintf("round %d of %d, loss %.5g", round, rounds, loss), round, rounds)
	}
}

// ShowTokens is like Show, for a job on a pretrained model. It adds the tokens that have been read, and their speed.
func (p *Progress) ShowTokens(round, rounds int, loss float64, tokens uint64, perSecond float64) {
	line := fmt.Sprintf("round %d of %d, loss %.4g, %d tokens, %.0f tokens/s", round, rounds, loss, tokens, perSecond)
	p.showRound(line, round, rounds)
}

// SetTimeLeft sets the seconds that Show and ShowTokens give as a job's time left. With 0 they give none.
func (p *Progress) SetTimeLeft(seconds float64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.secondsLeft = seconds
}

// showRound shows the line about a job's latest round, followed by the job's time left.
func (p *Progress) showRound(line string, round, rounds int) {
	p.mu.Lock()
	if p.secondsLeft > 0 {
		line += ", " + RoughTime(p.secondsLeft) + " left"
	}
	p.mu.Unlock()
	p.show(line, int64(round), int64(rounds))
}

// ShowCount reports how many items of a source have been read. what names the items, and total is 0 if their number
// is not known.
func (p *Progress) ShowCount(what string, done, total int64) {
	if total > 0 {
		p.show(fmt.Sprintf("%d of %d %s", done, total, what), min(done, total), total)
	} else {
		p.Status(fmt.Sprintf("%d %s", done, what))
	}
}

// show replaces the progress on display, unless that changed a moment ago. So it is cheap enough to call often.
func (p *Progress) show(line string, done, total int64) {
	const barInterval, lineInterval = 50 * time.Millisecond, 5 * time.Second
	p.mu.Lock()
	defer p.mu.Unlock()
	interval := barInterval
	if p.columns <= 0 && !p.Events {
		interval = lineInterval
	}
	if time.Since(p.shownAt) < interval {
		return
	}
	p.shownAt = time.Now()
	if p.emit(Event{Kind: "progress", Text: line, Done: done, Total: total}) {
		return
	}
	if p.columns <= 0 {
		_, _ = fmt.Fprintln(p.w, line)
		return
	}
	// A finished bar draws nothing more, so the next piece of work needs a new one.
	if p.bar == nil || p.total != total || p.bar.IsFinished() {
		p.eraseBar()
		p.bar, p.total = newBar(p.w, total), total
	}
	const decorations = 12 // the columns that the percentage and the shortest bar need
	p.bar.Describe(fmt.Sprintf("%.*s", max(p.columns-decorations, 0), line))
	_ = p.bar.Set64(done)
}

// newBar returns a bar that fills the terminal's width, or a spinner if total is 0.
func newBar(w io.Writer, total int64) *progressbar.ProgressBar {
	if total == 0 {
		total = -1
	}
	return progressbar.NewOptions64(total,
		progressbar.OptionSetWriter(w),
		progressbar.OptionFullWidth(),
		progressbar.OptionClearOnFinish(),
		progressbar.OptionSetTheme(progressbar.ThemeASCII),
		// The bar's estimate would be wrong for a job that is watched or resumed from the middle.
		progressbar.OptionSetPredictTime(false),
		progressbar.OptionSetElapsedTime(false),
		// Otherwise a goroutine redraws the spinner, even after it has been erased.
		progressbar.OptionSetSpinnerChangeInterval(0),
	)
}
