//go:build unix

package integration

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/assay/assay/internal/testkit/jobtest"
)

const someAddress = "48mw3LRNgzdhk8Tr5fVSFZYbbqHq5GRsw8g2RRi1enriTLsZaMx2nyDgL9MgSE9a1YFF3vum57V2CUcSTuttzTsc8B58vga"

var (
	joinString = regexp.MustCompile(`assay://[^ \n]+`)
	// secretText matches a token or an invitation. Its group is the part that must stay secret.
	secretText = regexp.MustCompile(`assay_(?:token|invite)_[0-9a-f]{12}_([A-Z2-7]{26})`)
)

// A network simulates the people of a secured cluster, who each have a home directory and type commands into a shell.
type network struct {
	t     *testing.T
	dir   string
	addrs []string
	// fill maps each placeholder in the manual's commands to the text that is typed in its place.
	fill    map[string]string
	running map[string]*exec.Cmd
	secrets []string
}

// newNetwork returns a network in an empty folder, with free addresses for the hosts that the manual names.
func newNetwork(t *testing.T) *network {
	examples, err := filepath.Abs("../examples")
	jobtest.Check(t, err)
	n := &network{t: t, dir: t.TempDir(), addrs: freeAddrs(t, 7), running: map[string]*exec.Cmd{}}
	n.fill = map[string]string{
		"a.example.org:7400": n.addrs[0], "a.example.org": n.addrs[0],
		"b.example.org": n.addrs[1], "c.example.org": n.addrs[2],
		"d.example.org:7400": n.addrs[6], "d.example.org": n.addrs[6],
		"ADDRESS": someAddress, "examples/": examples + "/",
	}
	t.Cleanup(func() {
		if log := n.read("errors.log"); t.Failed() {
			t.Log(log[max(len(log)-20000, 0):])
		}
	})
	return n
}

