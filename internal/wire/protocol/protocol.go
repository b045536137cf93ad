// Package protocol has the numbers and names on which both ends of a connection must agree.
package protocol

import "time"

// These are the settings of a connection, and of the stream between a peer and its leader.
const (
	// WindowBytes is the flow-control window: enough to keep a fast link full.
	WindowBytes = 8 << 20
	// ReadBufferBytes is what each connection keeps, to save system calls.
	ReadBufferBytes = 128 << 10
	// WriteBufferBytes is what one borrows while it writes.
	WriteBufferBytes = 512 << 10
	// A connection is pinged after KeepaliveTime of silence, and dropped after as
	// long again. Pings are answered however long a task takes.
	KeepaliveTime = 10 * time.Second
	// WorkVersion numbers the conversation on a WorkService stream. It also rises with any change to what a
	// task computes, so that two versions never audit each other.
	WorkVersion = 2
	// MaxWorkMessageBytes bounds a peer's messages on that stream, other than chunks.
	MaxWorkMessageBytes = 4 << 10
	// KeyHeader carries a peer's key, in hexadecimal, where no certificate does.
	KeyHeader = "assay-key"
	// NoticeInterval is how often the leader shows a peer that it is alive.
	NoticeInterval = time.Second
)
