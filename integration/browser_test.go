//go:build unix

package integration

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	cdpbrowser "github.com/chromedp/cdproto/browser"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"

	"github.com/assay/assay/internal/testkit/jobtest"
)

// markup is a text that sets window.hacked if a page takes it for HTML.
const markup = "<script>window.hacked=1</script>"

// A browser is a tab of headless Chromium with cookies and storage of its own. Anything on its console fails the test.
// It answers yes to each question, and keeps the questions in window.asked.
type browser struct {
	t         testing.TB
	ctx       context.Context
	downloads string
	// refusalsExpected is set by a test that provokes errors of the API, which Chromium reports on its console.
	refusalsExpected atomic.Bool
}

var chromium shared[context.Context]

func startChromium(t testing.TB) context.Context {
	ctx, stop := chromedp.NewExecAllocator(context.Background(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(need(t, "chromium")), chromedp.NoSandbox, chromedp.DisableGPU,
		chromedp.Flag("disable-component-update", true), chromedp.Flag("hide-scrollbars", true),
		chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))...)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(func() { closeTab(); stop() })
	jobtest.Check(t, chromedp.Do(ctx))
	return ctx
}

func newBrowser(t testing.TB) *browser {
	ctx, closeTab := chromedp.NewContext(chromium.get(t, startChromium), chromedp.WithNewBrowserContext())
	b, messages := &browser{t: t, ctx: ctx, downloads: t.TempDir()}, chromedp.Console(ctx)
	var listening sync.WaitGroup
	listening.Go(func() {
		for m, err := range messages {
			isRefusal := m.Source == "network" &&
				(strings.Contains(m.URL, "/api/") || strings.HasSuffix(m.URL, "/healthz"))
			switch {
			case err != nil:
				return
			case isRefusal && b.refusalsExpected.Load():
			case m.Type == chromedp.ConsoleError || m.Type == chromedp.ConsoleWarning || m.IsException():
				t.Errorf("the console says: %s (%s)", m, m.URL)
			}
		}
	})
	t.Cleanup(func() { closeTab(); listening.Wait() })
	b.do(chromedp.EmulateViewport(1280, 800))
	_, err := chromedp.CallBrowser(ctx, cdpbrowser.SetDownloadBehavior, cdpbrowser.SetDownloadBehaviorParams{
		Behavior: "allow", DownloadPath: b.downloads, BrowserContextID: chromedp.FromContext(ctx).BrowserContextID,
	})
	jobtest.Check(t, err)
	_, err = chromedp.Call(ctx, page.AddScriptToEvaluateOnNewDocument, page.AddScriptToEvaluateOnNewDocumentParams{
		Source: "window.asked = []; window.confirm = question => asked.push(question) > 0",
	})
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

// until waits until an expression is true. $PATIENCE, such as 10s, makes it give up sooner than other waits do.
func (b *browser) until(format string, args ...any) {
	b.t.Helper()
	done, began := false, time.Now()
	patience, _ := time.ParseDuration(os.Getenv("PATIENCE"))
	defer func() {
		if !done {
			b.t.Logf("the page says:\n%s", evaluate[string](b, "document.body.innerText"))
		}
	}()
	jobtest.Eventually(b.t, fmt.Sprintf(format, args...), func() bool {
		done = evaluate[bool](b, "Boolean("+format+")", args...)
		return done || patience > 0 && time.Since(began) > patience
	})
	if !done {
		b.t.Fatalf("gave up waiting for "+format, args...)
	}
}

func (b *browser) sees(text string) {
	b.t.Helper()
	b.until("document.body?.innerText.includes(%q)", text)
}

// findControl is a script that finds the link, button or summary that can be used and has some words. One that has
// just those words is preferred.
const findControl = `(words => {
	const all = [...document.querySelectorAll("a, button, summary")].filter(e =>
		e.checkVisibility() && e.ariaDisabled !== "true" && (e.ariaLabel ?? e.innerText).includes(words));
	return all.find(e => (e.ariaLabel ?? e.innerText) === words) ?? all[0];
})`

// press gives the focus to a link, a button or a summary by its words, and presses Enter.
func (b *browser) press(words string) {
	b.t.Helper()
	b.until(`(e => (e?.focus(), e && e === document.activeElement))(%s(%q))`, findControl, words)
	b.do(chromedp.KeyEvent("\r"))
}

// pressTwice presses a control with a double click, and then twice with Enter.
func (b *browser) pressTwice(words string) {
	b.t.Helper()
	b.until(`%s(%q)`, findControl, words)
	at := evaluate[[2]float64](b, `(e => (e.scrollIntoView({block: "center"}),
		(r => [r.x + r.width / 2, r.y + r.height / 2])(e.getBoundingClientRect())))(%s(%q))`, findControl, words)
	b.do(chromedp.MouseClickXY(at[0], at[1]), chromedp.MouseClickXY(at[0], at[1], chromedp.ClickCount(2)),
		chromedp.KeyEvent("\r\r"))
}

// choose selects an option in the drop-down list with the given name.
func (b *browser) choose(name, value string) {
	b.t.Helper()
	b.until(`((e, v) => e && (e.value = v, e.value === v) && e.dispatchEvent(new Event("input", {bubbles: true})))(
		document.getElementById(%q), %q)`, name, value)
}

// upload chooses a file in the field with the given name.
func (b *browser) upload(name, path string) {
	b.t.Helper()
	b.do(chromedp.SetUploadFiles(chromedp.CSS(fmt.Sprintf("[id=%q]", name)), []string{path}))
}

// loseReply lets the next call of a method reach the cluster, and then fails it as a broken connection would.
func (b *browser) loseReply(method string) {
	b.t.Helper()
	b.until(`(real => window.fetch = async (url, init) => {
		const reply = await real(url, init);
		if (!String(url).endsWith(%q)) return reply;
		window.fetch = real;
		throw new TypeError("the reply is lost");
	})(window.fetch.bind(window))`, method)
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
