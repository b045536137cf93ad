package packet

import (
	"net"

	"golang.org/x/sys/unix"
)

// setSegmentSize asks the kernel to cut each write into datagrams of this size, which saves a system call for each
// packet, and reports whether the kernel agrees. A size of 0 undoes that.
func setSegmentSize(conn *net.UDPConn, size int) (agreed bool) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return false
	}
	err = raw.Control(func(fd uintptr) {
		agreed = unix.SetsockoptInt(int(fd), unix.SOL_UDP, unix.UDP_SEGMENT, size) == nil
	})
	return agreed && err == nil
}
