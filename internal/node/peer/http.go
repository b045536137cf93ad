package peer

import (
	"context"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/assay/assay/internal/node/gpu"
	"github.com/assay/assay/internal/node/web"
	"github.com/assay/assay/internal/sys/wait"
)

// defaultPagePort is the first port that a peer tries for its owner's page.
const defaultPagePort = 3100

// ServeMetrics serves the peer's metrics and health checks until stop is called, if the peer has an address for them.
// The metrics include those of the extra collectors.
func (l *Link) ServeMetrics(extra ...prometheus.Collector) (stop func(), err error) {
	registry := web.NewRegistry()
	registry.MustRegister(extra...)
	metrics := promauto.With(registry)
	metrics.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "assay_peer_connected",
		Help: "Whether the leader has admitted this peer.",
	}, func() float64 {
		if l.status.connection().connected() {
			return 1
		}
		return 0
	})
	metrics.NewCounterFunc(prometheus.CounterOpts{
		Name: "assay_peer_busy_seconds_total",
		Help: "The time that this peer has spent on tasks.",
	}, func() float64 { return l.status.stats().busy.Seconds() })
	for outcome, count := range map[string]func() float64{
		"done":     func() float64 { return float64(l.status.stats().done) },
		"declined": func() float64 { return float64(l.status.stats().declined) },
	} {
		metrics.NewCounterFunc(prometheus.CounterOpts{
			Name:        "assay_peer_tasks_total",
			Help:        "The assignments that this peer has answered.",
			ConstLabels: prometheus.Labels{"outcome": outcome},
		}, count)
	}
	listener, err := web.Listen(l.config.MetricsListen, 0, "")
	if listener == nil {
		return func() {}, err
	}
	return l.serveHTTP(listener, "serving metrics", web.Monitoring(registry, l.status.whyNotReady)), nil
}

// serveHTTP logs the listener's URL with the given message, and serves a handler there until stop is called.
func (l *Link) serveHTTP(listener net.Listener, logMessage string, h http.Handler) (stop func()) {
	l.config.Logger.Info(logMessage, "url", "http://"+listener.Addr().String())
	var serving sync.WaitGroup
	ctx, cancel := context.WithCancel(context.Background())
	serving.Go(func() { web.Serve(ctx, listener, h, l.config.Logger) })
	return func() {
		cancel()
		serving.Wait()
	}
}

// servePage serves the page for the peer's owner until stop is called, if the peer has an address for it. The page can
// change nothing, since any program on the machine can reach it.
func (p *peer) servePage() (stop func(), err error) {
	const whyLoopback = "a worker's page asks for no token; reach it through an SSH tunnel"
	listener, err := web.Listen(p.config.DashboardListen, defaultPagePort, whyLoopback)
	if listener == nil {
		return func() {}, err
	}
	mux, started := http.NewServeMux(), time.Now()
	web.Page(mux, "worker")
	web.Health(mux, p.status.whyNotReady)
	web.Calls(mux, readsEarnings, func(r *http.Request) (context.Context, grpc.ClientConnInterface, error) {
		state := p.status.connection()
		if state.stopped { // A banned key may still read its money.
			route, err := p.Cluster.FindLeader(r.Context())
			return r.Context(), route.Conn, err
		} else if !state.connected() {
			return nil, nil, status.Error(codes.Unavailable, state.detail)
		}
		return r.Context(), state.route.Conn, nil
	})
	mux.Handle("GET /api/status", web.Route(func(_ http.ResponseWriter, r *http.Request) (any, error) {
		p.status.watched.Store(time.Now().UnixMilli())
		return p.pageStatus(r.Context(), started), nil
	}))
	return p.serveHTTP(listener, "serving its page", web.Guard{}.Wrap(mux)), nil
}

// showStop makes the peer's page say why the peer stops for good. If the page is open, showStop waits until the page
// has had time to fetch that, since the page's server ends with the peer.
func (p *peer) showStop(ctx context.Context, cause error) {
	const pageTime = 3 * time.Second // The page asks once a second.
	p.status.mu.Lock()
	p.status.state = connectionState{activity: notConnected, detail: cause.Error(), stopped: true}
	p.status.mu.Unlock()
	if time.Since(time.UnixMilli(p.status.watched.Load())) < pageTime {
		_ = wait.For(ctx, pageTime) // An owner who interrupts the peer need not wait.
	}
}

// readsEarnings reports whether a method is one of the two that a peer's page may call on the leader.
func readsEarnings(m protoreflect.MethodDescriptor) bool {
	name := m.FullName()
	return name == "assay.v1.EarningsService.GetEarnings" || name == "assay.v1.EarningsService.ListEarnings"
}

// pageStatus returns the JSON object from which the peer's page draws the peer's state, GPUs, tasks and market.
func (p *peer) pageStatus(ctx context.Context, started time.Time) map[string]any {
	state, stats, standing := p.status.connection(), p.status.stats(), p.status.lastStanding()
	return map[string]any{
		"id":           p.ID(),
		"name":         p.config.Name,
		"role":         strings.ToLower(strings.TrimPrefix(p.role.String(), "ROLE_")),
		"hardware":     p.hardware,
		"gpus":         append([]gpu.Reading{}, p.devices.Read()...),
		"connected":    state.connected(),
		"stopped":      state.stopped,
		"leader":       state.route.Leader,
		"activity":     state.activity.String(),
		"detail":       state.detail,
		"status":       state.String(),
		"done":         stats.done,
		"declined":     stats.declined,
		"busy_seconds": stats.busy.Seconds() / float64(len(p.machines)),
		"up_seconds":   time.Since(started).Seconds(),
		"recent":       stats.recent,

		"referee":         standing.referee,
		"probation_tasks": standing.probationTasks,
		"market":          p.outlook(ctx),
	}
}
