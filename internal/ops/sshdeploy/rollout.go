// Package sshdeploy puts Assay on the hosts of an inventory over SSH, and starts, looks at and stops their
// processes. A host needs only sshd and a POSIX shell, which runs host.sh. All state is in one directory
// on each host, so any run can be repeated, from any machine.
//
// It never trusts an unknown host key, never puts a secret on a command line or in a report, never sends the
// authority's key or the admin token to a host, and never signals a process that it did not start.
package sshdeploy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
	"golang.org/x/sync/errgroup"

	"github.com/assay/assay/internal/sys/usererr"
)

// Config describes one run. Where the inventory has a key of the same name, a field that is set beats it.
type Config struct {
	Inventory string
	// Only, unless empty, names the hosts to act on.
	Only       []string
	KnownHosts string
	// Cluster is the directory that assay init wrote.
	Cluster string
	Join    string
	// Payout is for the workers and verifiers that have none.
	Payout string
	// Dist is a directory that make dist wrote. Without one, hosts get this program.
	Dist string
	// Timeout is how long a process may take to come up, or to stop.
	Timeout time.Duration
	// Flags returns those of a role's command, each with a check of a value for it.
	Flags func(role string) map[string]func(*yaml.Node) error
	// Note takes lines of progress, from several goroutines.
	Note func(line string)
}

// A Report is how a run left one host.
type Report struct {
	Name      string    `json:"name"`
	Error     string    `json:"error"`
	Processes []Process `json:"processes"`
}

type run struct {
	Config
	hosts []*host
	known knownHosts
	shelf shelf
}

// Deploy copies what has changed, and starts what is not running. It restarts nothing. Here, as in the
// other runs, there are reports unless the input is bad, and the error names every host that failed.
func Deploy(ctx context.Context, c Config) ([]Report, error) {
	return perform(ctx, c, true, func(r *run) {
		r.each(func(h *host) error { return r.install(ctx, h) })
		// No coordinator is up before most have started, and no peer before that.
		r.eachService(true, func(h *host, s service) error { return r.start(ctx, h, s) })
		r.eachService(true, func(h *host, s service) error { return r.await(ctx, h, s) })
		r.eachService(false, func(h *host, s service) error {
			if err := r.start(ctx, h, s); err != nil {
				return err
			}
			return r.await(ctx, h, s)
		})
	})
}

// Upgrade restarts whatever has a new program or new settings, one process at a time, and ends at the first
// failure. Coordinators go first, since a peer must speak the leader's protocol.
func Upgrade(ctx context.Context, c Config) ([]Report, error) {
	return perform(ctx, c, true, func(r *run) {
		if slices.ContainsFunc(r.hosts, func(h *host) bool { return h.err != nil }) {
			r.Note("Nothing was upgraded. To go on without a host, name the others in --only.")
			return
		}
		// A coordinator that is down comes back before another goes, so that a majority stays.
		var down, others []*host
		for _, h := range r.hosts {
			if h.processes[coordinator].State == up {
				others = append(others, h)
			} else {
				down = append(down, h)
			}
		}
		for pass, hosts := range [][]*host{slices.Concat(down, others), r.hosts} {
			for _, h := range hosts {
				for _, s := range h.services {
					if (s.role == coordinator) != (pass == 0) {
						continue
					} else if h.err = r.restart(ctx, h, s); h.err != nil {
						r.Note("The upgrade ended at " + h.name + ". Run again, it goes on from there.")
						return
					}
				}
			}
		}
	})
}

// Status looks, and changes nothing. A host fails unless all its roles are up.
func Status(ctx context.Context, c Config) ([]Report, error) {
	return perform(ctx, c, false, func(r *run) {
		r.each(func(h *host) error {
			for _, role := range h.roles {
				if state := h.processes[role].State; state != up {
					return fmt.Errorf("its %s is %s", role, state)
				}
			}
			return nil
		})
	})
}

// Stop ends every process in the hosts' directories. Peers go first, so that they can hand their tasks back.
func Stop(ctx context.Context, c Config) ([]Report, error) {
	return perform(ctx, c, false, func(r *run) {
		for _, role := range slices.Backward(allRoles) {
			r.each(func(h *host) error { return h.stop(ctx, role, r.Timeout) })
		}
	})
}

