package relay

import (
	"context"
	"net"
	"slices"
	"sync"

	grpcpeer "google.golang.org/grpc/peer"
)

// A door is a listener that keeps a bounded number of connections. A worker stays connected while it waits for its
// first pass, so a connection without a pass cannot simply time out. Instead, such a connection gives way when the
// relay is full, starting with the host that has the most of them.
type door struct {
	net.Listener
	limit int

	mu     sync.Mutex
	guests []*guest // the open connections, oldest first
}

// A guest is a connection that a door has accepted.
type guest struct {
	net.Conn
	door       *door
	addr, host string
	hasPass    bool // whether a valid pass has come on the connection; guarded by the door's lock
}

// Accept returns the next connection for which there is room, or for which room can be made.
func (d *door) Accept() (net.Conn, error) {
	for {
		conn, err := d.Listener.Accept()
		if err != nil {
			return nil, err
		}
		g := &guest{Conn: conn, door: d, addr: conn.RemoteAddr().String()}
		g.host, _, _ = net.SplitHostPort(g.addr) // A TCP address always has a port.
		surplus := d.enter(g)
		if surplus != nil {
			_ = surplus.Close() // The connection may be closing anyway.
		}
		if surplus != g {
			return g, nil
		}
	}
}

// enter adds a guest. If there are then too many, it returns the guest that must leave, which may be the new one.
func (d *door) enter(g *guest) (surplus *guest) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.guests = append(d.guests, g)
	if len(d.guests) <= d.limit {
		return nil
	}
	strangers := slices.DeleteFunc(slices.Clone(d.guests), func(g *guest) bool { return g.hasPass })
	byHost := map[string]int{}
	for _, s := range strangers {
		byHost[s.host]++
	}
	// Of equals, MaxFunc returns the first, which is the oldest.
	return slices.MaxFunc(strangers, func(a, b *guest) int { return byHost[a.host] - byHost[b.host] })
}

// keep notes that a call has shown a valid pass, so that the call's connection never has to give way.
func (d *door) keep(call context.Context) {
	caller, found := grpcpeer.FromContext(call)
	if !found {
		return
	}
	addr := caller.Addr.String()
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, g := range d.guests {
		g.hasPass = g.hasPass || g.addr == addr
	}
}

// Close closes the connection, which then no longer counts toward the door's limit.
func (g *guest) Close() error {
	g.door.mu.Lock()
	g.door.guests = slices.DeleteFunc(g.door.guests, func(other *guest) bool { return other == g })
	g.door.mu.Unlock()
	return g.Conn.Close()
}
