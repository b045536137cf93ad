package sshdeploy

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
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
	// commandLimit is for a command that has nothing to wait for.
	commandLimit = time.Minute
	uploadLimit  = 30 * time.Minute
)

// The states of a process.
const (
	up      = "up"
	stopped = "stopped"
)

// A Process is one role on one host.
type Process struct {
	Role string `json:"role"`
	// State is up, waiting or stopped. One that is waiting runs, and is not ready.
	State   string `json:"state"`
	PID     int    `json:"pid"`
	Version string `json:"version"`
	Note    string `json:"note"`

	stamp    string // of the program and settings that it started with
	admitted bool   // its last start ended with it up
}

// A host is an entry, and what a run has learnt of it. One goroutine at a time uses it.
type host struct {
	entry
	services  []service // in the order of allRoles
	ssh       *ssh.Client
	platform  string
	programs  []file
	digests   map[string]string // of the files there
	processes map[string]Process
	err       error
}

// A file is to be on a host, at a path within its directory.
type file struct {
	path, digest string
	data         []byte
}

func newFile(path string, data []byte) file {
	return file{path, fmt.Sprintf("%x", sha256.Sum256(data)), data}
}

// ask runs a verb of host.sh, and takes in its answers.
func (h *host) ask(ctx context.Context, wait time.Duration, verb ...string) error {
	out, err := execute(ctx, h.ssh, wait+commandLimit, strings.NewReader(script), append([]string{"sh", "-s", "--", h.dir}, verb...)...)
	for line := range strings.Lines(out) {
		cells := append(strings.Split(strings.TrimSuffix(line, "\n"), "\t"), make([]string, 8)...)
		switch cells[0] + " " + cells[1] {
		case "assay platform":
			h.platform = platformOf(cells[2], cells[3])
		case "assay dir":
			h.dir = cells[2]
		case "assay digest":
			h.digests[cells[2]] = cells[3]
		case "assay process":
			pid, _ := strconv.Atoi(cells[4]) // it is only shown
			h.processes[cells[2]] = Process{cells[2], cells[3], pid, cells[5], cells[8], cells[6], cells[7] == "yes"}
		}
	}
	return err
}

// survey logs in, and looks around. Only if prepare is set does it make directories.
func (h *host) survey(ctx context.Context, known knownHosts, prepare bool) (err error) {
	if h.ssh, err = logIn(ctx, h.entry, known); err != nil {
		return err
	}
	h.digests, h.processes = map[string]string{}, map[string]Process{}
	verb := []string{"survey"}
	if prepare {
		verb = append(verb, h.roles...)
	}
	if err := h.ask(ctx, 0, verb...); err != nil {
		return err
	} else if h.platform == "" {
		return errors.New("it ran no command; a roll-out needs Linux or macOS, and a user with a shell")
	}
	for _, role := range h.roles {
		h.processes[role] = cmp.Or(h.processes[role], Process{Role: role, State: stopped})
	}
	return nil
}

// put copies those of the files that differ there, and returns their paths. Each is replaced whole.
func (h *host) put(ctx context.Context, files []file) (copied []string, err error) {
	ask, place := []string{"digests"}, []string{"place"}
	for _, f := range files {
		delete(h.digests, f.path)
		ask = append(ask, f.path)
	}
	if err := h.ask(ctx, 0, ask...); err != nil {
		return nil, err
	}
	for _, f := range files {
		if h.digests[f.path] == f.digest {
			continue
		}
		if _, err := execute(ctx, h.ssh, uploadLimit, bytes.NewReader(f.data), "sh", "-c", `umask 077 && cat >"$0"`, path.Join(h.dir, f.path)+".new"); err != nil {
			return nil, fmt.Errorf("copying %s: %w", f.path, err)
		}
		copied, place = append(copied, f.path), append(place, f.path, f.digest)
	}
	if len(copied) == 0 {
		return nil, nil
	}
	return copied, h.ask(ctx, 0, place...)
}

func seconds(d time.Duration) string { return strconv.Itoa(int(d.Seconds())) }

// await waits until a process is up.
func (h *host) await(ctx context.Context, role string, limit time.Duration) error {
	if err := h.ask(ctx, limit, "await", role, seconds(limit)); err != nil {
		return err
	}
	switch p, log := h.processes[role], path.Join(h.dir, role, "log"); p.State {
	case up:
		return nil
	case stopped:
		return fmt.Errorf("its %s has exited: %s; see %s there", role, cmp.Or(p.Note, "it gave no reason"), log)
	default:
		return fmt.Errorf("its %s runs, and is not up after %v: %s; see %s there", role, limit, p.Note, log)
	}
}

// stop ends a process, if it runs.
func (h *host) stop(ctx context.Context, role string, limit time.Duration) error {
	if h.processes[role].PID == 0 {
		return nil
	}
	return h.ask(ctx, limit, "stop", role, seconds(limit))
}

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
		if p.Note = secret.Redact(p.Note); p.PID != 0 || listed && p.Role != "" {
			r.Processes = append(r.Processes, p)
		}
	}
	return r
}

// Probe returns why the process that serves its health at addr is not ready, or nil.
func Probe(ctx context.Context, addr string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+addr+"/readyz", nil)
	if err != nil {
		return err
	}
	direct := http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}} // never by a proxy
	reply, err := direct.Do(request)
	if err != nil {
		return fmt.Errorf("it does not answer at %s", addr)
	}
	defer func() { _ = reply.Body.Close() }() // it was only read
	if reply.StatusCode == http.StatusOK {
		return nil
	}
	why, _ := io.ReadAll(io.LimitReader(reply.Body, 1<<10)) // the status says enough
	return errors.New(cmp.Or(strings.TrimSpace(string(why)), "it is starting"))
}
