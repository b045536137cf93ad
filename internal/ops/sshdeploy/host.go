package sshdeploy

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/assay/assay/internal/wire/identity/secret"
)

//go:embed host.sh
var script string

const (
	// commandTimeout is how long a command on a host may take, apart from any time that the command is told to wait.
	commandTimeout = time.Minute
	uploadTimeout  = 30 * time.Minute
)

// These are the states of a process that the roll-out acts on. host.sh also reports the state "waiting".
const (
	up      = "up"
	stopped = "stopped"
)

// A Process describes the process that runs one role on one host.
type Process struct {
	Role string `json:"role"`
	// State is up, waiting or stopped. A waiting process is running, but is not ready yet.
	State   string `json:"state"`
	PID     int    `json:"pid"`
	Version string `json:"version"`
	Note    string `json:"note"`

	stamp    string // stamp is the digest of the programs and settings that the process was started with.
	admitted bool   // admitted is set if the process came up after its last start, and so needs no invitation.
}

// A host is an entry of the inventory, with all that the roll-out has learnt about the machine. Only one goroutine at a
// time uses a host.
type host struct {
	entry
	login     login
	services  []service // The services are in the order of allRoles.
	ssh       *ssh.Client
	platform  string
	hasGzip   bool
	programs  []file
	digests   map[string]string  // digests holds the SHA-256 of files that are on the host, by path.
	processes map[string]Process // The key is the role.
	err       error              // err is the host's first failure, after which the host is left alone.
}

// runScript runs a verb of host.sh on the host, and records the script's answers in h. wait is how long the verb may
// wait for a process.
func (h *host) runScript(ctx context.Context, wait time.Duration, verb ...string) error {
	const maxCells = 9
	command := append([]string{"sh", "-s", "--", h.dir}, verb...)
	out, err := execute(ctx, h.ssh, wait+commandTimeout, strings.NewReader(script), command...)
	for line := range strings.Lines(out) {
		cells := make([]string, maxCells)
		copy(cells, strings.Split(strings.TrimSuffix(line, "\n"), "\t"))
		switch cells[0] + " " + cells[1] {
		case "assay platform":
			h.platform = platformOf(cells[2], cells[3])
		case "assay gzip":
			h.hasGzip = true
		case "assay dir":
			h.dir = cells[2]
		case "assay digest":
			h.digests[cells[2]] = cells[3]
		case "assay process":
			pid, _ := strconv.Atoi(cells[4]) // host.sh prints only digits here, and 0 for a stopped process.
			h.processes[cells[2]] = Process{
				Role: cells[2], State: cells[3], PID: pid, Version: cells[5],
				stamp: cells[6], admitted: cells[7] == "yes", Note: cells[8],
			}
		}
	}
	return err
}

// survey logs in to the host, and finds out its platform and the state of its processes. It makes the directories of
// the host's roles only if prepare is set.
func (h *host) survey(ctx context.Context, prepare bool) (err error) {
	h.ssh, err = h.login.connect(ctx)
	if err != nil {
		return err
	}
	h.digests, h.processes = map[string]string{}, map[string]Process{}
	verb := []string{"survey"}
	if prepare {
		verb = append(verb, h.roles...)
	}
	if err := h.runScript(ctx, 0, verb...); err != nil {
		return err
	}
	if h.platform == "" {
		return errors.New("the host ran no command; a roll-out needs Linux or macOS, and a user with a shell")
	}
	for _, role := range h.roles {
		h.processes[role] = cmp.Or(h.processes[role], Process{Role: role, State: stopped})
	}
	return nil
}

// logOf returns the path of a role's log on the host.
func (h *host) logOf(role string) string { return path.Join(h.dir, role, "log") }

func seconds(d time.Duration) string { return strconv.Itoa(int(d.Seconds())) }

// await waits until the process of a role is up. It fails if the process exits, or is not up within limit.
func (h *host) await(ctx context.Context, role string, limit time.Duration) error {
	if err := h.runScript(ctx, limit, "await", role, seconds(limit)); err != nil {
		return err
	}
	switch p, log := h.processes[role], h.logOf(role); p.State {
	case up:
		return nil
	case stopped:
		return fmt.Errorf("the host's %s has exited: %s; see %s there", role, cmp.Or(p.Note, "it gave no reason"), log)
	default:
		return fmt.Errorf("the host's %s runs, and is not up after %v: %s; see %s there", role, limit, p.Note, log)
	}
}

// stop ends the process of a role if that process is running, and kills it if it has not exited within limit.
func (h *host) stop(ctx context.Context, role string, limit time.Duration) error {
	if h.processes[role].PID == 0 {
		return nil
	}
	return h.runScript(ctx, limit, "stop", role, seconds(limit))
}

// report describes the host's processes and its failure, if any, with every secret redacted.
func (h *host) report() Report {
	r := Report{Name: h.name, Processes: []Process{}}
	if h.err != nil {
		r.Error = secret.Redact(h.err.Error())
	}
	for _, role := range allRoles {
		p, listed := h.processes[role], slices.Contains(h.roles, role)
		if !listed {
			p.Note = "not in the inventory"
		}
		p.Note = secret.Redact(p.Note)
		if p.PID != 0 || listed && p.Role != "" {
			r.Processes = append(r.Processes, p)
		}
	}
	return r
}

// Probe asks the process that serves /readyz at addr whether it is ready. It returns nil if so, and else the reason.
func Probe(ctx context.Context, addr string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+addr+"/readyz", nil)
	if err != nil {
		return err
	}
	// A transport without a Proxy function ignores any proxy that the environment names.
	direct := http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	reply, err := direct.Do(request)
	if err != nil {
		return fmt.Errorf("the host does not answer at %s", addr)
	}
	defer func() { _ = reply.Body.Close() }() // The body was only read, so closing it cannot lose anything.
	if reply.StatusCode == http.StatusOK {
		return nil
	}
	why, _ := io.ReadAll(io.LimitReader(reply.Body, 1<<10)) // The status already shows that it is not ready.
	return errors.New(cmp.Or(strings.TrimSpace(string(why)), "it is starting"))
}
