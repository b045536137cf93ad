// Package sshdeploy copies Assay over SSH to the hosts of an inventory, and starts, inspects and stops the hosts'
// processes. A host needs only sshd and a POSIX shell, which runs host.sh. All state is kept in one directory on each
// host, so any roll-out can be repeated from any machine.
//
// The package never trusts an unknown host key, never puts a secret on a command line or in a report, never sends the
// certificate authority's key or the admin token to a host, and never signals a process that it did not start.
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

// Config describes one roll-out. A field that is set overrides the inventory's key of the same name.
type Config struct {
	// Inventory is the path of the file that lists the hosts.
	Inventory string
	// Only, unless empty, names the hosts to act on.
	Only []string
	// KnownHosts is the path of the file of trusted host keys.
	KnownHosts string
	// SSHConfig is the path of OpenSSH's configuration file, or "none". If it is empty, ~/.ssh/config is read.
	SSHConfig string
	// Cluster is the directory that assay init wrote.
	Cluster string
	// Join is the join string for the workers, verifiers and relays that have none in their own settings.
	Join string
	// Payout is the Monero address for the workers and verifiers that have none in their own settings.
	Payout string
	// Dist is a directory that make dist wrote. If Dist is empty, the hosts get a copy of the running program.
	Dist string
	// NoBackup lets an upgrade restart coordinators without first taking a backup.
	NoBackup bool
	// Timeout is how long a process may take to come up, or to stop.
	Timeout time.Duration
	// Flags returns the names of the flags of a role's command, each with a function that checks a value for the flag.
	Flags func(role string) map[string]func(*yaml.Node) error
	// Init writes the files of a new cluster to dir, for one coordinator on the given host.
	Init func(dir, host string) error
	// Note is called with each line of progress. It may be called from several goroutines at once.
	Note func(line string)
}

// A Report describes the state in which a roll-out left one host.
type Report struct {
	Name      string    `json:"name"`
	Error     string    `json:"error"`
	Processes []Process `json:"processes"`
}

// A rollout is the state of one call of Deploy, Upgrade, Status or Stop.
type rollout struct {
	Config
	hosts    []*host
	programs programCache
	// workersJSON is set if the inventory is a workers.json.
	workersJSON bool
}

// Deploy copies the files that have changed to each host, and starts the processes that are not running. It restarts
// nothing. Like Upgrade, Status and Stop, it returns a report for each host unless the input is bad, and its error
// names every host that failed. For a workers.json that has no cluster to join, Deploy first makes one.
func Deploy(ctx context.Context, c Config) ([]Report, error) {
	if reports, err := foundIfNew(ctx, c); err != nil {
		return reports, err
	}
	return perform(ctx, c, true, func(r *rollout) {
		r.each(func(h *host) error { return r.install(ctx, h) })
		// No coordinator is ready until a majority of them runs, so all are started before any is waited for. The peers
		// come afterwards, because a peer is ready only once a leader has admitted it.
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

// Upgrade restarts each process that has a new program or new settings, one process at a time, and ends at the first
// failure. The coordinators go first, because a peer must speak the leader's protocol. Before any of them, Upgrade
// takes a backup.
func Upgrade(ctx context.Context, c Config) ([]Report, error) {
	return perform(ctx, c, true, func(r *rollout) {
		// A program takes a minute to cross a slow link, so all hosts receive theirs before the first restart.
		r.each(func(h *host) error { return r.uploadPrograms(ctx, h) })
		if slices.ContainsFunc(r.hosts, func(h *host) bool { return h.err != nil }) {
			r.Note("Nothing was upgraded. To go on without a host, name the others in --only.")
			return
		}
		if !r.backUpIfNeeded(ctx) {
			return
		}
		// Coordinators that are down are brought back before a running one is restarted, so that a majority stays up.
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
					}
					h.err = r.restart(ctx, h, s)
					if h.err != nil {
						r.Note("The upgrade ended at " + h.name + ". Run again, it goes on from there.")
						return
					}
				}
			}
		}
	})
}

