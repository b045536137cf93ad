package deploy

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

	"github.com/assay/assay/internal/client"
	"github.com/assay/assay/internal/disk"
	"github.com/assay/assay/internal/identity/pki"
	"github.com/assay/assay/internal/identity/secret"
	"github.com/assay/assay/internal/usage"
	"github.com/assay/assay/internal/yamlfile"
)

// The files that Init writes, beside those of the certificate authority.
const (
	adminTokenFile = "admin.token"
	joinFile       = "join.txt"
	settingsFile   = "coordinator.yaml"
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
	Expires        time.Time
	Coordinators   []Site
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
		return nil, usage.Errorf("%s is not empty; choose another directory, or renew its certificates with assay cert renew", c.Dir)
	} else if err := os.MkdirAll(c.Dir, 0o700); err != nil {
		return nil, usage.Wrap(err)
	}
	authority, err := pki.NewAuthority(c.Dir)
	if err != nil {
		return nil, err
	}
	b, err := issue(authority, c.Dir, addrs, c.CertificateLife, true)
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
	var peers []string
	for _, s := range b.Coordinators {
		peers = append(peers, fmt.Sprintf("%s: %q", s.ID, s.Addr))
	}
	return fmt.Sprintf("listen: %q\npeers: {%s}\n", listen, strings.Join(peers, ", "))
}

// RenewConfig describes new certificates for a cluster that Init wrote.
type RenewConfig struct {
	Dir string
	// Hosts, unless empty, moves the coordinators, in their order.
	Hosts           []string
	CertificateLife time.Duration
	// AdminToken makes another token for the first admin.
	AdminToken bool
}

// Renew writes new certificates under the same authority, so every join string and login stays good.
func Renew(c RenewConfig) (*Blueprint, error) {
	authority, authorityErr := pki.LoadAuthority(c.Dir)
	text, readErr := os.ReadFile(filepath.Join(c.Dir, joinFile))
	join, parseErr := client.ParseJoin(string(text))
	if err := cmp.Or(authorityErr, readErr, parseErr); err != nil {
		return nil, usage.Errorf("%w; give the directory that assay init wrote", err)
	}
	if len(c.Hosts) == 0 {
		return issue(authority, c.Dir, join.Addrs, c.CertificateLife, c.AdminToken)
	}
	addrs, err := parseHosts(c.Hosts)
	if err != nil {
		return nil, err
	} else if len(addrs) != len(join.Addrs) {
		return nil, usage.Errorf("the cluster has %d coordinators, and %d hosts are given; give each one's, in order", len(join.Addrs), len(addrs))
	}
	b, err := issue(authority, c.Dir, addrs, c.CertificateLife, c.AdminToken)
	for i := 0; err == nil && i < len(b.Coordinators); i++ {
		err = yamlfile.Update(b.Coordinators[i].SettingsFile, b.network(b.Coordinators[i]))
	}
	return b, err
}

func issue(authority *pki.Authority, dir string, addrs []string, life time.Duration, newToken bool) (b *Blueprint, err error) {
	b = &Blueprint{
		Join:           client.Join{Addrs: addrs, Authority: authority.Fingerprint()}.String(),
		AdminTokenFile: filepath.Join(dir, adminTokenFile), Expires: time.Now().Add(cmp.Or(life, 365*24*time.Hour)),
	}
	token := secret.New(secret.Token)
	if newToken {
		err = disk.WriteFile(b.AdminTokenFile, []byte(token.Reveal()+"\n"), 0o600)
	}
	for i, addr := range addrs {
		id := fmt.Sprint("coordinator-", i+1)
		site := Site{id, addr, filepath.Join(dir, id), filepath.Join(dir, id, settingsFile)}
		host, _, _ := net.SplitHostPort(addr)
		if b.Coordinators = append(b.Coordinators, site); err == nil {
			err = authority.Issue(site.Dir, id, host, b.Expires)
		}
		if newToken && err == nil {
			err = token.WriteAdminHash(site.Dir)
		}
	}
	return b, errors.Join(err, disk.WriteFile(filepath.Join(dir, joinFile), []byte(b.Join+"\n"), 0o644))
}

var hostName = regexp.MustCompile(`^[a-z0-9_]([a-z0-9._-]*[a-z0-9])?$`)

func parseHosts(hosts []string) (addrs []string, err error) {
	const maxCoordinators = 9
	if len(hosts) == 0 || len(hosts) > maxCoordinators {
		return nil, usage.Errorf("a cluster has 1 to %d hosts; 3 survive the loss of one", maxCoordinators)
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
			return nil, usage.Errorf("%q is not a HOST or HOST:PORT at which a coordinator can be reached", given)
		} else if slices.Contains(addrs, addr) {
			return nil, usage.Errorf("%s is given twice; coordinators on one host need a port each", addr)
		}
		addrs = append(addrs, addr)
	}
	return addrs, nil
}
