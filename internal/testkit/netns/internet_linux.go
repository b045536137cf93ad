package netns

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/assay/assay/internal/testkit/jobtest"
)

// CenterIP is the address of the host at the centre of an Internet. Other hosts take theirs from 198.18.0.0/16.
const CenterIP = "198.18.0.1"

// publicInterface is the interface by which a host is on an Internet.
const publicInterface = "wan"

// withCubic makes TCP on a route use CUBIC, whatever this kernel's default. Most hosts use CUBIC, and it suffers more
// from loss than BBR does.
const withCubic = "congctl cubic"

// An Internet joins hosts by links that can be slow, distant and lossy, and has no route to any other network. It runs
// VDE's switch and wirefilter, which work in user space, because many kernels are built without netem.
type Internet struct {
	socket string // the switch's
}

// NewInternet starts a switch on the host center, which is joined to that switch by a perfect link.
func NewInternet(center Host) Internet {
	t := center.t
	if _, err := os.Stat("/dev/net/tun"); err != nil {
		t.Skipf("this test needs tap devices: %v", err)
	}
	// The folder of t.TempDir has the test's name in it, which can make a socket's path too long.
	dir, err := os.MkdirTemp("", "vde")
	jobtest.Check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	i := Internet{socket: filepath.Join(dir, "switch")}
	center.plugIn(CenterIP, exec.Command("vde_switch", "--sock", i.socket, "--tap", publicInterface))
	jobtest.Eventually(t, "the switch", func() bool {
		_, err := os.Stat(filepath.Join(i.socket, "ctl"))
		return err == nil
	})
	return i
}

// plugIn starts a program of VDE that makes the host's public interface, and gives that interface an address. It
// returns the two ends of the program's console. The program ends when its console is closed.
func (h Host) plugIn(ip string, cmd *exec.Cmd) (io.Writer, *bufio.Reader) {
	h.need(cmd.Args[0])
	// VDE passes frames as datagrams, of which a socket holds only 10 by default.
	h.Shell("echo 1000 >/proc/sys/net/unix/max_dgram_qlen")
	answers, err := cmd.StdoutPipe()
	jobtest.Check(h.t, err)
	console := h.runWhileOpen(cmd)
	jobtest.Eventually(h.t, "the interface of "+cmd.Args[0], func() bool {
		return h.Do(func() error { _, err := net.InterfaceByName(publicInterface); return err }) == nil
	})
	h.Shell(fmt.Sprintf("ip address add %s/16 dev %s noprefixroute; ip link set dev %[2]s up; "+
		"ip route add 198.18.0.0/16 dev %[2]s %s", ip, publicInterface, withCubic))
	return console, bufio.NewReader(answers)
}

// A Shape describes each direction of a link. The zero Shape is a perfect link.
type Shape struct {
	Delay         time.Duration
	BitsPerSecond int
	LossPercent   float64
}

// Cut is the shape of a link that carries nothing, and tells nobody so.
var Cut = Shape{LossPercent: 100}

// A Link joins one host to an Internet.
type Link struct {
	host    Host
	console io.Writer
	answers *bufio.Reader
}

// Attach gives a host a perfect link to the Internet, and a public address.
func (i Internet) Attach(h Host, ip string) Link {
	l := Link{host: h}
	l.console, l.answers = h.plugIn(ip, exec.Command("wirefilter", "-v", i.socket+":tap://"+publicInterface))
	return l
}

// Set gives a link a new shape. A link with a rate queues what it can send in a fifth of a second, and drops the rest.
func (l Link) Set(s Shape) {
	l.command(fmt.Sprint("delay ", s.Delay.Milliseconds()))
	l.command(fmt.Sprint("loss ", s.LossPercent))
	l.command(fmt.Sprint("bandwidth ", s.BitsPerSecond/8))
	l.command(fmt.Sprint("chanbufsize ", s.BitsPerSecond/8/5))
}

// command gives wirefilter one command, and waits for the line with its status.
func (l Link) command(line string) {
	_, err := fmt.Fprintln(l.console, line)
	for err == nil {
		var answer string
		answer, err = l.answers.ReadString('\n')
		answer = strings.TrimSpace(strings.TrimPrefix(answer, "VDEwf$"))
		if answer == "1000 Success" {
			return
		} else if answer != "" {
			err = fmt.Errorf("it answers %q", answer)
		}
	}
	l.host.t.Fatalf("wirefilter did not take %q: %v", line, err)
}
