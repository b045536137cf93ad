// Package clusterfiles writes the files of a cluster for the internet.
package clusterfiles

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/assay/assay/internal/sys/disk"
	"github.com/assay/assay/internal/sys/usererr"
	"github.com/assay/assay/internal/sys/yamlfile"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/internal/wire/identity/pki"
)

// The files that Init writes, beside those of the certificate authority.
const (
	adminTokenFile = "admin.token"
	joinFile       = "join.txt"
	settingsFile   = "coordinator.yaml"
	// idsFile has the coordinators' ids, in the order of the join string, once one has been added or removed.
	idsFile = "ids.txt"
)

// InitConfig describes a new cluster with TLS and tokens.
type InitConfig struct {
	// Dir takes the certificate authority, the first admin token, and a folder for each host.
	Dir string
	// Hosts are where strangers reach the coordinators: HOST, or HOST:PORT.
	Hosts []string
	// InviteOnly admits no worker by a proof of work.
	InviteOnly bool
	// CertificateLife is how long the coordinators' certificates last.
	CertificateLife time.Duration
}

// A Blueprint is the files of a cluster.
type Blueprint struct {
	// Join is what a stranger needs to find the cluster and know it.
	Join           string
	AdminTokenFile string
	// ReplacedTokenFile, unless empty, keeps the admin token that is good until the new one is installed.
	ReplacedTokenFile string
	Expires           time.Time
	Coordinators      []Site
}

// A Site is one coordinator's folder, which is all that its host needs.
type Site struct{ ID, Addr, Dir, SettingsFile string }

// Init writes a cluster's certificate authority, certificates, settings and first admin token. It
// refuses a directory that is not empty.
func Init(c InitConfig) (*Blueprint, error) {
	addrs, err := parseHosts(c.Hosts)
	if err != nil {
		return nil, err
	}
	if entries, _ := os.ReadDir(c.Dir); len(entries) > 0 {
		return nil, usererr.Errorf("%s is not empty; choose another directory, or renew its certificates with assay cert renew", c.Dir)
	} else if err := os.MkdirAll(c.Dir, 0o700); err != nil {
		return nil, usererr.Wrap(err)
	}
	if err := disk.IgnoreInGit(c.Dir); err != nil {
		return nil, err
	}
	authority, err := pki.NewAuthority(c.Dir)
	if err != nil {
		return nil, err
	}
	var sites []Site
	for i, addr := range addrs {
		sites = append(sites, newSite(c.Dir, i+1, addr))
	}
	b, err := issue(authority, c.Dir, sites, c.CertificateLife, true)
	for i := 0; err == nil && i < len(b.Coordinators); i++ {
		site := b.Coordinators[i]
		err = disk.WriteFile(site.SettingsFile, fmt.Appendf(nil, settingsText, site.ID, b.network(site), c.InviteOnly), 0o644)
	}
	return b, err
}

const settingsText = `# The keys are the flags of assay coordinator. Paths are relative to this file.
id: %s
credentials: .
data_dir: data
%sinvite_only: %t
`

// network returns the settings that follow from the hosts.
func (b *Blueprint) network(site Site) string {
	// A host's public address is often not on any of its interfaces.
	_, port, _ := net.SplitHostPort(site.Addr)
	listen := ":" + port
	if client.OnLoopback(site.Addr) {
		listen = site.Addr
	}
	return fmt.Sprintf("listen: %q\n%s", listen, b.peers())
}

func (b *Blueprint) peers() string {
	var peers []string
	for _, s := range b.Coordinators {
		peers = append(peers, fmt.Sprintf("%s: %q", s.ID, s.Addr))
	}
	return fmt.Sprintf("peers: {%s}\n", strings.Join(peers, ", "))
}

// RenewConfig describes new certificates for a cluster that Init wrote.
type RenewConfig struct {
	Dir string
	// Hosts, unless empty, moves the coordinators, in their order.
	Hosts           []string
	CertificateLife time.Duration
	// AdminToken makes a token for the first admin, which replaces the one that Init or the last renewal made.
	AdminToken bool
}

// Renew writes new certificates under the same authority, so every join string and login stays good.
func Renew(c RenewConfig) (*Blueprint, error) {
	authority, sites, err := loadSites(c.Dir)
	if err != nil {
		return nil, err
	} else if len(c.Hosts) == 0 {
		return issue(authority, c.Dir, sites, c.CertificateLife, c.AdminToken)
	}
	addrs, err := parseHosts(c.Hosts)
	if err != nil {
		return nil, err
	} else if len(addrs) != len(sites) {
		return nil, usererr.Errorf("the cluster has %d coordinators, and %d hosts are given; give each one's, in order", len(sites), len(addrs))
	}
	for i, addr := range addrs {
		sites[i].Addr = addr
	}
	b, err := issue(authority, c.Dir, sites, c.CertificateLife, c.AdminToken)
	for i := 0; err == nil && i < len(sites); i++ {
		err = yamlfile.Update(sites[i].SettingsFile, b.network(sites[i]))
	}
	return b, err
}

func newBlueprint(authority *pki.Authority, dir string, sites []Site, life time.Duration) *Blueprint {
	join := client.Join{Authority: authority.Fingerprint()}
	for _, s := range sites {
		join.Addrs = append(join.Addrs, s.Addr)
	}
	return &Blueprint{
		Join: join.String(), AdminTokenFile: filepath.Join(dir, adminTokenFile),
		Expires: time.Now().Add(cmp.Or(life, 365*24*time.Hour)), Coordinators: sites,
	}
}

func (b *Blueprint) certify(authority *pki.Authority, site Site) error {
	host, _, _ := net.SplitHostPort(site.Addr)
	return authority.Issue(site.Dir, site.ID, host, b.Expires)
}

func (b *Blueprint) writeJoin(dir string) error {
	return disk.WriteFile(filepath.Join(dir, joinFile), []byte(b.Join+"\n"), 0o644)
}

func issue(authority *pki.Authority, dir string, sites []Site, life time.Duration, newToken bool) (b *Blueprint, err error) {
	b = newBlueprint(authority, dir, sites, life)
	for i := 0; err == nil && i < len(sites); i++ {
		err = b.certify(authority, sites[i])
	}
	if err == nil && newToken {
		err = b.writeAdminToken()
	}
	return b, errors.Join(err, b.writeJoin(dir))
}

const maxCoordinators = 9

var hostName = regexp.MustCompile(`^[a-z0-9_]([a-z0-9._-]*[a-z0-9])?$`)

func parseHosts(hosts []string) (addrs []string, err error) {
	if len(hosts) == 0 || len(hosts) > maxCoordinators {
		return nil, usererr.Errorf("a cluster has 1 to %d hosts; 3 survive the loss of one", maxCoordinators)
	}
	_, defaultPort, _ := net.SplitHostPort(client.DefaultAddr)
	for _, given := range hosts {
		given = strings.ToLower(strings.TrimSpace(given))
		host, port, err := net.SplitHostPort(given)
		if err != nil {
			host, port = strings.Trim(given, "[]"), defaultPort
		}
		addr, ip := net.JoinHostPort(host, port), net.ParseIP(host)
		if client.CheckAddr(addr) != nil || port == "0" || ip == nil && !hostName.MatchString(host) || ip.IsUnspecified() {
			return nil, usererr.Errorf("%q is not a HOST or HOST:PORT at which a coordinator can be reached", given)
		} else if slices.Contains(addrs, addr) {
			return nil, usererr.Errorf("%s is given twice; coordinators on one host need a port each", addr)
		}
		addrs = append(addrs, addr)
	}
	return addrs, nil
}
