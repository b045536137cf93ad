package clusterfiles

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/assay/assay/internal/sys/disk"
	"github.com/assay/assay/internal/sys/usererr"
	"github.com/assay/assay/internal/sys/yamlfile"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/internal/wire/identity/pki"
	"github.com/assay/assay/internal/wire/identity/secret"
)

func numberedSite(dir string, number int, addr string) Site {
	return namedSite(dir, fmt.Sprint("coordinator-", number), addr)
}

func namedSite(dir, id, addr string) Site {
	return Site{ID: id, Addr: addr, Dir: filepath.Join(dir, id), SettingsFile: filepath.Join(dir, id, settingsFile)}
}

// loadSites reads the certificate authority and the current list of coordinators from a directory that Init wrote.
func loadSites(dir string) (authority *pki.Authority, sites []Site, err error) {
	authority, authorityErr := pki.LoadAuthority(dir)
	text, readErr := os.ReadFile(filepath.Join(dir, joinFile))
	join, parseErr := client.ParseJoin(string(text))
	if err := cmp.Or(authorityErr, readErr, parseErr); err != nil {
		return nil, nil, usererr.Errorf("%w; give the directory that assay init wrote", err)
	}
	text, err = os.ReadFile(filepath.Join(dir, idsFile))
	ids, numbered := strings.Fields(string(text)), errors.Is(err, fs.ErrNotExist)
	if !numbered && len(ids) != len(join.Addrs) {
		return nil, nil, usererr.Errorf("%s must have one id for each address in %s, in their order",
			filepath.Join(dir, idsFile), joinFile)
	}
	for i, addr := range join.Addrs {
		if numbered {
			sites = append(sites, numberedSite(dir, i+1, addr))
		} else {
			sites = append(sites, namedSite(dir, ids[i], addr))
		}
	}
	return authority, sites, nil
}

// writeSites records a changed list of coordinators in the ids file and the join string. It also updates the peers in
// each coordinator's settings, because a cluster that is restored from a backup starts with those peers.
func (b *Blueprint) writeSites(dir string) (err error) {
	var ids []byte
	for _, s := range b.Coordinators {
		ids = fmt.Appendln(ids, s.ID)
		if fileExists(s.SettingsFile) {
			err = errors.Join(err, yamlfile.Update(s.SettingsFile, settings{Peers: b.peers()}))
		}
	}
	return errors.Join(err, disk.WriteFile(filepath.Join(dir, idsFile), ids, 0o644), b.writeJoin(dir))
}

func fileExists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// AddSite writes the folder of one more coordinator, which becomes the last in the returned blueprint. The new
// coordinator copies the first coordinator's settings. When started, it waits to be added to the running Raft group.
func AddSite(dir, host string, certificateLife time.Duration) (*Blueprint, error) {
	authority, sites, err := loadSites(dir)
	if err != nil {
		return nil, err
	}
	addrs, err := parseHosts([]string{host})
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(sites, func(s Site) bool { return s.Addr == addrs[0] }); i >= 0 {
		return nil, usererr.Errorf("%s has that address; if it has been removed, run assay cert remove %[1]s first",
			sites[i].ID)
	}
	if len(sites) == maxCoordinators {
		return nil, usererr.Errorf("a cluster has at most %d coordinators", maxCoordinators)
	}
	firstSettings, settingsErr := os.ReadFile(sites[0].SettingsFile)
	adminHash, hashErr := os.ReadFile(filepath.Join(sites[0].Dir, secret.AdminHashFile))
	if err := cmp.Or(settingsErr, hashErr); err != nil {
		return nil, usererr.Errorf("%w; copy that folder back from its host, without its data", err)
	}
	site := numberedSite(dir, unusedNumber(dir, sites), addrs[0])
	b := newBlueprint(authority, dir, append(sites, site), certificateLife)
	if err := b.certify(authority, site); err != nil {
		return nil, err
	}
	err = errors.Join(
		disk.WriteFile(site.SettingsFile, firstSettings, 0o644),
		disk.WriteFile(filepath.Join(site.Dir, secret.AdminHashFile), adminHash, 0o600))
	if err != nil {
		return nil, err
	}
	changes := b.networkSettings(site)
	changes.ID, changes.Joining = site.ID, true
	if err := yamlfile.Update(site.SettingsFile, changes); err != nil {
		return nil, err
	}
	return b, b.writeSites(dir)
}

// unusedNumber returns the number for a new coordinator's id. The numbers of removed coordinators are not used again,
// because the other coordinators' settings may still hold the old addresses under those ids.
func unusedNumber(dir string, sites []Site) (number int) {
	folders, _ := os.ReadDir(dir) // The caller has just read from this directory.
	var names []string
	for _, f := range folders {
		names = append(names, f.Name())
	}
	for _, s := range sites {
		names = append(names, s.ID)
	}
	for _, name := range names {
		var n int
		if _, err := fmt.Sscanf(name, "coordinator-%d", &n); err == nil {
			number = max(number, n)
		}
	}
	return number + 1
}

// RemoveSite leaves a coordinator out of the join string and of later renewals. The coordinator's folder is kept.
func RemoveSite(dir, id string) (*Blueprint, error) {
	authority, sites, err := loadSites(dir)
	if err != nil {
		return nil, err
	}
	rest := slices.DeleteFunc(slices.Clone(sites), func(s Site) bool { return s.ID == id })
	if len(rest) == len(sites) || len(rest) == 0 {
		return nil, usererr.Errorf("%q is not one of several coordinators in %s", id, dir)
	}
	b := newBlueprint(authority, dir, rest, 0)
	return b, b.writeSites(dir)
}
