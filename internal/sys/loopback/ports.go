// Package loopback finds ports for clusters that run on one machine.
package loopback

import (
	"errors"
	"math/rand/v2"
	"net"
	"net/netip"
)

// Ports are TCP ports, each reserved by holding the UDP port of the same number. That
// keeps two local clusters from picking one port at once, and keeps a new cluster off
// the port of another's dead coordinator, whose Raft traffic it would then receive.
type Ports []*net.UDPConn

// Reserve finds a run of n free ports: from the usual one if it can, unless that is 0.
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

func reserveRun(first netip.AddrPort, n int) (reserved Ports, err error) {
	for i := 0; i < n && err == nil; i++ {
		addr := netip.AddrPortFrom(first.Addr(), first.Port()+uint16(i))
		var (
			hold  *net.UDPConn
			probe *net.TCPListener
		)
		if hold, err = net.ListenUDP("udp", net.UDPAddrFromAddrPort(addr)); err != nil {
			break
		}
		reserved = append(reserved, hold)
		if probe, err = net.ListenTCP("tcp", net.TCPAddrFromAddrPort(addr)); err == nil {
			err = probe.Close()
		}
	}
	if err != nil {
		reserved.Release()
	}
	return reserved, err
}

// Addrs returns the ports as HOST:PORT.
func (p Ports) Addrs() (addrs []string) {
	for _, hold := range p {
		addrs = append(addrs, hold.LocalAddr().String())
	}
	return addrs
}

// Release ends the reservation.
func (p Ports) Release() {
	for _, hold := range p {
		_ = hold.Close() // nothing was ever sent on it
	}
}
