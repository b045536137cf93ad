package integration

import (
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"
	"time"

	"golang.org/x/crypto/ssh/knownhosts"

	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/testkit/netns"
)

// A packet between two hosts crosses both of their links, so a round trip between any two takes 80 ms.
var (
	serverLink = netns.Shape{Delay: 20 * time.Millisecond}
	siteLink   = netns.Shape{Delay: 20 * time.Millisecond, BitsPerSecond: 50e6}
	homeLink   = netns.Shape{Delay: 20 * time.Millisecond, BitsPerSecond: 10e6, LossPercent: 0.5}
)

// officeProxy is the URL by which an office's host reaches the world.
const officeProxy = "http://ada:s3cret@" + netns.RouterIP + ":3128"

// A world is a small internet of network namespaces. The test's own goroutine is the operator, at its centre.
type world struct {
	operator
	internet netns.Internet
	links    map[netns.Link]netns.Shape // each link, with its usual shape
	machines []*machine
}

// A machine is a host of a world that runs sshd.
type machine struct {
	netns.Host
	name string
	// home is the folder that the machine's processes see as their home.
	home string
	// publicIP and sshPort are where the machine's sshd answers, which for a machine behind NAT is on its router.
	publicIP string
	sshPort  int
	link     netns.Link
	// entry has further keys for the machine's entry in the inventory. If it is empty, the machine has no entry.
	entry string
}

func newWorld(t testing.TB) *world {
	center := netns.New(t)
	w := &world{operator: operatorOn(t, center), internet: netns.NewInternet(center)}
	w.links = map[netns.Link]netns.Shape{}
	jobtest.Check(t, os.Mkdir(w.path(".ssh"), 0o700))
	// The operator's key is where assay deploy looks by default.
	newKey(t, w.path(".ssh", "id_ed25519"))
	t.Cleanup(w.showLogsOfAFailure)
	return w
}

// attach makes a host that has a link of its own to the internet, and an address in a subnet of its own.
func (w *world) attach(shape netns.Shape) (h netns.Host, ip string, link netns.Link) {
	h, ip = netns.New(w.t), fmt.Sprintf("198.18.%d.1", len(w.links)+1)
	link = w.internet.Attach(h, ip)
	link.Set(shape)
	w.links[link] = shape
	return h, ip, link
}

// withoutLoss calls run while no link loses packets. With loss, a program would take minutes to cross a home's link.
func (w *world) withoutLoss(run func()) {
	for link, shape := range w.links {
		shape.LossPercent = 0
		link.Set(shape)
	}
	run()
	for link, shape := range w.links {
		link.Set(shape)
	}
}

// addServer makes a machine with a public address.
func (w *world) addServer(name string) *machine {
	h, ip, link := w.attach(serverLink)
	return w.boot(&machine{Host: h, name: name, publicIP: ip, sshPort: 22, link: link})
}

// addSite makes one machine for each name, behind one router with NAT.
func (w *world) addSite(shape netns.Shape, names ...string) (machines []*machine, router netns.Host) {
	router, ip, link := w.attach(shape)
	for i, h := range netns.NewSite(router, len(names)) {
		m := &machine{Host: h, name: names[i], publicIP: ip, sshPort: netns.ForwardedPort(i), link: link}
		machines = append(machines, w.boot(m))
	}
	return machines, router
}

// addHome makes a machine that is alone behind NAT, on a slow and lossy link.
func (w *world) addHome(name string) *machine {
	machines, _ := w.addSite(homeLink, name)
	return machines[0]
}

// addOffice makes a machine like a home's, which can leave its site only through officeProxy.
func (w *world) addOffice(name string) *machine {
	machines, router := w.addSite(homeLink, name)
	netns.WallIn(router)
	dir := w.t.TempDir()
	writeFile(w.t, filepath.Join(dir, "proxy.conf"),
		"Listen %s\nPort 3128\nBasicAuth ada s3cret\nConnectPort 7400\nLogLevel Critical\n", netns.RouterIP)
	router.Boot(dir, need(w.t, "tinyproxy")+" -d -c proxy.conf")
	return machines[0]
}

// boot starts a machine's sshd, which lets the operator in, and has the operator trust that machine's key.
func (w *world) boot(m *machine) *machine {
	m.home = w.t.TempDir()
	hostKey := writeSSHDFiles(w.t, m.home, m.Home(), "0.0.0.0:22")
	authorize(w.t, m.home, w.path(".ssh", "id_ed25519"))
	m.Boot(m.home, "mkdir /run/sshd; exec "+sshdPath(w.t)+" -D -E sshd.log -f sshd_config")
	jobtest.Eventually(w.t, "the sshd of "+m.name, func() bool { return m.reaches("127.0.0.1:22") })
	known, _ := os.ReadFile(w.path(".ssh", "known_hosts")) // The first machine finds no file.
	writeFile(w.t, w.path(".ssh", "known_hosts"), "%s%s\n", known,
		knownhosts.Line([]string{net.JoinHostPort(m.publicIP, strconv.Itoa(m.sshPort))}, hostKey))
	w.machines = append(w.machines, m)
	return m
}

// installProgram puts the program where assay deploy would, which saves the time of copying it.
func (w *world) installProgram(machines ...*machine) {
	for _, m := range machines {
		bin := filepath.Join(m.home, "assay", "bin")
		jobtest.Check(w.t, os.MkdirAll(bin, 0o700))
		jobtest.Check(w.t, os.Link(program, filepath.Join(bin, "assay")))
	}
}

// reaches reports whether the machine can open a TCP connection to addr.
func (m *machine) reaches(addr string) bool {
	return m.Do(func() error {
		conn, err := net.Dial("tcp", addr)
		if err == nil {
			err = conn.Close()
		}
		return err
	}) == nil
}

// metricsOf returns a function that looks a value up in the metrics that a host serves on port 9400 at this moment.
func metricsOf(t testing.TB, h netns.Host) func(name string) float64 {
	var page []byte
	// An http.Client would dial from another goroutine, and so not from the host.
	jobtest.Check(t, h.Do(func() error {
		conn, err := net.Dial("tcp", "127.0.0.1:9400")
		if err != nil {
			return err
		}
		defer func() { _ = conn.Close() }()
		if _, err = io.WriteString(conn, "GET /metrics HTTP/1.0\r\n\r\n"); err == nil {
			page, err = io.ReadAll(conn)
		}
		return err
	}))
	return func(name string) float64 {
		match := regexp.MustCompile(`\n` + regexp.QuoteMeta(name) + ` (\S+)`).FindSubmatch(page)
		if match == nil {
			t.Fatalf("there is no %s in:\n%s", name, page)
		}
		value, err := strconv.ParseFloat(string(match[1]), 64)
		jobtest.Check(t, err)
		return value
	}
}

func (w *world) showLogsOfAFailure() {
	for i := 0; w.t.Failed() && i < len(w.machines); i++ {
		logs, _ := filepath.Glob(filepath.Join(w.machines[i].home, "assay", "*", "log*"))
		for _, path := range logs {
			text, _ := os.ReadFile(path)
			w.t.Logf("%s, %s:\n%s", w.machines[i].name, path[len(w.machines[i].home):], text)
		}
	}
}
