package xdp

import (
	"bytes"
	_ "embed" // for the compiled program
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/assay/assay/internal/sys/usererr"
)

//go:embed bpf/sum.o
var object []byte

// A Plane is the XDP program on one network interface, with its pool. The kernel detaches the program when the process
// ends, however it ends.
type Plane struct {
	Pool
	counts  *ebpf.Map
	closers []func() error
}

// Attach loads the program with a pool of so many cells, and attaches it to the named interface. The program takes the
// UDP packets for the address and port at which the relay listens for TCP. The caller must close the Plane.
func Attach(name string, listen *net.TCPAddr, cells int) (*Plane, error) {
	device, err := net.InterfaceByName(name)
	switch {
	case err != nil:
		return nil, usererr.Errorf("--xdp: there is no interface %q; ip link lists them", name)
	case listen.IP.IsLoopback() || listen.IP.To4() == nil && !listen.IP.IsUnspecified():
		return nil, usererr.Errorf("--xdp needs a --listen with an IPv4 address of %s, or with 0.0.0.0", name)
	case len(device.HardwareAddr) != 6:
		return nil, usererr.Errorf("--xdp: %s is not an Ethernet interface", name)
	}
	p := new(Plane)
	err = p.attach(device.Index, listen, cells)
	if err == nil {
		return p, nil
	}
	p.Close()
	switch {
	case errors.Is(err, os.ErrPermission):
		return nil, usererr.Errorf("--xdp needs root, or the capabilities CAP_BPF, CAP_NET_ADMIN and CAP_PERFMON; "+
			"without --xdp, the relay sums over gRPC (%w)", err)
	case errors.Is(err, unix.EBUSY), errors.Is(err, unix.EEXIST):
		return nil, fmt.Errorf("--xdp: %s has an XDP program already, and can have only one", name)
	}
	return nil, fmt.Errorf("--xdp, which needs Linux 5.18 or later, fails on %s: %w", name, err)
}

// attach does the work of Attach, and notes in p.closers how to undo each step.
func (p *Plane) attach(device int, listen *net.TCPAddr, cells int) error {
	spec, err := ebpf.LoadCollectionSpecFromReader(bytes.NewReader(object))
	if err != nil {
		return err
	}
	const cellBytes = int(unsafe.Sizeof(cell{}))
	if theirs := int(spec.Maps["cells"].ValueSize); theirs != cellBytes {
		return fmt.Errorf("a cell has %d bytes in the program, and %d in the relay", theirs, cellBytes)
	}
	spec.Maps["cells"].MaxEntries = uint32(cells)
	loaded, err := ebpf.NewCollection(spec)
	if err != nil {
		return err
	}
	p.closers = append(p.closers, func() error { loaded.Close(); return nil })
	p.counts = loaded.Maps["counts"]

	memory, err := unix.Mmap(loaded.Maps["cells"].FD(), 0, cells*cellBytes, unix.PROT_READ|unix.PROT_WRITE,
		unix.MAP_SHARED)
	if err != nil {
		return err
	}
	p.closers = append(p.closers, func() error { return unix.Munmap(memory) })
	p.cells = unsafe.Slice((*cell)(unsafe.Pointer(unsafe.SliceData(memory))), cells)

	// The socket is never read. It keeps other programs from a port whose packets the XDP program would take.
	socket, err := net.ListenUDP("udp4", &net.UDPAddr{IP: listen.IP.To4(), Port: listen.Port})
	if err != nil {
		return err
	}
	p.closers = append(p.closers, socket.Close)
	var endpoint [8]byte
	copy(endpoint[:4], listen.IP.To4())
	binary.BigEndian.PutUint16(endpoint[4:], uint16(listen.Port))
	if err := loaded.Maps["endpoint"].Put(uint32(0), endpoint); err != nil {
		return err
	}

	attachment, err := link.AttachXDP(link.XDPOptions{Program: loaded.Programs["sum"], Interface: device})
	if err == nil {
		p.closers = append(p.closers, attachment.Close)
	}
	return err
}

// Count returns how many packets have had the outcome with this index in Outcomes.
func (p *Plane) Count(outcome int) (total uint64) {
	var byCPU []uint64
	_ = p.counts.Lookup(uint32(outcome), &byCPU) // An array has every index that is in range.
	for _, n := range byCPU {
		total += n
	}
	return total
}

// Close detaches the program and frees the pool. No lane may be used afterwards.
func (p *Plane) Close() {
	for _, closeOne := range slices.Backward(p.closers) {
		_ = closeOne() // The end of the process frees whatever is left.
	}
}
