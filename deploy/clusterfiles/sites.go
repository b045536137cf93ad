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

func newSite(dir string, number int, addr string) Site {
	return namedSite(dir, fmt.Sprint("coordinator-", number), addr)
}

func namedSite(dir, id, addr string) Site {
	return Site{id, addr, filepath.Join(dir, id), filepath.Join(dir, id, settingsFile)}
}

// loadSites reads what Init wrote, and AddSite and RemoveSite have made of it.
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
		return nil, nil, usererr.Errorf("%s must have one id for each address in %s, in their order", filepath.Join(dir, idsFile), joinFile)
	}
	for i, addr := range join.Addrs {
		if numbered {
			sites = append(sites, newSite(dir, i+1, addr))
		} else {
			sites = append(sites, namedSite(dir, ids[i], addr))
		}
	}
	return authority, sites, nil
}

// writeSites also brings the peers in each folder's settings up to date, since a restore begins with those.
func (b *Blueprint) writeSites(dir string) (err error) {
	var ids []byte
	for _, s := range b.Coordinators {
		if ids = fmt.Appendln(ids, s.ID); fileExists(s.SettingsFile) {
			err = errors.Join(err, yamlfile.Update(s.SettingsFile, b.peers()))
		}
	}
	return errors.Join(err, disk.WriteFile(filepath.Join(dir, idsFile), ids, 0o644), b.writeJoin(dir))
}

func fileExists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// AddSite writes the folder of one more coordinator, which is the blueprint's last. It has the settings of the
// first, and waits to be added to the running group.
func AddSite(dir, host string, certificateLife time.Duration) (*Blueprint, error) {
	authority, sites, err := loadSites(dir)
	if err != nil {
		return nil, err
	}
	addrs, err := parseHosts([]string{host})
	if err != nil {
		return nil, err
	} else if i := slices.IndexFunc(sites, func(s Site) bool { return s.Addr == addrs[0] }); i >= 0 {
		return nil, usererr.Errorf("%s has that address; if it has been removed, run assay cert remove %[1]s first", sites[i].ID)
	} else if len(sites) == maxCoordinators {
		return nil, usererr.Errorf("a cluster has at most %d coordinators", maxCoordinators)
	}
	settings, settingsErr := os.ReadFile(sites[0].SettingsFile)
	adminHash, hashErr := os.ReadFile(filepath.Join(sites[0].Dir, secret.AdminHashFile))
	if err := cmp.Or(settingsErr, hashErr); err != nil {
		return nil, usererr.Errorf("%w; copy that folder back from its host, without its data", err)
	}
	site := newSite(dir, unusedNumber(dir, sites), addrs[0])
	b := newBlueprint(authority, dir, append(sites, site), certificateLife)
	if err := b.certify(authority, site); err != nil {
		return nil, err
	} else if err := errors.Join(disk.WriteFile(site.SettingsFile, settings, 0o644), disk.WriteFile(filepath.Join(site.Dir, secret.AdminHashFile), adminHash, 0o600)); err != nil {
		return nil, err
	} else if err := yamlfile.Update(site.SettingsFile, fmt.Sprintf("id: %s\njoining: true\n%s", site.ID, b.network(site))); err != nil {
		return nil, err
	}
	return b, b.writeSites(dir)
}

// unusedNumber is past those of removed coordinators too, whose addresses the others' settings may still have.
func unusedNumber(dir string, sites []Site) (number int) {
	folders, _ := os.ReadDir(dir) // it has just been read from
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

// RemoveSite leaves a coordinator out of the join string, and of later renewals. Its folder stays.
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
