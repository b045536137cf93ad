//go:build !linux

package xdp

import (
	"net"
	"runtime"

	"github.com/assay/assay/internal/sys/usererr"
)

// A Plane is an XDP program on a network interface, which only Linux has.
type Plane struct{ Pool }

// Attach returns an error, since only Linux has XDP.
func Attach(string, *net.TCPAddr, int) (*Plane, error) {
	return nil, usererr.Errorf("--xdp needs Linux, and this is %s; without it, the relay sums over gRPC", runtime.GOOS)
}

// Count returns 0.
func (*Plane) Count(int) uint64 { return 0 }

// Close does nothing.
func (*Plane) Close() {}
