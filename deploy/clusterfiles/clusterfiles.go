// Package clusterfiles writes the files that a cluster on the internet needs: a certificate authority, the first admin
// token, the join string, and a folder with a certificate and settings for each coordinator. It is the work behind
// assay init and assay cert. It starts no process and contacts no host.
package clusterfiles

import (
	"cmp"
	"errors"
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

// These files are in a cluster's directory, beside those of the certificate authority.
const (
	adminTokenFile = "admin.token"
	joinFile       = "join.txt"
	settingsFile   = "coordinator.yaml"
	// idsFile lists the coordinators' ids in the order of the join string. The file exists only once a coordinator has
	// been added or removed.
	idsFile = "ids.txt"
)

// InitConfig describes a new cluster with TLS and tokens.
type InitConfig struct {
	// Dir is the directory that receives the certificate authority, the first admin token, and a folder for each host.
	Dir string
	// Hosts are the public addresses of the coordinators, each as HOST or HOST:PORT.
	Hosts []string
	// InviteOnly makes the cluster admit workers only by invitation, and never by a proof of work.
	InviteOnly bool
	// CertificateLife is how long the coordinators' certificates last. Zero means a year.
	CertificateLife time.Duration
}

// A Blueprint describes the files that have been written for a cluster.
type Blueprint struct {
	// Join is the join string, with which anyone can find the cluster and recognise its certificates.
	Join           string
	AdminTokenFile string
	// ReplacedTokenFile, unless empty, holds the earlier admin token, which works until the new one is installed.
	ReplacedTokenFile string
	// Expires is when the certificates that were just issued run out.
	Expires      time.Time
	Coordinators []Site
}

// A Site describes one coordinator's folder, which holds all the files that the coordinator's host needs.
type Site struct{ ID, Addr, Dir, SettingsFile string }

// Init writes a new cluster's certificate authority, certificates, settings and first admin token. It refuses a
// directory that is not empty.
func Init(c InitConfig) (*Blueprint, error) {
	addrs, err := parseHosts(c.Hosts)
	if err != nil {
		return nil, err
	}
	if entries, _ := os.ReadDir(c.Dir); len(entries) > 0 {
		return nil, usererr.Errorf(
			"%s is not empty; choose another directory, or renew its certificates with assay cert renew", c.Dir)
	}
	if err := os.MkdirAll(c.Dir, 0o700); err != nil {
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
		sites = append(sites, numberedSite(c.Dir, i+1, addr))
	}
	b := newBlueprint(authority, c.Dir, sites, c.CertificateLife)
	err = b.issue(authority, c.Dir, true)
	for i := 0; err == nil && i < len(sites); i++ {
		err = b.writeSettings(sites[i], c.InviteOnly)
	}
	return b, err
}

// RenewConfig describes new certificates for a cluster that Init wrote.
type RenewConfig struct {
	Dir string
	// Hosts, unless empty, gives every coordinator a new address, in the order of the join string.
	Hosts           []string
	CertificateLife time.Duration
	// AdminToken asks for a new token for the first admin, which replaces the token from Init or the last renewal.
	AdminToken bool
}

// Renew writes new certificates for a cluster's coordinators. The certificate authority stays the same, so every join
// string and login keeps working.
func Renew(c RenewConfig) (*Blueprint, error) {
	authority, sites, err := loadSites(c.Dir)
	if err != nil {
		return nil, err
	}
	moving := len(c.Hosts) > 0
	if moving {
		addrs, err := parseHosts(c.Hosts)
		if err != nil {
			return nil, err
		}
		if len(addrs) != len(sites) {
			return nil, usererr.Errorf(
				"the cluster has %d coordinators, and %d hosts are given; give each one's, in order",
				len(sites), len(addrs))
		}
		for i, addr := range addrs {
			sites[i].Addr = addr
		}
	}
	b := newBlueprint(authority, c.Dir, sites, c.CertificateLife)
	err = b.issue(authority, c.Dir, c.AdminToken)
	for i := 0; moving && err == nil && i < len(sites); i++ {
		err = yamlfile.Update(sites[i].SettingsFile, b.networkSettings(sites[i]))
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

// certify writes a new key and certificate into a coordinator's folder.
func (b *Blueprint) certify(authority *pki.Authority, site Site) error {
	host, _, _ := net.SplitHostPort(site.Addr)
	return authority.Issue(site.Dir, site.ID, host, b.Expires)
}

func (b *Blueprint) writeJoin(dir string) error {
	return disk.WriteFile(filepath.Join(dir, joinFile), []byte(b.Join+"\n"), 0o644)
}

// issue writes a certificate for every coordinator and the join string, and with newToken also a new admin token.
func (b *Blueprint) issue(authority *pki.Authority, dir string, newToken bool) (err error) {
	for i := 0; err == nil && i < len(b.Coordinators); i++ {
		err = b.certify(authority, b.Coordinators[i])
	}
	if err == nil && newToken {
		err = b.writeAdminToken()
	}
	return errors.Join(err, b.writeJoin(dir))
}

const maxCoordinators = 9

var hostName = regexp.MustCompile(`^[a-z0-9_]([a-z0-9._-]*[a-z0-9])?$`)

// parseHosts checks the coordinators' hosts that a user gave, and returns each in lower case as HOST:PORT.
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
		validHost := hostName.MatchString(host) || ip != nil
		if client.CheckAddr(addr) != nil || port == "0" || !validHost || ip.IsUnspecified() {
			return nil, usererr.Errorf("%q is not a HOST or HOST:PORT at which a coordinator can be reached", given)
		}
		if slices.Contains(addrs, addr) {
			return nil, usererr.Errorf("%s is given twice; coordinators on one host need a port each", addr)
		}
		addrs = append(addrs, addr)
	}
	return addrs, nil
}
