// Package web holds the HTTP code that all roles share: listening, the guard against other sites, health checks and
// metrics, the JSON form of the API, and the files of the web pages. It holds none of a cluster's state, and decides no
// permissions.
package web

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/net/netutil"

	"github.com/assay/assay/internal/sys/loopback"
	"github.com/assay/assay/internal/sys/usererr"
)

// Auto is the address that makes Listen take the first free port on loopback, counting up from a role's usual port.
const Auto = "auto"

// Listen opens a TCP listener on addr, which may be Auto. It returns a nil listener if addr is empty or "off". If
// loopbackOnly is not empty, Listen refuses an address that other machines could reach, and gives that text as the
// reason.
func Listen(addr string, usualPort int, loopbackOnly string) (net.Listener, error) {
	const tries = 100
	switch addr {
	case "", "off":
		return nil, nil
	case Auto:
		for port := usualPort; port < usualPort+tries && usualPort > 0; port++ {
			if l, err := listenUnlessReserved(uint16(port)); err == nil {
				return l, nil
			}
		}
		return net.Listen("tcp", "127.0.0.1:0")
	}
	resolved, err := Resolve(addr)
	if err != nil {
		return nil, err
	} else if loopbackOnly != "" && !resolved.IP.IsLoopback() {
		return nil, usererr.Errorf("%s is not on loopback, and %s", addr, loopbackOnly)
	}
	return net.Listen("tcp", resolved.String())
}

// listenUnlessReserved listens on a port of loopback, unless a local cluster has reserved that port for itself.
func listenUnlessReserved(port uint16) (net.Listener, error) {
	ours, err := loopback.ReserveAt(1, port)
	if err != nil {
		return nil, err
	}
	defer ours.Release()
	return net.Listen("tcp", ours.Addrs()[0])
}

// Resolve returns the TCP address to listen on for addr. A malformed address is a usage error, but a host name that
// does not resolve is not, because the name may resolve once the network is up.
func Resolve(addr string) (*net.TCPAddr, error) {
	resolved, err := net.ResolveTCPAddr("tcp", addr)
	if err == nil {
		return resolved, nil
	}
	err = fmt.Errorf("cannot listen on %q: %w", addr, err)
	host, _, _ := net.SplitHostPort(addr)
	if lookup, failed := errors.AsType[*net.DNSError](err); failed && lookup.Name == host {
		return nil, err
	}
	return nil, usererr.Wrap(err)
}

// A tlsListener is a plain listener together with the TLS configuration that Serve applies to its connections.
type tlsListener struct {
	net.Listener
	config *tls.Config
}

// Secure returns a listener on which Serve speaks TLS.
func Secure(l net.Listener, config *tls.Config) net.Listener { return tlsListener{l, config} }

// Serve answers HTTP requests on l until ctx ends, and then closes l. If l is nil, Serve returns at once.
func Serve(ctx context.Context, l net.Listener, h http.Handler, log *slog.Logger) {
	const maxConnections = 1024
	if l == nil {
		return
	}
	server := &http.Server{
		Handler:           h,
		ReadHeaderTimeout: 10 * time.Second,
		ReadTimeout:       stallTimeout,
		IdleTimeout:       time.Minute,
		MaxHeaderBytes:    32 << 10,
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ErrorLog:          slog.NewLogLogger(log.Handler(), slog.LevelDebug),
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	limited := netutil.LimitListener(l, maxConnections)
	if s, isSecured := l.(tlsListener); isSecured {
		limited = tls.NewListener(limited, s.config)
	}
	if err := server.Serve(limited); !errors.Is(err, http.ErrServerClosed) {
		log.Error("no longer serving HTTP", "addr", l.Addr(), "error", err)
	}
}

// Health adds the routes /healthz, which succeeds as long as the process answers, and /readyz, which fails while
// unready returns a reason why the process is not ready.
func Health(mux *http.ServeMux, unready func() string) {
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if why := unready(); why != "" {
			http.Error(w, why, http.StatusServiceUnavailable)
			return
		}
		_, _ = fmt.Fprintln(w, "ok")
	})
}

// NewRegistry returns a Prometheus registry that already has the metrics of the Go runtime and of the process.
func NewRegistry() *prometheus.Registry {
	r := prometheus.NewRegistry()
	r.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return r
}

// Monitoring returns a handler that serves the registry's metrics at /metrics, and the routes of Health.
func Monitoring(r *prometheus.Registry, unready func() string) http.Handler {
	mux := http.NewServeMux()
	Health(mux, unready)
	mux.Handle("GET /metrics", promhttp.HandlerFor(r, promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
	return mux
}
