package coordinator

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"google.golang.org/grpc"

	"github.com/assay/assay/coordinator/internal/api"
	"github.com/assay/assay/coordinator/internal/dashboard"
	"github.com/assay/assay/coordinator/internal/memory"
	"github.com/assay/assay/coordinator/internal/replica"
	"github.com/assay/assay/internal/data/basecache"
	"github.com/assay/assay/internal/node/web"
	"github.com/assay/assay/internal/sys/usererr"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/internal/wire/identity/pki"
)

const usualDashboardPort = 3000

// Dashboard describes the coordinator's web page, and the JSON form of the API that is served with it.
type Dashboard struct {
	// Listen is the dashboard's address, or "auto" for the first free port from 127.0.0.1:3000. If it is empty, there
	// is no dashboard.
	Listen string
	// CertFile and KeyFile hold a certificate that browsers trust, which is read again when it changes. Without
	// them the page is plain HTTP on loopback, and elsewhere uses the coordinator's own certificate.
	CertFile, KeyFile string
	// Hosts are further host names under which the dashboard answers. It always answers under loopback's names, the
	// coordinator's name, and the names in the certificate.
	Hosts []string
	// Origins are the sites whose pages may call the API, such as https://app.example.org.
	Origins []string
}

func (d Dashboard) check() error {
	for _, origin := range d.Origins {
		if u, err := url.Parse(origin); err != nil || u.Host == "" || origin != u.Scheme+"://"+u.Host {
			return errors.New("a dashboard's origin is a scheme and a host with nothing after it, " +
				"such as https://app.example.org")
		}
	}
	if (d.CertFile == "") != (d.KeyFile == "") {
		return errors.New("the dashboard's certificate and its key go together")
	}
	return nil
}

// publicURL returns the URL at which the cluster's users reach a dashboard that listens at the URL listening, or "" if
// they cannot. ownAddr is the coordinator's address among its peers.
func (d Dashboard) publicURL(listening, ownAddr string) string {
	scheme, addr, _ := strings.Cut(listening, "://")
	host, port, _ := net.SplitHostPort(addr) // The address is that of a listener.
	switch onLoopback := client.OnLoopback(addr); {
	case onLoopback && len(d.Hosts) > 0: // The page is behind a proxy, which must speak TLS.
		return "https://" + d.Hosts[0]
	case onLoopback && ownAddr != "" && !client.OnLoopback(ownAddr):
		return ""
	case len(d.Hosts) > 0:
		host = d.Hosts[0]
	case !onLoopback && ownAddr != "":
		host, _, _ = net.SplitHostPort(ownAddr)
	}
	return scheme + "://" + net.JoinHostPort(host, port)
}

// openDashboard returns the dashboard's listener and its HTTP handler, which calls the API over conn. The listener is
// nil if the dashboard is turned off.
func (c Config) openDashboard(
	ctx context.Context, credentials *pki.Credentials, node *replica.Node, server *api.Server, conn *grpc.ClientConn,
	budget *memory.Budget, bases *basecache.Cache, log *slog.Logger,
) (net.Listener, http.Handler, error) {
	d, hosts := c.Dashboard, slices.Clone(c.Dashboard.Hosts)
	var certificate *dashboard.Certificate
	if d.CertFile != "" {
		certificate = &dashboard.Certificate{CertFile: d.CertFile, KeyFile: d.KeyFile, Log: log}
		if err := certificate.Load(); err != nil {
			return nil, nil, usererr.Errorf("the dashboard's certificate: %w", err)
		}
	}
	l, err := web.Listen(d.Listen, usualDashboardPort, loopbackRule(credentials))
	if l == nil {
		return nil, nil, err
	}
	address := "http://" + l.Addr().String()
	if certificate != nil || !client.OnLoopback(l.Addr().String()) {
		config := &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: certificate.Get}
		if certificate == nil {
			config.GetCertificate = credentials.Server().GetCertificate
		}
		l, address = web.Secure(l, config), "https://"+l.Addr().String()
	}
	log.Info("serving the dashboard", "url", address)
	node.Dashboard = d.publicURL(address, c.Peers[c.ID])

	page := dashboard.Config{
		Conn:    conn,
		Memory:  budget,
		TempDir: c.spillDir(),
		Bases:   bases,
		Unready: server.Unready,
		Join:    func() string { return "" },
		Guard:   web.Guard{Origins: d.Origins},
	}
	if credentials != nil {
		page.Secured = true
		page.Join = func() string { return client.Join{Addrs: node.Addrs(), Authority: credentials.Authority}.String() }
		for _, addr := range []string{c.Peers[c.ID], d.Listen} {
			host, _, _ := net.SplitHostPort(addr)
			hosts = append(hosts, host)
		}
	}
	page.Guard.Knows = func(host string) bool {
		listed := slices.ContainsFunc(hosts, func(own string) bool { return strings.EqualFold(own, host) })
		return host != "" && listed || certificate.Covers(host)
	}
	handler, err := dashboard.New(ctx, page)
	if err != nil {
		return nil, nil, errors.Join(err, l.Close())
	}
	return l, handler, nil
}
