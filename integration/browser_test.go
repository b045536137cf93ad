//go:build unix

package integration

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"

	cdpbrowser "github.com/chromedp/cdproto/browser"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"

	"github.com/assay/assay/internal/testkit/jobtest"
)

// A browser is headless Chromium. Anything on its console fails the test.
type browser struct {
	t         testing.TB
	ctx       context.Context
	downloads string
}

func newBrowser(t testing.TB) *browser {
	ctx, stop := chromedp.NewExecAllocator(context.Background(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(need(t, "chromium")), chromedp.NoSandbox, chromedp.DisableGPU,
		chromedp.Flag("disable-component-update", true), chromedp.Flag("hide-scrollbars", true),
		chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))...)
	ctx, closeTab := chromedp.NewContext(ctx)
	b, messages := &browser{t, ctx, t.TempDir()}, chromedp.Console(ctx)
	var listening sync.WaitGroup
	listening.Go(func() {
		for m, err := range messages {
			if err != nil {
				return
			} else if m.Type == chromedp.ConsoleError || m.Type == chromedp.ConsoleWarning || m.IsException() {
				t.Errorf("the console says: %s (%s)", m, m.URL)
			}
		}
	})
	t.Cleanup(func() { closeTab(); stop(); listening.Wait() })
	b.do(chromedp.EmulateViewport(1280, 800))
	_, err := chromedp.CallBrowser(ctx, cdpbrowser.SetDownloadBehavior,
		cdpbrowser.SetDownloadBehaviorParams{Behavior: "allow", DownloadPath: b.downloads})
	jobtest.Check(t, err)
	return b
}

func (b *browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	jobtest.Check(b.t, chromedp.Do(b.ctx, steps...))
}

func evaluate[T any](b *browser, format string, args ...any) T {
	b.t.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](fmt.Sprintf(format, args...), chromedp.EvalAwaitPromise))
	jobtest.Check(b.t, err)
	return value
}

func (b *browser) until(format string, args ...any) {
	b.t.Helper()
	done := false
	defer func() {
		if !done {
			b.t.Logf("the page says:\n%s", evaluate[string](b, "document.body.innerText"))
		}
	}()
	jobtest.Eventually(b.t, fmt.Sprintf(format, args...), func() bool {
		return evaluate[bool](b, "Boolean("+format+")", args...)
	})
	done = true
}

func (b *browser) sees(text string) {
	b.t.Helper()
	b.until("document.body?.innerText.includes(%q)", text)
}

// press gives the focus to a link, a button or a summary by its words, and presses Enter.
func (b *browser) press(words string) {
	b.t.Helper()
	b.until(`(e => (e?.focus(), e && e === document.activeElement))(
		[...document.querySelectorAll("a, button, summary")]
			.find(e => e.checkVisibility() && e.innerText.includes(%q)))`, words)
	b.do(chromedp.KeyEvent("\r"))
}

// fill types over what a field has.
func (b *browser) fill(name, text string) {
	b.t.Helper()
	b.until(`(e => (e?.focus(), e?.select(), e && e === document.activeElement))(document.getElementById(%q))`, name)
	b.do(chromedp.KeyEvent(text))
}

// draw drags the mouse over a pad, through points that are x and y by turns.
func (b *browser) draw(points ...float64) {
	corner := evaluate[[2]float64](b, `(r => [r.x, r.y])(document.querySelector("canvas").getBoundingClientRect())`)
	at := func(kind input.DispatchMouseEventType, i int) {
		b.do(chromedp.MouseEvent(kind, corner[0]+points[i], corner[1]+points[i+1], chromedp.ButtonLeft,
			chromedp.ClickCount(1)))
	}
	at(chromedp.MousePressed, 0)
	for i := 2; i < len(points); i += 2 {
		at(chromedp.MouseMoved, i)
	}
	at(chromedp.MouseReleased, len(points)-2)
}

func (b *browser) downloaded(name string) (data []byte) {
	b.t.Helper()
	jobtest.Eventually(b.t, name, func() bool {
		data, _ = os.ReadFile(filepath.Join(b.downloads, name))
		return len(data) > 0
	})
	return data
}

// look checks that the page fits a phone and a desktop, and that its fields have labels. With $SCREENSHOTS, it
// saves a picture of each there: the phone's in the dark theme.
func (b *browser) look(name string) {
	b.t.Helper()
	for _, screen := range []struct {
		width int64
		theme string
	}{{390, "dark"}, {1280, "light"}} {
		b.do(chromedp.EmulateViewport(screen.width, 800))
		if evaluate[bool](b,
			`document.documentElement.dataset.theme = %q, document.documentElement.scrollWidth > innerWidth`,
			screen.theme) {
			b.t.Errorf("%s is wider than %d pixels", name, screen.width)
		}
		if dir := os.Getenv("SCREENSHOTS"); dir != "" {
			picture, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
			jobtest.Check(b.t, err)
			jobtest.Check(b.t,
				os.WriteFile(filepath.Join(dir, fmt.Sprintf("%s-%d.png", name, screen.width)), picture, 0o644))
		}
	}
	if evaluate[bool](b,
		`[...document.querySelectorAll("input, select, textarea")].some(e => !e.labels.length && !e.ariaLabel)`) {
		b.t.Errorf("%s has a field without a label", name)
	}
	if evaluate[bool](b, `document.scripts.length > 1 || "hacked" in window ||
		/undefined|NaN|\[object|\bfalse\b/.test(document.body.innerText)`) {
		b.t.Errorf("%s has run or shown what it should not: %s", name, evaluate[string](b, "document.body.innerText"))
	}
}
