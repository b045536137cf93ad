//go:build !linux

package packet

import "net"

// setSegmentSize reports false, since only Linux can cut one write into several datagrams.
func setSegmentSize(*net.UDPConn, int) bool { return false }
