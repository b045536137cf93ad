//go:build unix

package integration

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"

	"github.com/chromedp/chromedp"

	"github.com/assay/assay/internal/testkit/jobtest"
)

// A screen is a width in pixels, and a theme.
type screen struct {
	width int64
	theme string
}

// look checks the page as it is now, on a phone in the dark theme and on a desktop in the light one. The page must fit
// each, and axe-core must find no serious fault. With $SCREENSHOTS, it tries both themes at both widths, and saves a
// picture of each in that folder.
func (b *browser) look(name string) {
	b.t.Helper()
	screens, dir := []screen{{390, "dark"}, {1280, "light"}}, os.Getenv("SCREENSHOTS")
	if dir != "" {
		screens = append([]screen{{390, "light"}, {1280, "dark"}}, screens...)
	}
	for _, s := range screens {
		b.do(chromedp.EmulateViewport(s.width, 800))
		const isTooWide = `document.documentElement.dataset.theme = %q,
			document.documentElement.scrollWidth > innerWidth`
		if evaluate[bool](b, isTooWide, s.theme) {
			b.t.Errorf("%s is wider than %d pixels", name, s.width)
		}
		if dir != "" {
			picture, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
			jobtest.Check(b.t, err)
			path := filepath.Join(dir, fmt.Sprintf("%s-%d-%s.png", name, s.width, s.theme))
			jobtest.Check(b.t, os.WriteFile(path, picture, 0o644))
		}
		if s == (screen{390, "dark"}) || s == (screen{1280, "light"}) {
			for _, fault := range b.axeFaults() {
				b.t.Errorf("on %s at %d pixels, axe-core finds %s", name, s.width, fault)
			}
		}
	}
	if lost := evaluate[[]string](b, outOfKeyboardsReach); len(lost) > 0 {
		b.t.Errorf("on %s, the keyboard cannot reach %q", name, lost)
	}
	if evaluate[bool](b, `document.scripts.length > 1 || "hacked" in window`) {
		b.t.Errorf("%s has run a user's text as a script", name)
	}
	if stray := evaluate[[]string](b, strayValues); len(stray) > 0 {
		b.t.Errorf("%s shows a script's stray values: %q", name, stray)
	}
}

// strayValues is a script that lists the texts that show a value such as undefined. Fields may speak of false.
const strayValues = `[...document.querySelectorAll("body *:not(option, [data-hint])")].filter(e => e.checkVisibility())
	.flatMap(e => [...e.childNodes].map(node => node.nodeValue ?? ""))
	.filter(text => /undefined|NaN|\[object|(?<!: )\bfalse\b/.test(text))`

// outOfKeyboardsReach is a script that lists the elements that act on a click, and at which Tab does not stop.
const outOfKeyboardsReach = `[...document.querySelectorAll("body *")]
	.filter(e => (e.onclick || e.matches("a, button, input, select, textarea")) && e.checkVisibility())
	.filter(e => e.tabIndex < 0 || e.matches("a:not([href])")).map(e => e.outerHTML.slice(0, 100))`

// axeFaults returns the serious and critical faults of accessibility that axe-core finds on the page. axe-core is at
// $AXE_CORE, or where .ci/run installs it.
func (b *browser) axeFaults() []string {
	b.t.Helper()
	if !evaluate[bool](b, `"axe" in window`) {
		script, err := os.ReadFile(cmp.Or(os.Getenv("AXE_CORE"), "../.tools/node/node_modules/axe-core/axe.min.js"))
		if err != nil {
			jobtest.Lacking(b.t, "axe-core")
		}
		evaluate[bool](b, "%s\n;true", script)
	}
	return evaluate[[]string](b, `axe.run({resultTypes: ["violations"], preload: false}).then(r => r.violations
		.filter(v => ["serious", "critical"].includes(v.impact))
		.map(v => v.id + ": " + v.nodes[0].html.slice(0, 200) + "\n" + v.nodes[0].failureSummary))`)
}
