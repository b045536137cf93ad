package sshdeploy

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/assay/assay/internal/sys/disk"
)

// founderFile is in a cluster's directory only if Deploy has made that cluster for a workers.json. The file names the
// entry that runs the coordinator, since a workers.json cannot say so itself.
const founderFile = "founder.txt"

// place identifies an entry by its host and its directory there, whatever the order of the inventory.
func (e entry) place() string { return e.host + " " + e.dir }

// assignFounder gives the role of coordinator to the entry of a workers.json that the cluster's directory names.
func (in *inventory) assignFounder(cluster string) error {
	path := filepath.Join(cluster, founderFile)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	// A workers.json without that entry adds workers to the cluster.
	i := slices.IndexFunc(in.hosts, func(e entry) bool { return e.place() == strings.TrimSpace(string(text)) })
	if i >= 0 {
		in.hosts[i].roles = append([]string{coordinator}, in.hosts[i].roles...)
		in.hosts[i].settings[coordinator] = settings{"id": scalar("coordinator-1")}
	}
	return nil
}

// foundIfNew makes the files of a new cluster if the inventory is a workers.json, and nothing names a cluster for it to
// join. The first host is to run the coordinator. foundIfNew returns reports only if it fails because of a host.
func foundIfNew(ctx context.Context, c Config) ([]Report, error) {
	r, err := newRollout(c, false)
	if err != nil || !r.workersJSON || r.Join != "" {
		return nil, nil //nolint:nilerr // The roll-out itself reports bad input.
	}
	if _, err := os.Stat(r.Cluster); !errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	first, place := r.hosts[0], r.hosts[0].place() // A survey makes the host's directory absolute.
	reports, err := r.perform(ctx, false, func(r *rollout) { r.each(checkUnused) })
	if err != nil {
		return reports, fmt.Errorf("no cluster was made, since %w", err)
	}
	r.Note(fmt.Sprintf("making a new cluster in %s, with its coordinator on %s", r.Cluster, first.name))
	if err := c.Init(r.Cluster, first.login.host); err != nil {
		return nil, err
	}
	r.Note(fmt.Sprintf("to use it, run: assay login --join \"$(cat %s)\" < %s",
		filepath.Join(r.Cluster, joinFile), filepath.Join(r.Cluster, adminTokenFile)))
	return nil, disk.WriteFile(filepath.Join(r.Cluster, founderFile), []byte(place+"\n"), 0o644)
}

// checkUnused refuses a host on which Assay has run. That host belongs to a cluster already, whose certificates a new
// cluster would overwrite.
func checkUnused(h *host) error {
	for _, role := range allRoles {
		if h.processes[role].Version != "" {
			return fmt.Errorf("a %s has run in %s; give its cluster's directory to --cluster, "+
				"or a join string to --join",
				role, h.dir)
		}
	}
	return nil
}