// Status reports the state of each host's processes, and changes nothing. A host fails unless all its roles are up.
func Status(ctx context.Context, c Config) ([]Report, error) {
	return perform(ctx, c, false, func(r *rollout) {
		r.each(func(h *host) error {
			for _, role := range h.roles {
				if state := h.processes[role].State; state != up {
					return fmt.Errorf("the host's %s is %s", role, state)
				}
			}
			return nil
		})
	})
}

// Stop ends every process that runs from the hosts' directories. The peers stop before the coordinators, so that the
// peers can hand their assignments back.
func Stop(ctx context.Context, c Config) ([]Report, error) {
	return perform(ctx, c, false, func(r *rollout) {
		for _, role := range slices.Backward(allRoles) {
			r.each(func(h *host) error { return h.stop(ctx, role, r.Timeout) })
		}
	})
}

// perform reads the inventory, logs in to the hosts, calls act, and returns a report for each host. If installs is set,
// it also works out which files and programs each host needs.
func perform(ctx context.Context, c Config, installs bool, act func(*rollout)) ([]Report, error) {
	r, err := newRollout(c, installs)
	if err != nil {
		return nil, usererr.Wrap(err)
	}
	return r.perform(ctx, installs, act)
}

// perform does the work of the function perform, once the input has been read.
func (r *rollout) perform(ctx context.Context, installs bool, act func(*rollout)) (reports []Report, err error) {
	r.each(func(h *host) error {
		if err := h.survey(ctx, installs); err != nil || !installs {
			return err
		}
		return r.choosePrograms(h)
	})
	act(r)
	var failures []string
	for _, h := range r.hosts {
		if h.ssh != nil {
			_ = h.ssh.Close() // Every command has ended, so a failure to close loses nothing.
		}
		reports = append(reports, h.report())
		if h.err != nil {
			failures = append(failures, fmt.Sprintf("%s: %v", h.name, h.err))
		}
	}
	if len(failures) > 0 {
		err = fmt.Errorf("%d of %d hosts failed\n%s", len(failures), len(r.hosts), strings.Join(failures, "\n"))
	}
	return reports, cmp.Or(ctx.Err(), err)
}

// newRollout reads and checks all the input of a roll-out. It contacts no host.
func newRollout(c Config, installs bool) (*rollout, error) {
	in, err := readInventory(c.Inventory, c.Flags)
	if err != nil {
		return nil, err
	}
	if c.Timeout < time.Second {
		return nil, errors.New("--timeout must be a second or more")
	}
	c.Cluster = cmp.Or(c.Cluster, in.cluster, filepath.Join(filepath.Dir(c.Inventory), "cluster"))
	c.Join = cmp.Or(c.Join, in.join)
	c.KnownHosts = cmp.Or(c.KnownHosts, in.knownHosts)
	r := &rollout{Config: c, programs: programCache{dist: c.Dist, read: map[[2]string]file{}}}
	r.workersJSON = in.workersJSON
	if in.workersJSON && c.Join == "" {
		if err := in.assignFounder(c.Cluster); err != nil {
			return nil, err
		}
	}
	if err := r.selectHosts(in.hosts); err != nil {
		return nil, err
	}
	if err := r.prepareLogins(); err != nil || !installs {
		return r, err
	}
	if _, err := os.ReadDir(c.Dist); c.Dist != "" && err != nil {
		return nil, fmt.Errorf("--dist: %w; give the directory that make dist wrote", err)
	}
	return r, r.plan()
}

// selectHosts sets r.hosts to the inventory's entries that Config.Only names, or to all entries if it names none.
func (r *rollout) selectHosts(entries []entry) error {
	var names []string
	for _, e := range entries {
		names = append(names, e.name)
		if len(r.Only) == 0 || slices.Contains(r.Only, e.name) {
			r.hosts = append(r.hosts, &host{entry: e})
		}
	}
	for _, name := range r.Only {
		if !slices.Contains(names, name) {
			return fmt.Errorf("--only: %s has no host %q; its names are %s",
				r.Inventory, name, strings.Join(names, ", "))
		}
	}
	return nil
}

