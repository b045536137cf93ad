package peer

import (
	"context"
	"net/http"
	"slices"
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
	"github.com/assay/assay/internal/wire/client"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

const usualPagePort = 3100

const notConnected = assayv1.PeerActivity_PEER_ACTIVITY_NOT_CONNECTED

// A diary is what a peer shows of itself, in its log, its metrics and its page. It is safe for concurrent use.
type diary struct {
	mu     sync.Mutex
	status string
	leader *grpc.ClientConn // nil unless the leader has admitted it
	counts map[string]int   // of tasks, by outcome
	busy   time.Duration
	recent []taskJSON // the newest first

	detail, leaderAddr string
	activity           assayv1.PeerActivity
}

type taskJSON struct {
	Time    time.Time `json:"time"`
	Job     string    `json:"job"`
	Split   string    `json:"split"`
	Round   uint32    `json:"round"`
	Index   uint32    `json:"index"`
	Seconds float64   `json:"seconds"`
	Refusal string    `json:"refusal"`
}

// say logs the peer's status when it changes.
func (l *Link) say(detail string, route client.Route, activity assayv1.PeerActivity) {
	status, leader := detail, route.Conn
	if leader != nil {
		status = "connected to " + route.Leader + ": " + detail
	}
	d := &l.diary
	d.mu.Lock()
	defer d.mu.Unlock()
	d.detail, d.leaderAddr, d.activity = detail, route.Leader, activity
	if d.leader = leader; status != d.status {
		d.status = status
		l.config.Logger.Info(status)
	}
}

func (d *diary) note(t *assayv1.Task, began time.Time, refusal string) {
	const kept = 12
	d.mu.Lock()
	defer d.mu.Unlock()
	took, outcome := time.Since(began), "done"
	if refusal != "" {
		outcome = "declined"
	}
	d.counts[outcome]++
	d.busy += took
	d.recent = slices.Insert(d.recent[:min(len(d.recent), kept-1)], 0, taskJSON{
		began, t.GetJobId(), strings.ToLower(strings.TrimPrefix(t.GetSplit().String(), "SPLIT_")), t.GetRound(), t.GetIndex(), took.Seconds(), refusal,
	})
}

// read returns a function that calls f under the lock.
func read[T any](d *diary, f func() T) func() T {
	return func() T {
		d.mu.Lock()
		defer d.mu.Unlock()
		return f()
	}
}

func (d *diary) unready() string {
	return read(d, func() string {
		if d.leader != nil {
			return ""
		}
		return d.status
	})()
}

// Monitor serves the peer's metrics and health, if it has an address for them, until stop is called.
func (l *Link) Monitor(more ...prometheus.Collector) (stop func(), err error) {
	d, registry := &l.diary, web.NewRegistry()
	registry.MustRegister(more...)
	with := promauto.With(registry)
	with.NewGaugeFunc(prometheus.GaugeOpts{Name: "assay_peer_connected", Help: "Whether the leader has admitted it."}, func() float64 {
		return float64(1 - min(len(d.unready()), 1))
	})
	with.NewCounterFunc(prometheus.CounterOpts{Name: "assay_peer_busy_seconds_total", Help: "Spent on tasks."}, read(d, func() float64 { return d.busy.Seconds() }))
	for _, outcome := range []string{"done", "declined"} {
		options := prometheus.CounterOpts{Name: "assay_peer_tasks_total", Help: "Those that it has answered.", ConstLabels: prometheus.Labels{"outcome": outcome}}
		with.NewCounterFunc(options, read(d, func() float64 { return float64(d.counts[outcome]) }))
	}
	return l.serve(l.config.MetricsListen, 0, "", "serving metrics", web.Monitoring(registry, d.unready))
}

func (l *Link) serve(addr string, usualPort int, loopbackOnly, message string, h http.Handler) (stop func(), err error) {
	listener, err := web.Listen(addr, usualPort, loopbackOnly)
	if listener == nil {
		return func() {}, err
	}
	l.config.Logger.Info(message, "url", "http://"+listener.Addr().String())
	var serving sync.WaitGroup
	ctx, cancel := context.WithCancel(context.Background())
	serving.Go(func() { web.Serve(ctx, listener, h, l.config.Logger) })
	return func() { cancel(); serving.Wait() }, nil
}

// showPage serves the owner's, which only reads: any program on the machine can reach it.
func (p *peer) showPage() (stop func(), err error) {
	d, mux, began := &p.diary, http.NewServeMux(), time.Now()
	web.Page(mux, "worker")
	web.Health(mux, d.unready)
	web.Calls(mux, func(m protoreflect.MethodDescriptor) bool {
		return m.FullName() == "assay.v1.EarningsService.GetEarnings" || m.FullName() == "assay.v1.EarningsService.ListEarnings"
	}, func(r *http.Request) (context.Context, grpc.ClientConnInterface, error) {
		if leader := read(d, func() *grpc.ClientConn { return d.leader })(); leader != nil {
			return r.Context(), leader, nil
		}
		return nil, nil, status.Error(codes.Unavailable, d.unready())
	})
	mux.Handle("GET /api/status", web.Route(func(http.ResponseWriter, *http.Request) (any, error) {
		gpus := append([]gpu.Reading{}, p.devices.Read()...)
		return read(d, func() any {
			return map[string]any{
				"id": p.ID(), "name": p.config.Name, "role": strings.ToLower(strings.TrimPrefix(p.role.String(), "ROLE_")), "hardware": p.hardware, "gpus": gpus,
				"activity": d.activity.String(), "leader": d.leaderAddr, "detail": d.detail,
				"connected": d.leader != nil, "status": d.status, "done": d.counts["done"], "declined": d.counts["declined"],
				"busy_seconds": d.busy.Seconds() / float64(len(p.machines)), "up_seconds": time.Since(began).Seconds(), "recent": append([]taskJSON{}, d.recent...),
			}
		})(), nil
	}))
	return p.serve(p.config.DashboardListen, usualPagePort, "a worker's page asks for no token; reach it through an SSH tunnel", "serving its page", web.Guard{}.Wrap(mux))
}
