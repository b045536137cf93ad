//go:build unix

package integration

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/assay/assay/internal/testkit/jobtest"
)

// A shared is something slow to start, which the first test that needs it starts for all the others.
type shared[T any] struct {
	mu    sync.Mutex
	value *T
}

func (s *shared[T]) get(t testing.TB, begin func(testing.TB) T) T {
	t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.value == nil {
		s.value = new(begin(lasting{t}))
	}
	return *s.value
}

// A lasting is a test whose folders and processes last until all tests have ended.
type lasting struct{ testing.TB }

var sharedCleanups struct {
	sync.Mutex
	list []func()
}

func (lasting) Cleanup(f func()) {
	sharedCleanups.Lock()
	defer sharedCleanups.Unlock()
	sharedCleanups.list = append(sharedCleanups.list, f)
}

func (lasting) Output() io.Writer { return os.Stderr }

func (t lasting) TempDir() string {
	dir, err := os.MkdirTemp(filepath.Dir(program), "shared-*") // TestMain removes the program's folder.
	jobtest.Check(t, err)
	return dir
}

func stopShared() {
	for _, f := range slices.Backward(sharedCleanups.list) {
		f()
	}
}

// A site is a cluster that needs tokens, with one coordinator, two invited workers and a price in play money. The tests
// of the pages share one. Each has an account of its own, and leaves the cluster's terms and peers as they are.
type site struct {
	page, join, adminToken string
}

var (
	sharedSite shared[site]
	visitors   atomic.Int64
)

func startSite(t testing.TB) site {
	dir, addrs := t.TempDir(), freeAddrs(t, 2)
	printed := output(t, exec.Command(program, "init", "--hosts", addrs[0], "--dir", dir))
	token, err := os.ReadFile(filepath.Join(dir, "admin.token"))
	jobtest.Check(t, err)
	s := site{"http://" + addrs[1], joinString.FindString(string(printed)), strings.TrimSpace(string(token))}
	start(t, "coordinator", "--config", filepath.Join(dir, "coordinator-1", "coordinator.yaml"), "--log-level", "error",
		"--dashboard-listen", addrs[1], "--price", "1", "--difficulty", "100", "--rate", "10000")
	jobtest.Eventually(t, "a leader", func() bool {
		return exec.Command(program, s.asAdmin("cluster", "status")...).Run() == nil
	})
	for _, name := range []string{"attic", "garage"} {
		invitation := joinString.FindString(string(output(t, exec.Command(program, s.asAdmin("invite", "worker")...))))
		start(t, "worker", "--join", invitation, "--name", name, "--data-dir", t.TempDir(), "--threads", "1",
			"--log-level", "error", "--dashboard-listen", "off")
	}
	jobtest.Eventually(t, "the workers", func() bool {
		return len(assay[struct{ Workers []member }](t, s.asAdmin("cluster", "status")...).Workers) == 2
	})
	return s
}

// asAdmin returns a command's arguments with the flags that run it on the site as its operator.
func (s site) asAdmin(args ...string) []string {
	return append(args, "--join", s.join, "--token", s.adminToken)
}

// A visitor is a browser that is signed in to the shared site with a new account.
type visitor struct {
	*browser
	site
	account, token string
}

// newVisitor makes an account, and signs in with it.
func newVisitor(t testing.TB) *visitor {
	t.Helper()
	v := &visitor{browser: newBrowser(t), site: sharedSite.get(t, startSite)}
	v.account = fmt.Sprint("visitor-", visitors.Add(1))
	create := v.asAdmin("account", "create", v.account)
	v.token = secretText.FindString(string(output(t, exec.Command(program, create...))))
	v.do(chromedp.Navigate(v.page))
	v.fill("token", v.token+"\r")
	v.sees("Sign out")
	return v
}

// on returns a command's arguments with the flags that run it on the site as this visitor.
func (v *visitor) on(args ...string) []string {
	return append(args, "--join", v.join, "--token", v.token)
}

// job runs assay job as this visitor.
func (v *visitor) job(args ...string) job {
	v.t.Helper()
	return assay[job](v.t, v.on(append([]string{"job"}, args...)...)...)
}

// open goes to one of the dashboard's pages, such as "jobs", as a link would.
func (v *visitor) open(path string) {
	v.t.Helper()
	evaluate[bool](v.browser, `new Promise(done => {
		const next = new URL(%q, location).href;
		addEventListener("hashchange", () => done(true), {once: true});
		next === location.href ? dispatchEvent(new Event("hashchange")) : location.assign(next);
	})`, "#/"+path)
}