// prepareLogins works out how to log in to each host. A host for which the SSH configuration asks for something
// unsupported fails at once, and the other hosts go on.
func (r *rollout) prepareLogins() error {
	config, err := readSSHConfig(r.SSHConfig)
	if err != nil {
		return err
	}
	for _, h := range r.hosts {
		h.login, h.err = config.loginFor(h.entry, r.KnownHosts)
		h.login.knownHosts, err = readKnownHosts(h.login.knownHostsFiles)
		if err != nil {
			return err
		}
	}
	return nil
}

// each calls step for every host that has not failed, for several hosts at once. An error from step fails that host.
func (r *rollout) each(step func(*host) error) {
	const atOnce = 8 // With its default settings, sshd drops logins once 10 are under way.
	var group errgroup.Group
	group.SetLimit(atOnce)
	for _, h := range r.hosts {
		if h.err == nil {
			group.Go(func() error { h.err = step(h); return nil })
		}
	}
	_ = group.Wait() // Each host keeps its own error.
}

// eachService calls step for the services of every host that has not failed. It visits only the coordinators if
// coordinators is set, and otherwise only the other roles.
func (r *rollout) eachService(coordinators bool, step func(*host, service) error) {
	r.each(func(h *host) (err error) {
		for _, s := range h.services {
			if (s.role == coordinator) == coordinators {
				err = errors.Join(err, step(h, s))
			}
		}
		return err
	})
}

// choosePrograms finds the programs that a host needs for its platform: assay, and assay-cuda if a role uses GPUs.
func (r *rollout) choosePrograms(h *host) error {
	names := []string{program}
	if slices.ContainsFunc(h.services, func(s service) bool { return s.cuda }) {
		names = append(names, cudaProgram)
	}
	for _, name := range names {
		f, err := r.programs.get(h.platform, name)
		if err != nil {
			return err
		}
		h.programs = append(h.programs, f)
	}
	return nil
}

// uploadPrograms sends a host the programs that it lacks, and leaves them beside those that are in use.
func (r *rollout) uploadPrograms(ctx context.Context, h *host) error {
	_, err := h.upload(ctx, h.programs, r.Note)
	return err
}

// install copies a host's programs and the files of all its services, where the host does not have them already.
func (r *rollout) install(ctx context.Context, h *host) error {
	files := slices.Clone(h.programs)
	for _, s := range h.services {
		files = append(files, s.files...)
	}
	copied, err := h.put(ctx, files, r.Note)
	if err == nil && len(copied) > 0 {
		r.Note(h.name + ": copied " + strings.Join(copied, ", "))
	}
	return err
}

// start starts a service's process, unless the process is running already. A peer first gets its join string, with a
// new invitation if the peer needs one.
func (r *rollout) start(ctx context.Context, h *host, s service) (err error) {
	p := h.processes[s.role]
	if p.PID != 0 {
		return nil
	}
	// A verifier that was admitted earlier still needs an invitation to become a referee.
	if s.invite && (!p.admitted || s.referee) {
		s.join, err = r.invitation(ctx, s)
	}
	if s.role != coordinator && err == nil {
		// These files may hold secrets, so the host deletes them as it starts the process.
		secrets := []file{newFile(s.role+"/join", []byte(s.join.Reveal()))}
		if s.proxy != "" {
			secrets = append(secrets, newFile(s.role+"/proxy", []byte(s.proxy)))
		}
		_, err = h.put(ctx, secrets, r.Note)
	}
	if err != nil {
		return err
	}
	r.Note(h.name + ": starting its " + s.role)
	return h.runScript(ctx, 0, "start", s.role, s.stamp(h.programs), s.health)
}

// await waits until a service's process is up, and notes in the report if the process is out of date. It first adds a
// new coordinator to the group.
func (r *rollout) await(ctx context.Context, h *host, s service) error {
	if err := r.addToGroup(ctx, h, s); err != nil {
		return err
	}
	err := h.await(ctx, s.role, r.Timeout)
	if p := h.processes[s.role]; err == nil && p.stamp != s.stamp(h.programs) {
		p.Note = "has an older program or settings; assay deploy upgrade restarts it"
		h.processes[s.role] = p
	}
	return err
}

// restart installs a host's files and makes sure that a service's process is up. A running process is stopped first
// only if its programs or settings are out of date.
func (r *rollout) restart(ctx context.Context, h *host, s service) error {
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