// perform reads the inventory, logs in to the hosts, acts, and reports.
func perform(ctx context.Context, c Config, installs bool, act func(*run)) (reports []Report, err error) {
	r, err := newRun(c, installs)
	if err != nil {
		return nil, usererr.Wrap(err)
	}
	r.each(func(h *host) error {
		if err := h.survey(ctx, r.known, installs); err != nil || !installs {
			return err
		}
		return r.choosePrograms(h)
	})
	act(r)
	var failures []string
	for _, h := range r.hosts {
		if h.ssh != nil {
			_ = h.ssh.Close() // every command has ended
		}
		if reports = append(reports, h.report()); h.err != nil {
			failures = append(failures, fmt.Sprintf("%s: %v", h.name, h.err))
		}
	}
	if len(failures) > 0 {
		err = fmt.Errorf("%d of %d hosts failed\n%s", len(failures), len(r.hosts), strings.Join(failures, "\n"))
	}
	return reports, cmp.Or(ctx.Err(), err)
}

func newRun(c Config, installs bool) (*run, error) {
	in, err := readInventory(c.Inventory, c.Flags)
	if err != nil {
		return nil, err
	} else if c.Timeout < time.Second {
		return nil, errors.New("--timeout must be a second or more")
	}
	c.Cluster, c.Join = cmp.Or(c.Cluster, in.cluster, filepath.Join(filepath.Dir(c.Inventory), "cluster")), cmp.Or(c.Join, in.join)
	r := &run{Config: c, shelf: shelf{dist: c.Dist, read: map[[2]string]file{}}}
	var names []string
	for _, e := range in.hosts {
		if names = append(names, e.name); len(c.Only) == 0 || slices.Contains(c.Only, e.name) {
			r.hosts = append(r.hosts, &host{entry: e})
		}
	}
	for _, name := range c.Only {
		if !slices.Contains(names, name) {
			return nil, fmt.Errorf("--only: %s has no host %q; its names are %s", c.Inventory, name, strings.Join(names, ", "))
		}
	}
	if r.known, err = readKnownHosts(cmp.Or(c.KnownHosts, in.knownHosts)); err != nil || !installs {
		return r, err
	} else if _, err := os.ReadDir(c.Dist); c.Dist != "" && err != nil {
		return nil, fmt.Errorf("--dist: %w; give the directory that make dist wrote", err)
	}
	return r, r.plan()
}

// each takes a step on all the hosts that have not failed, several at once.
func (r *run) each(step func(*host) error) {
	const atOnce = 8 // a stock sshd drops logins once 10 are under way
	var group errgroup.Group
	group.SetLimit(atOnce)
	for _, h := range r.hosts {
		if h.err == nil {
			group.Go(func() error { h.err = step(h); return nil })
		}
	}
	_ = group.Wait() // each host keeps its own error
}

// eachService is each, for the coordinators or for all other roles.
func (r *run) eachService(coordinators bool, step func(*host, service) error) {
	r.each(func(h *host) (err error) {
		for _, s := range h.services {
			if (s.role == coordinator) == coordinators {
				err = errors.Join(err, step(h, s))
			}
		}
		return err
	})
}

func (r *run) choosePrograms(h *host) error {
	names := []string{program}
	if slices.ContainsFunc(h.services, func(s service) bool { return s.cuda }) {
		names = append(names, cudaProgram)
	}
	for _, name := range names {
		f, err := r.shelf.take(h.platform, name)
		if h.programs = append(h.programs, f); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) install(ctx context.Context, h *host) error {
	files := slices.Clone(h.programs)
	for _, s := range h.services {
		files = append(files, s.files...)
	}
	copied, err := h.put(ctx, files)
	if err == nil && len(copied) > 0 {
		r.Note(h.name + ": copied " + strings.Join(copied, ", "))
	}
	return err
}

// start does nothing to a process that runs.
func (r *run) start(ctx context.Context, h *host, s service) (err error) {
	p := h.processes[s.role]
	if p.PID != 0 {
		return nil
	}
	if s.invite && !p.admitted {
		s.join, err = r.invitation(ctx, s)
	}
	if s.role != coordinator && err == nil {
		_, err = h.put(ctx, []file{newFile(s.role+"/join", []byte(s.join.Reveal()))})
	}
	if err != nil {
		return err
	}
	r.Note(h.name + ": starting its " + s.role)
	return h.ask(ctx, 0, "start", s.role, s.stamp(h.programs), s.health)
}

func (r *run) await(ctx context.Context, h *host, s service) error {
	err := h.await(ctx, s.role, r.Timeout)
	if p := h.processes[s.role]; err == nil && p.stamp != s.stamp(h.programs) {
		p.Note = "has an older program or settings; assay deploy upgrade restarts it"
		h.processes[s.role] = p
	}
	return err
}

// restart leaves alone a process that has the program and settings that it should.
func (r *run) restart(ctx context.Context, h *host, s service) error {
	err := r.install(ctx, h)
	if err == nil && h.processes[s.role].stamp != s.stamp(h.programs) {
		err = h.stop(ctx, s.role, r.Timeout)
	}
	if err == nil {
		err = r.start(ctx, h, s)
	}
	if err != nil {
		return err
	}
	return r.await(ctx, h, s)
}
