// Package loopback finds ports for clusters that run on one machine.
package loopback

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net"
	"net/netip"
)

// Ports is a set of reserved TCP ports. Each port is reserved by holding the UDP port of the same number. The
// reservation stops two local clusters from picking the same port at once. It also keeps a new cluster off the port
// of another cluster's dead coordinator, where the new cluster would receive that coordinator's Raft traffic.
type Ports []*net.UDPConn

// Reserve reserves n consecutive free ports. The run starts at the usual port if that is possible, and otherwise, or
// if usual is 0, at a random port.
func Reserve(n int, usual uint16) (Ports, error) {
	// Outgoing connections take their ports from above this range.
	const lowest, span, tries = 20_000, 12_000, 100
	first := netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), usual)
	for try := range tries {
		if usual == 0 || try > 0 {
			first = netip.AddrPortFrom(first.Addr(), uint16(lowest+rand.N(span)))
		}
		if reserved, err := reserveRun(first, n); err == nil {
			return reserved, nil
		}
	}
	return nil, errors.New("found no free ports on loopback")
}

// ReserveAt reserves n consecutive ports from first upwards. It fails if one of them is taken.
func ReserveAt(n int, first uint16) (Ports, error) {
	last := int(first) + n - 1
	if last > math.MaxUint16 {
		return nil, fmt.Errorf("%d ports from %d upwards would pass %d, which is the last", n, first, math.MaxUint16)
	}
	reserved, err := reserveRun(netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), first), n)
	if err != nil {
		return nil, fmt.Errorf("the ports from %d to %d are not all free: %w", first, last, err)
	}
	return reserved, nil
}

func reserveRun(first netip.AddrPort, n int) (reserved Ports, err error) {
	for i := 0; i < n && err == nil; i++ {
		addr := netip.AddrPortFrom(first.Addr(), first.Port()+uint16(i))
		var (
			hold  *net.UDPConn
			probe *net.TCPListener
		)
		hold, err = net.ListenUDP("udp", net.UDPAddrFromAddrPort(addr))
		if err != nil {
			break
		}
		reserved = append(reserved, hold)
		probe, err = net.ListenTCP("tcp", net.TCPAddrFromAddrPort(addr))
		if err == nil {
			err = probe.Close()
		}
	}
	if err != nil {
		reserved.Release()
	}
	return reserved, err
}

// Addrs returns the address of each reserved port, as HOST:PORT.
func (p Ports) Addrs() (addrs []string) {
	for _, hold := range p {
		addrs = append(addrs, hold.LocalAddr().String())
	}
	return addrs
}

// Release frees the reserved ports for other clusters.
func (p Ports) Release() {
	for _, hold := range p {
		_ = hold.Close() // Nothing was sent on the socket, so a failure loses nothing.
	}
}
