// Package web is what every role's HTTP has in common: listening, the guard against other sites, health and
// metrics, the API's JSON form, and the files of the pages. It holds no state of a cluster, and decides no
// permission.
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

	"github.com/assay/assay/internal/sys/usererr"
)

// Auto is the address that stands for the first free port on loopback, from a role's usual one.
const Auto = "auto"

// Listen returns nil for no address, or for "off". With a reason, it refuses one that other machines could reach.
func Listen(addr string, usualPort int, loopbackOnly string) (net.Listener, error) {
	const tries = 100
	switch addr {
	case "", "off":
		return nil, nil
	case Auto:
		for port := usualPort; port < usualPort+tries && usualPort > 0; port++ {
			if l, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port)); err == nil {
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

// Resolve returns the address to listen on. Only a malformed one is a usage error, since a host's name may resolve
// once the network is up.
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

type secured struct {
	net.Listener
	config *tls.Config
}

// Secure returns a listener on which Serve speaks TLS.
func Secure(l net.Listener, config *tls.Config) net.Listener { return secured{l, config} }

// Serve answers until ctx ends, and then closes the listener. Without one it returns at once.
func Serve(ctx context.Context, l net.Listener, h http.Handler, log *slog.Logger) {
	const maxConnections = 1024
	if l == nil {
		return
	}
	server := &http.Server{
		Handler: h, ReadHeaderTimeout: 10 * time.Second, ReadTimeout: stallTime, IdleTimeout: time.Minute, MaxHeaderBytes: 32 << 10,
		BaseContext: func(net.Listener) context.Context { return ctx }, ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelDebug),
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	limited := netutil.LimitListener(l, maxConnections)
	if s, isSecured := l.(secured); isSecured {
		limited = tls.NewListener(limited, s.config)
	}
	if err := server.Serve(limited); !errors.Is(err, http.ErrServerClosed) {
		log.Error("no longer serving HTTP", "addr", l.Addr(), "error", err)
	}
}

// Health adds /healthz, which answers while the process does, and /readyz, which says why it is not ready.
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

// NewRegistry returns one that has the metrics of the process.
func NewRegistry() *prometheus.Registry {
	r := prometheus.NewRegistry()
	r.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return r
}

// Monitoring returns Health and /metrics.
func Monitoring(r *prometheus.Registry, unready func() string) http.Handler {
	mux := http.NewServeMux()
	Health(mux, unready)
	mux.Handle("GET /metrics", promhttp.HandlerFor(r, promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
	return mux
}
