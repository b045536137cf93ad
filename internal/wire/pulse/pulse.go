// Package pulse keeps a gRPC connection alive while a large transfer crosses a slow link.
//
// The sender of a large transfer hears nothing for a long time, so gRPC sends a ping. That ping waits behind megabytes
// in the buffers of gRPC, the kernel and the routers, and gRPC drops the connection before the answer comes. With this
// package, the end that keeps receiving says so unasked, and any frame counts as a sign of life. A dead link carries no
// bytes and causes no pulse, so it is noticed as quickly as before.
package pulse

import (
	"context"
	"net"
	"sync/atomic"
	"time"

	"golang.org/x/net/http2"
	"google.golang.org/grpc/credentials"

	"github.com/assay/assay/internal/wire/protocol"
)

const (
	// interval is how long one end may go on receiving before it must send something.
	interval = protocol.KeepaliveTime / 2
	// headerBytes is the size of an HTTP/2 frame's header.
	headerBytes = 9
)

// pingAnswer is the frame that serves as a pulse. It is the answer to an HTTP/2 ping, which itself needs no answer.
var pingAnswer = [headerBytes + 8]byte{2: 8, 3: byte(http2.FramePing), 4: byte(http2.FlagPingAck)}

// Credentials returns transport credentials like inner, whose connections send pulses.
func Credentials(inner credentials.TransportCredentials) credentials.TransportCredentials {
	return pulsing{inner}
}

type pulsing struct {
	credentials.TransportCredentials
}

// ClientHandshake implements credentials.TransportCredentials.
func (p pulsing) ClientHandshake(
	ctx context.Context, authority string, raw net.Conn,
) (net.Conn, credentials.AuthInfo, error) {
	secured, info, err := p.TransportCredentials.ClientHandshake(ctx, authority, raw)
	if err != nil {
		return nil, nil, err
	}
	return newConn(secured, len(http2.ClientPreface)), info, nil
}

// ServerHandshake implements credentials.TransportCredentials.
func (p pulsing) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	secured, info, err := p.TransportCredentials.ServerHandshake(raw)
	if err != nil {
		return nil, nil, err
	}
	return newConn(secured, 0), info, nil
}

// Clone implements credentials.TransportCredentials.
func (p pulsing) Clone() credentials.TransportCredentials {
	return pulsing{p.TransportCredentials.Clone()}
}

// A conn is an HTTP/2 connection that sends a pulse whenever it has only been read for an interval.
type conn struct {
	net.Conn
	// unanswered is the time of the first read since the last write, or nil if there has been no such read.
	unanswered atomic.Pointer[time.Time]
	// writing holds a value during each write. It guards position.
	writing  chan struct{}
	position position
}

func newConn(inner net.Conn, prefaceBytes int) *conn {
	return &conn{Conn: inner, writing: make(chan struct{}, 1), position: position{bodyLeft: prefaceBytes}}
}

func (c *conn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if since := c.unanswered.Load(); since == nil {
		c.unanswered.Store(new(time.Now()))
	} else if err == nil && time.Since(*since) >= interval {
		select {
		case c.writing <- struct{}{}:
			go c.pulse() // A write may block, and reading must go on meanwhile.
		default: // A write is under way, which serves as well as a pulse.
		}
	}
	return n, err
}

// pulse sends a pulse if one may come next in the stream of frames, and then ends the turn that Read took for it.
func (c *conn) pulse() {
	defer func() { <-c.writing }()
	if c.position.mayInterrupt() {
		c.unanswered.Store(nil)
		_, _ = c.Conn.Write(pingAnswer[:]) // gRPC learns of a broken connection from its own reads and writes.
	}
}

func (c *conn) Write(p []byte) (int, error) {
	c.writing <- struct{}{}
	defer func() { <-c.writing }()
	c.unanswered.Store(nil)
	n, err := c.Conn.Write(p)
	c.position.advance(p[:n])
	return n, err
}

// A position follows a stream of HTTP/2 frames, since gRPC may end a write in the middle of a frame.
type position struct {
	header     [headerBytes]byte // the header of the latest frame
	headerSeen int               // how many bytes of the next header have passed
	bodyLeft   int               // how many bytes must pass before the next header
	begun      bool              // whether the first header has passed
}

// advance moves the position past these bytes of the stream.
func (p *position) advance(data []byte) {
	for len(data) > 0 {
		skipped := min(p.bodyLeft, len(data))
		copied := copy(p.header[p.headerSeen:], data[skipped:])
		p.bodyLeft -= skipped
		p.headerSeen += copied
		data = data[skipped+copied:]
		if p.headerSeen == headerBytes {
			p.bodyLeft = int(p.header[0])<<16 | int(p.header[1])<<8 | int(p.header[2])
			p.headerSeen, p.begun = 0, true
		}
	}
}

// mayInterrupt reports whether HTTP/2 allows any frame at this position. It allows none before the first frame, within
// a frame, or within a block of headers that takes several frames.
func (p *position) mayInterrupt() bool {
	kind, flags := http2.FrameType(p.header[3]), http2.Flags(p.header[4])
	hasHeaders := kind == http2.FrameHeaders || kind == http2.FrameContinuation
	return p.begun && p.headerSeen == 0 && p.bodyLeft == 0 && (!hasHeaders || flags.Has(http2.FlagHeadersEndHeaders))
}
