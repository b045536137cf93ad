// Package protocol has the constants on which both ends of a connection to a coordinator or a relay must agree.
package protocol

import "time"

// These constants are the settings of a gRPC connection, and of the stream between a peer and its leader.
const (
	// WindowBytes is the size of a stream's flow-control window, which is enough to keep a fast link full.
	WindowBytes = 8 << 20
	// ReadBufferBytes is the size of the read buffer that each connection keeps, to save system calls.
	ReadBufferBytes = 128 << 10
	// WriteBufferBytes is the size of the buffer that a connection borrows while it writes.
	WriteBufferBytes = 512 << 10
	// KeepaliveTime is how long a connection may be silent before it is pinged. The connection is dropped if the ping
	// has no answer after as long again. A peer answers pings however long its task takes.
	KeepaliveTime = 10 * time.Second
	// WorkVersion is the version of the protocol on a WorkService stream. It also rises with any change to what a task
	// computes, so that peers of two versions never audit each other.
	WorkVersion = 3
	// MaxWorkMessageBytes bounds the size of a peer's messages on a WorkService stream, other than chunks.
	MaxWorkMessageBytes = 4 << 10
	// KeyHeader is the header that carries a peer's public key, in hexadecimal, on a connection without TLS.
	KeyHeader = "assay-key"
	// NoticeInterval is how often the leader sends each peer a notice, which shows that the leader is alive.
	NoticeInterval = time.Second
)

// ProcessMiB is the memory that a peer's process needs for itself. A peer offers jobs the rest of its --memory.
const ProcessMiB = 64