func (n *network) command(who, line string) *exec.Cmd {
	var pairs []string
	// In this order, a placeholder comes before any shorter one with which it starts.
	for _, placeholder := range slices.Backward(slices.Sorted(maps.Keys(n.fill))) {
		pairs = append(pairs, placeholder, n.fill[placeholder])
	}
	cmd := exec.Command("sh", "-c", "exec "+strings.NewReplacer(pairs...).Replace(line))
	cmd.Dir, cmd.Env = n.dir,
		append(os.Environ(), "HOME="+filepath.Join(n.dir, who), "PATH="+filepath.Dir(program)+":"+os.Getenv("PATH"),
			"ASSAY_LOG_LEVEL=debug", jobtest.Size("ASSAY_DIFFICULTY=100000", "ASSAY_DIFFICULTY="))
	log, err := os.OpenFile(filepath.Join(n.dir, "errors.log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	jobtest.Check(n.t, err)
	n.t.Cleanup(func() { _ = log.Close() })
	cmd.Stderr = log
	return cmd
}

func (n *network) run(who, line string) string {
	n.t.Helper()
	out, err := n.command(who, line).Output()
	if err != nil {
		n.t.Fatalf("%s: %v", line, err)
	}
	for _, match := range secretText.FindAllSubmatch(out, -1) {
		n.secrets = append(n.secrets, string(match[1]))
	}
	return string(out)
}

func (n *network) start(who, line string) {
	line = strings.TrimSpace(line)
	n.running[line] = n.command(who, line)
	jobtest.Check(n.t, n.running[line].Start())
	n.t.Cleanup(func() { n.stop(line) })
}

func (n *network) stop(line string) {
	if cmd := n.running[line]; cmd.ProcessState == nil {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		if cmd.Wait() != nil {
			n.t.Errorf("%s: %v", line, cmd.ProcessState)
		}
	}
}

func (n *network) read(path ...string) string {
	text, _ := os.ReadFile(filepath.Join(n.dir, filepath.Join(path...)))
	return string(text)
}

func coordinatorLine(i int) string {
	return fmt.Sprintf("assay coordinator --config cluster/coordinator-%d/coordinator.yaml", i+1)
}

// follow types each command of a page of the manual, as the person whom the command's heading names, or else as the
// operator. It returns all that the commands printed.
func (n *network) follow(name string) (outputs string) {
	page, err := os.ReadFile("../docs/" + name)
	jobtest.Check(n.t, err)
	who, inBlock := "operator", false
	for line := range strings.SplitSeq(string(page), "\n") {
		switch words := append(strings.Fields(line), "", "", "", ""); {
		case words[0] == "###" && words[1] == "As":
			who = strings.TrimSuffix(words[3], "'s")
		case strings.HasPrefix(line, "```"):
			inBlock = line == "```sh"
		case !inBlock:
		case slices.Contains([]string{"coordinator", "worker", "verifier"}, words[1]):
			n.start(who, line)
		case words[1] == "restore":
			n.loseDirectories(1, 2, 3, 4)
			n.run(who, line)
		case words[1] == "recover":
			n.loseDirectories(1, 3, 4)
			n.run(who, line)
		default:
			if words[1] == "login" {
				jobtest.Eventually(n.t, "the coordinators", func() bool {
					return strings.Contains(n.read("errors.log"), "leader elected")
				})
			}
			out := n.run(who, line)
			outputs += out
			switch words[1] {
			case "init":
				n.fill["JOIN"] = strings.TrimSpace(n.read("cluster", "join.txt"))
			case "invite":
				n.fill[strings.ToUpper(words[2])+"_INVITATION"] = joinString.FindString(out)
			case "account":
				n.fill["TOKEN"] = secretText.FindString(out)
			}
		}
	}
	return outputs
}

func (n *network) expiry(addr string) time.Time {
	conn, err := tls.Dial("tcp", addr, &tls.Config{InsecureSkipVerify: true})
	jobtest.Check(n.t, err)
	defer func() { _ = conn.Close() }()
	return conn.ConnectionState().PeerCertificates[0].NotAfter
}

func TestANetworkSetUpFromTheManual(t *testing.T) {
	need(t, "grpcurl")
	n := newNetwork(t)
	// The model's hash comes once from the job's report, and once from grpcurl.
	if out := n.follow("security.md"); strings.Count(out, digitsHash) != 2 {
		t.Fatalf("want %s twice in:\n%s", digitsHash, out)
	}
	n.secrets = append(n.secrets, secretText.FindStringSubmatch(n.read("cluster", "admin.token"))[1])

	n.run("operator", "assay cert renew --expires 900d")
	jobtest.Eventually(t, "the new certificate", func() bool {
		return time.Until(n.expiry(n.addrs[0])) > 800*24*time.Hour
	})
	n.moveEveryCoordinator()
	n.misuseSecrets()
	n.run("operator", "assay login --join JOIN < cluster/admin.token")
	n.follow("operations.md")
	if out := n.run("job", "assay job list --json --join JOIN"); !strings.Contains(out, digitsHash) {
		t.Errorf("the restored cluster has %s", out)
	}
	if out := n.run("operator", "assay cluster status"); strings.Contains(out, "coordinator-1") ||
		!strings.Contains(out, "coordinator-4") {
		t.Errorf("its coordinators are %s", out)
	}
	n.checkThatSecretsAreKept()
}

// moveEveryCoordinator moves all coordinators to new addresses, so that no address in a worker's join string is right
// any longer.
func (n *network) moveEveryCoordinator() {
	const workerLine = "assay worker --join JOIN --payout ADDRESS"
	for _, moved := range []int{2, 3} {
		hosts := strings.Join(slices.Concat(n.addrs[3:3+moved], n.addrs[moved:3]), ",")
		n.run("operator", "assay cert renew --hosts "+hosts)
		for i := range 3 {
			n.stop(coordinatorLine(i))
			n.start("operator", coordinatorLine(i))
		}
		jobtest.Eventually(n.t, "the worker to learn "+hosts, func() bool {
			return strings.Contains(n.read("worker", ".assay/worker/join.txt"), hosts)
		})
	}
	n.stop(workerLine)
	n.start("worker", workerLine)
	moved := strings.TrimSpace(n.read("cluster", "join.txt"))
	n.run("job", "assay job submit --wait --join "+moved+" "+jobtest.File(n.t,
		leastSpec[:len(leastSpec)-1]+`, "rounds": 5}`))
	n.fill["JOIN"] = moved
}

// loseDirectories stops every coordinator, and deletes the data of those with these numbers.
func (n *network) loseDirectories(numbers ...int) {
	for i := range 4 {
		n.stop(coordinatorLine(i))
	}
	for _, number := range numbers {
		jobtest.Check(n.t, os.RemoveAll(filepath.Join(n.dir, "cluster", fmt.Sprint("coordinator-", number), "data")))
	}
}

// misuseSecrets passes tokens and invitations in every wrong place where an error message might quote them.
func (n *network) misuseSecrets() {
	for _, line := range []string{
		"assay job list --join JOIN --token TOKENx", "assay job list --join TOKEN",
		"assay job status TOKEN --join JOIN", "assay TOKEN",
		"assay job list --coordinator ACCOUNT_INVITATION", "assay job list --json=TOKEN",
		"assay dataset rm TOKEN --join JOIN",
		"assay worker --join xVERIFIER_INVITATION", "assay worker --payout TOKEN",
		"assay account create TOKEN --join JOIN",
	} {
		if out, err := n.command("job", line).Output(); err == nil || secretText.Match(out) {
			n.t.Errorf("%s: %s, %v", line, out, err)
		}
	}
}

func (n *network) checkThatSecretsAreKept() {
	if len(n.secrets) != 4 || !strings.Contains(n.read("errors.log"), "level=DEBUG") {
		n.t.Fatalf("%d secrets were seen, or nothing was logged", len(n.secrets))
	}
	jobtest.Check(n.t, filepath.WalkDir(n.dir, func(path string, _ fs.DirEntry, _ error) error {
		text, _ := os.ReadFile(path)
		holdsSecret := slices.ContainsFunc(n.secrets, func(s string) bool { return bytes.Contains(text, []byte(s)) })
		if name := filepath.Base(path); holdsSecret && name != "admin.token" && name != "context.json" {
			n.t.Errorf("%s holds a secret", path)
		} else if info, _ := os.Stat(path); (holdsSecret || bytes.Contains(text, []byte("PRIVATE KEY"))) &&
			info.Mode().Perm() != 0o600 {
			n.t.Errorf("%s has the mode %v", path, info.Mode())
		}
		return nil
	}))
}
